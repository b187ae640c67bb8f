//! `proofbay plan`, against what a daemon then does.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{PROOFBAY, Sandbox, text};

/// The built-in backend, for WindowPoSts, with prepared keys in `fast`.
pub(crate) const CONFIG: &str = "backend.path = 'built-in'\nbackend.options = {}\ndaemon.kinds = ['wpost']\nsrs.prepared_dir = 'fast'";

/// The JSON lines that `proofbay plan` prints for the sandbox's config.
pub(crate) fn plan(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    let output = sandbox.run(&format!("plan -c config.toml --json {flags}"));
    let lines: Vec<Value> =
        text(&output.stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        output.status.success(),
        lines.iter().all(|line| line["problem"].is_null()),
        "{output:?}"
    );
    lines
}

#[test]
fn it_tells_the_disk_what_never_fits_and_the_proofs_of_a_day() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.configure(CONFIG);
    let [plain, prepared] = ["", "--prepared"].map(|flags| plan(&sandbox, flags).remove(0));
    let key = sandbox.copy_key("wpost-2k");
    assert_eq!(
        (&plain["circuit"], &plain["disk_bytes"]),
        (&json!("wpost-2k"), &json!(key.metadata().unwrap().len()))
    );
    assert!(prepared["memory_bytes"].as_u64() < plain["memory_bytes"].as_u64());
    assert!(
        plan(&sandbox, "--memory 4MiB")[0]["problem"]
            .as_str()
            .unwrap()
            .contains("raise memory.total_budget")
    );

    let phases = [("witness", 100.0), ("await_witness", 40.0), ("msm_h", 500.0), ("total", 550.0)]
        .map(|(name, time)| json!({"name": name, "median_ms": time}));
    let run = json!({"format": 1, "circuit": "wpost-2k", "phases": phases});
    fs::write(sandbox.path("run.json"), format!("\u{feff}{run}")).unwrap();
    let report = sandbox.succeeds("plan -c config.toml --bench run.json --card 10GB --card 24GiB");
    assert!(
        report.contains("cards of 10.0 GiB, 24.0 GiB") && report.contains("345600 proofs a day"),
        "{report}"
    );
    sandbox.fails("plan winning-2k -c config.toml --bench run.json", "a run is of wpost-2k");
    sandbox.fails("plan -c config.toml --bench config.toml", "is not a run that");

    sandbox.configure(&format!("{CONFIG}\ngpus.reserve = {{ winning = 0 }}"));
    sandbox.fails("plan -c config.toml", "cannot prove 1 of these");
    sandbox.configure("daemon.kinds = ['circom']\ncircuits.c = { zkey = 'c.zkey' }");
    sandbox.fails("plan -c config.toml", "check circom circuits with `proofbay doctor`");
}

#[test]
fn keys_take_turns_only_if_each_fits_alone() {
    let sandbox = Sandbox::with_keys("");
    sandbox.configure(CONFIG);
    let circuits = "wpost-2k wpost-8m";
    let needs = plan(&sandbox, circuits);
    let [small, large] = [0, 1].map(|line| needs[line]["memory_bytes"].as_u64().unwrap());
    let for_all = needs[2]["budget_for_all_bytes"].as_u64().unwrap();
    // These budgets hold no key, only the small key, either key, and both keys.
    let budgets = [small / 2, large, large + small / 2, for_all];
    for (budget, takes_turns) in budgets.into_iter().zip([false, false, true, false]) {
        sandbox.configure(&format!("{CONFIG}\nmemory.total_budget = '{budget}B'"));
        let report = text(&sandbox.run(&format!("plan -c config.toml {circuits}")).stdout);
        assert_eq!(report.contains("take turns"), takes_turns, "{report}");
    }
}

#[test]
fn more_threads_for_a_worker_need_more_memory() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    for backend in ["built-in", "cpu"] {
        let [one, many] = [1, 16].map(|threads| {
            sandbox.configure(&format!(
                "{}\ngpus.gpu_threads = {threads}",
                CONFIG.replace("built-in", backend)
            ));
            plan(&sandbox, "")[0]["memory_bytes"].as_u64().unwrap()
        });
        assert!(one < many, "{backend}: {one} and {many} bytes");
    }
}

#[test]
fn a_card_without_the_cuda_library_is_told_how_to_get_that() {
    // Backends are also looked for in the program's own folder, so run the program from a folder that has
    // none.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("proofbay");
    fs::hard_link(PROOFBAY, &program).unwrap();
    let sandbox = Sandbox::with_keys("");
    fs::write(sandbox.path("config.toml"), "").unwrap();
    let output = sandbox.command(program, "plan -c config.toml --card 24GiB").output().unwrap();
    assert!(text(&output.stderr).contains("scripts/build-cuda"), "{output:?}");
}
