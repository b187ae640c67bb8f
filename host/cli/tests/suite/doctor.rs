//! `proofbay doctor`

use std::fs;

use serde_json::Value;

use crate::sandbox::{PROOFBAY, Sandbox, library, text};

/// The problems that `doctor` finds with this config, each as its subject, finding and remedy.
fn problems(sandbox: &Sandbox, config: &str) -> Vec<String> {
    problems_with(sandbox, config, "")
}

fn problems_with(sandbox: &Sandbox, config: &str, flags: &str) -> Vec<String> {
    sandbox.configure(config);
    let output = sandbox.run(&format!("doctor -c config.toml --json {flags}"));
    let findings: Vec<Value> =
        text(&output.stdout).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for subject in ["driver", "backend", "keys", "memory", "cgroup", "memlock"] {
        assert!(
            findings.iter().any(|finding| finding["subject"] == subject),
            "{subject}: {output:?}"
        );
    }
    assert!(findings.iter().all(|finding| (finding["level"] == "ok") == (finding["remedy"] == "")));
    let problems = findings.iter().filter(|finding| finding["level"] == "problem");
    let problems: Vec<_> = problems
        .map(|finding| {
            ["subject", "finding", "remedy"].map(|key| finding[key].as_str().unwrap()).join(": ")
        })
        .collect();
    assert_eq!(output.status.success(), problems.is_empty());
    problems
}

#[test]
fn each_problem_comes_with_its_remedy() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    fs::write(sandbox.path("backends/libproofbay_broken.so"), "no library").unwrap();
    assert_eq!(problems(&sandbox, ""), [""; 0]);
    let report = sandbox.succeeds("doctor -c config.toml");
    assert!(report.contains("not a whole shared library"), "{report}");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("daemon.status_listen = '{}'", taken.local_addr().unwrap());
    for (config, words) in [
        (&*taken, "is in use"),
        ("daemon.listen = 'unix://config.toml/socket'", "is no folder"),
        (
            "daemon.kinds = ['wpost']\ngpus.reserve = { winning = 0 }",
            "other kinds than window-post",
        ),
        ("daemon.kinds = ['wpost', 'snap']", "no key for snap-update"),
        ("srs.param_cache = 'script'", "no key for window-post"),
        ("logging.trace = 'absent/trace.json'", "its folder does not exist"),
        ("access.tls_cert = 'config.toml'\naccess.tls_key = 'config.toml'", "not in PEM form"),
        ("backend.options = { fault = 'always_lie' }", "known-answer proof is wrong"),
        ("srs.preload = ['winning-32g']", "proofbay params fetch winning-32g"),
        ("srs.allow_development = false\ndaemon.kinds = ['wpost']", "has a development key"),
        ("memory.total_budget = '1MiB'", "cannot hold the wpost-2k key"),
    ] {
        let found = problems(&sandbox, config);
        assert!(found.len() == 1 && found[0].contains(words), "{found:?}");
    }
    assert!(problems_with(&sandbox, &taken, "--prove")[1].contains("nothing is proved beside"));
    sandbox.configure("memory.budget = 1");
    let output = sandbox.run("doctor -c config.toml");
    assert!(!output.status.success() && text(&output.stdout).contains("memory.budget"));
    let key = sandbox.copy_key("wpost-2k");
    fs::File::options().write(true).open(key).unwrap().set_len(100_000).unwrap();
    assert!(problems(&sandbox, "")[0].contains("cut short"));
    assert!(!sandbox.path("run").exists());
}

/// The other program leaves room for one key. `daemon::device_memory` shows what a daemon does then.
#[test]
fn it_counts_a_cards_memory_beside_other_programs_and_the_winning_post_key() {
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    sandbox.add_sample("c");
    let faulty = library("faulty");
    sandbox
        .succeeds(&format!("circom prepare c.zkey --r1cs c.r1cs --backend {}", faulty.display()));
    fs::write(sandbox.path("script/other_program.0"), "").unwrap();
    assert_eq!(problems(&sandbox, "daemon.kinds = ['wpost']"), [""; 0]);

    let found = problems(&sandbox, "circuits.c = { zkey = 'c.zkey' }");
    let shortage = "key needs at least 1.0 GiB, and device 0 can give it 512.0 MiB of its 8.0 GiB, while keys that are never evicted hold 1.0 GiB";
    assert_eq!(found.len(), 2, "{found:?}");
    for (problem, name) in found.iter().zip(["wpost-2k", "c"]) {
        assert!(problem.contains(&format!("the {name} {shortage}")), "{problem}");
    }

    let mut with_second_card = sandbox.command(PROOFBAY, "doctor -c config.toml");
    let output = with_second_card.env("FAULTY_DEVICES", "2").output().unwrap();
    assert!(output.status.success() && text(&output.stdout).contains(shortage), "{output:?}");

    let found =
        problems(&sandbox, "daemon.kinds = ['winning']\nbackend.options = { fault = 'huge_keys' }");
    assert!(found[0].contains("no device has taken the winning-2k key"), "{found:?}");
}

#[test]
fn a_circom_witness_must_fit_the_budgets_share_for_requests() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.add_sample("c");
    let config =
        "backend.path = 'built-in'\nbackend.options = {}\ncircuits.c = { zkey = 'c.zkey' }";
    assert_eq!(problems(&sandbox, config), [""; 0]);
    let found = problems(&sandbox, &format!("{config}\nmemory.total_budget = '100KiB'"));
    assert!(found.iter().any(|problem| problem.contains("c: the request needs")), "{found:?}");
}

#[test]
fn a_prepared_key_can_stand_in_for_the_params() {
    let (sandbox, [params, prepared]) = Sandbox::with_prepared_key();
    let config = "srs.prepared_dir = 'fast'\nbackend.path = 'built-in'\nbackend.options = {}";
    fs::remove_file(params).unwrap();
    assert_eq!(problems_with(&sandbox, config, "--prove"), [""; 0]);
    assert!(problems(&sandbox, "srs.prepared_dir = 'fast'")[0].contains("does not exist"));
    fs::write(prepared, "").unwrap();
    assert!(problems(&sandbox, config)[0].contains("does not exist"));
    assert!(text(&sandbox.run("doctor -c config.toml").stdout).contains("no prepared key"));
}

#[test]
fn with_require_report_it_loads_no_library_that_the_daemon_would_refuse() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    fs::copy(library("faulty"), sandbox.path("backends/libproofbay_unreported.so")).unwrap();
    for (require, finding) in
        [(false, "unreported.so loads"), (true, "unreported.so: backend.require_report is on")]
    {
        sandbox.configure(&format!(
            "backend.require_report = {require}\nbackend.path = 'built-in'\nbackend.options = {{}}"
        ));
        assert!(sandbox.succeeds("doctor -c config.toml").contains(finding));
    }
    sandbox.configure("backend.require_report = true\nbackend.trusted_keys = ['no key']");
    let output = text(&sandbox.run("doctor -c config.toml").stdout);
    assert!(output.contains("public keys of minisign") && !output.contains(" loads"), "{output}");
}

#[test]
fn it_knows_another_networks_keys_by_their_manifest() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    let vk = sandbox.copy_key("wpost-2k").with_extension("vk");
    let name = vk.file_name().unwrap().to_str().unwrap();
    let digest = blake2b_simd::blake2b(&fs::read(&vk).unwrap()).to_hex();
    let strict = "srs.allow_development = false\ndaemon.kinds = ['wpost']";
    let list = |digest: &str| {
        let manifest = serde_json::json!({name: {"cid": "Qm", "digest": digest}});
        fs::write(sandbox.path("manifest.json"), manifest.to_string()).unwrap();
    };
    let with_key = format!("{strict}\nsrs.manifest = 'manifest.json'");
    for (config, flags) in [(strict, "--manifest manifest.json"), (&with_key, "")] {
        list(&"0".repeat(32));
        let found = problems_with(&sandbox, config, flags);
        assert!(
            found[0].contains("does not list") && found[0].contains("--manifest manifest.json`"),
            "{found:?}"
        );
        list(&digest[..32]);
        assert_eq!(problems_with(&sandbox, config, flags), [""; 0]);
    }
}

#[test]
fn with_prove_it_proves_each_kind_and_finds_what_only_a_proof_shows() {
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    sandbox.configure("");
    let report = sandbox.succeeds("doctor -c config.toml --prove");
    assert!(
        ["wpost-2k", "winning-2k"]
            .iter()
            .all(|circuit| report.contains(&format!("{circuit} is proved and verified"))),
        "{report}"
    );

    let only_wpost = "daemon.kinds = ['wpost']";
    for (times, words) in [("1", "device 0 has failed"), ("", "failed 4 times")] {
        fs::write(sandbox.path("script/lie"), times).unwrap();
        assert_eq!(problems(&sandbox, only_wpost), [""; 0]);
        let found = problems_with(&sandbox, only_wpost, "--prove");
        assert!(found[0].contains(words) && found[0].contains("does not verify"), "{found:?}");
    }
}
