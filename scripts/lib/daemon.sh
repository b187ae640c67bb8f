# shellcheck shell=bash
# Shared by the scripts that run a daemon. A script must first set $built to the folder of binaries. It may set $form to
# the form of its keys: plain or prepared. Each form has a folder of its own in KEYS.

: "${built:?}" "${form:=plain}"
[[ $form == plain || $form == prepared ]] || { echo "the form is plain or prepared" >&2 && exit 2; }
# figure NAME ARGUMENTS...: does the scripts' parsing and arithmetic. `figure --help` lists the names.
figure() { "$built/proofbay-bench" figure "$@"; }
figure --help >/dev/null || { echo "$built needs the proofbay-bench of this checkout; build it, or copy it there" >&2 && exit 2; }
work=$(mktemp -d)
keys=${KEYS:-$work/keys}
export PROOFBAY_ADDR=unix://$work/socket FIL_PROOFS_PARAMETER_CACHE=$keys/$form
# The scripts read the memory and the descriptors of the daemon and its workers from /proc.
export PROOFBAY_DEBUGGABLE=1
daemon='' holder=''
: >"$work/log"
trap '[[ -z $daemon ]] || kill -KILL "$daemon"; [[ -z $holder ]] || kill "$holder"; next_log; rm -rf "$work"' EXIT

# Empties the log. If RESULTS names a folder, the log is first appended to a file there.
next_log() {
    [[ -z ${RESULTS:-} ]] || cat "$work/log" >>"$RESULTS/${0##*/}.log"
    : >"$work/log"
}

fail() {
    sed /CUZK_TIMING/d "$work/log" | tail -n 30 >&2
    echo "failed: $*" >&2
    exit 1
}

# make_keys BACKEND CIRCUIT...: makes each circuit's key, unless it exists already.
make_keys() {
    local how=()
    [[ $form == plain ]] || how=(--prepare-only)
    "$built/proofbay" setup --backend "$@" --params "$FIL_PROOFS_PARAMETER_CACHE" "${how[@]}"
}

# samples CIRCUIT NAME...: makes a request $work/NAME.json for each name. A name is a seed, or "zeros" for a sector
# without data.
samples() {
    local name file making=()
    mkdir -p "$keys"
    for name in "${@:2}"; do
        file=$(realpath "$keys")/$1-$name.json
        ln -sf "$file" "$work/$name.json"
        [[ -e $file ]] && continue
        "$built/proofbay" sample "$1" "$([[ $name == zeros ]] && echo --no-data || echo "--seed=$name")" --out "$file" &
        making+=($!)
    done
    for name in "${making[@]}"; do wait "$name"; done
}

# serve BACKEND [CONFIG LINE...]: starts a daemon without earlier state. Canaries are turned off, because the scripts
# kill workers and swap in slower options on purpose.
serve() {
    rm -rf "$work/state"
    printf '%s\n' "backend.path = '$1'" "srs.allow_development = true" "backend.canary = 0" \
        "daemon.state_dir = '$work/state'" "${@:2}" >"$work/config.toml"
    next_log
    start_daemon
    await_log "listening on"
}

start_daemon() {
    "$built/proofbay" serve -c "$work/config.toml" -l "$PROOFBAY_ADDR" --trace "$work/trace.json" "$@" 2>>"$work/log" &
    daemon=$!
}

# Replaces the daemon as an upgrade does, and waits until the old one has exited.
take_over() {
    local old=$daemon
    start_daemon --take-over
    while kill -0 "$old" 2>/dev/null; do
        kill -0 "$daemon" 2>/dev/null || { daemon=$old && fail "the new daemon has not taken over"; }
        sleep 0.05
    done
    wait "$old" || fail "the old daemon did not stop cleanly"
}

# Puts the tests' faulty backend into the backend path. Files in $work/script turn its faults on.
install_faulty() {
    export PROOFBAY_BACKEND_PATH=$work/backends
    mkdir -p "$PROOFBAY_BACKEND_PATH" "$work/script/memo"
    cp "$built/deps/libproofbay_faulty.so" "$PROOFBAY_BACKEND_PATH"
}

stop() {
    kill "$daemon"
    wait "$daemon" || fail "the daemon did not stop cleanly"
    daemon=
}

await_log() {
    until grep -q "$1" "$work/log"; do
        if ! kill -0 "$daemon" || grep -q "cannot preload" "$work/log"; then fail "the log has no '$1'"; fi
        sleep 0.1
    done
}

# device NUMBER FIELD: prints that field of a device from the daemon's status, even if the daemon is not ready.
device() {
    { "$built/proofbay" status --json 2>/dev/null || true; } | figure field "/devices/$1/$2"
}

# Waits for the first device to have a worker, and prints its process id. Until then the status shows the id 0, and
# passing 0 to `kill` would signal this whole process group.
worker() {
    local pid
    until pid=$(device 0 worker_pid 2>/dev/null) && ((pid > 0)); do sleep 0.05; done
    echo "$pid"
}

# judge NAME...: fails unless upstream's verifier accepts every proof of each $work/NAME.json. It looks for the proofs
# in $PROOFS if that is set, or else in $work.
judge() {
    local name judges=()
    for name in "$@"; do
        find "${PROOFS:-$work}" -name "$name.*proof" -print0 | xargs -0 "$built/examples/upstream_verify" "$work/$name.json" &
        judges+=($!)
    done
    for name in "${judges[@]}"; do wait "$name" || fail "a wrong proof"; done
}

needs_card() {
    nvidia-smi --list-gpus 2>/dev/null | grep '^GPU' || { echo "skipped: this machine has no NVIDIA card" && exit; }
}

# leave_free SIZE: starts a process that occupies all of the card's memory except SIZE. With "all", it only stops the
# previous such process.
leave_free() {
    if [[ -n $holder ]]; then kill "$holder" && { wait "$holder" || true; }; fi
    holder=
    [[ $1 != all ]] || return 0
    : >"$work/holder"
    "$built/proofbay-bench" hold-card "$1" >"$work/holder" &
    holder=$!
    until grep free "$work/holder"; do
        kill -0 "$holder" || fail "the card cannot be held"
        sleep 0.1
    done
}

# submit FOLDER NAME [ARGUMENTS...]: sends $work/NAME.json, and keeps its proofs in $work/proofs-FOLDER for `judge`.
submit() { "$built/proofbay" submit "$work/$2.json" --out "$work/proofs-$1/" "${@:3}" | sed "s|$work/||"; }

# Prints a mark: the trace's current end. Later figures can then count only the events after the mark.
mark() { figure mark "$work/trace.json"; }

# await_calls MARK COUNT: waits until the backend has finished COUNT calls since the mark.
await_calls() {
    local calls
    while calls=$(figure calls "$work/trace.json" "$1") || fail "no trace"; ((calls < $2)); do
        if grep -q "ERROR failed:" "$work/log"; then fail "a job failed"; fi
        sleep 0.05
    done
}

# profile MARK: each phase's milliseconds for one partition.
profile() { figure profile "$work/trace.json" "$1"; }

# swap_limit SIZE: restarts the backend with SIZE of device memory, and waits until its keys are on the card.
swap_limit() {
    "$built/proofbay" backend swap cuda --option "memory_limit=$1" >/dev/null
    local deadline=$((SECONDS + 30))
    while "$built/proofbay" status | grep '(host)' >/dev/null; do
        ((SECONDS < deadline)) || fail "the keys do not go on the card in $1"
        sleep 0.1
    done
}

peak_memory() { figure peak-memory "$daemon"; }
unreclaimable() { figure unreclaimable-memory "$daemon" "$(worker)"; }

# steady FOLDER NAME NAME NAME: submits three PoReps at once, and prints their throughput and phase times.
steady() {
    local start
    start=$(mark)
    submit "$1" "$2" "$work/$3.json" "$work/$4.json" -j 3 || fail "a job was lost"
    figure throughput "$work/trace.json" "$start" 3
    profile "$start"
}
