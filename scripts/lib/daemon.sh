# shellcheck shell=bash
# Shared by the scripts that run a daemon. They set $built to the folder of binaries.

: "${built:?}"
work=$(mktemp -d)
export PROOFBAY_ADDR=unix://$work/socket FIL_PROOFS_PARAMETER_CACHE=${KEYS:-$work/keys}
daemon=
trap '[[ -z $daemon ]] || kill -KILL "$daemon"; rm -rf "$work"' EXIT

fail() {
    grep -v CUZK_TIMING "$work/log" | tail -n 30 >&2
    echo "failed: $*" >&2
    exit 1
}

# serve BACKEND [CONFIG LINE...]
serve() {
    printf '%s\n' "backend.path = '$1'" "srs.allow_development = true" "${@:2}" >"$work/config.toml"
    "$built/proofbay" serve -c "$work/config.toml" -l "$PROOFBAY_ADDR" --trace "$work/trace.json" 2>"$work/log" &
    daemon=$!
    await_log "listening on"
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

# The first number of this name in the daemon's state.
state() {
    { "$built/proofbay" status --json 2>/dev/null || true; } | grep -o "\"$1\":[0-9]*" | head -n 1 | cut -d: -f2
}

# judge NAME...: upstream's verifier must accept every proof of each $work/NAME.json.
judge() {
    for name in "$@"; do
        "$built/examples/upstream_verify" "$work/$name.json" "$work"/proofs*/"$name".*proof || fail "a wrong proof"
    done
}
