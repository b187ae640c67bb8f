//! `proofbay doctor`

use std::fs;

use serde_json::Value;

use crate::sandbox::{Sandbox, text};

/// The problems that it finds with this config, each as its subject, finding and remedy.
fn problems(sandbox: &Sandbox, config: &str) -> Vec<String> {
    sandbox.configure(config);
    let output = sandbox.run("doctor -c config.toml --json");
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
    assert!(
        report.contains("not a whole shared library") && report.contains("8.0 GiB are too few"),
        "{report}"
    );

    for (config, words) in [
        ("backend.options = { fault = 'always_lie' }", "known-answer proof is wrong"),
        ("srs.preload = ['winning-32g']", "proofbay params fetch winning-32g"),
        ("srs.allow_development = false", "has a development key"),
        ("memory.total_budget = '1MiB'", "cannot hold the wpost-2k key"),
    ] {
        let found = problems(&sandbox, config);
        assert!(found.len() == 1 && found[0].contains(words), "{found:?}");
    }
    assert!(problems(&sandbox, "memory.budget = 1")[0].starts_with("config: "));
    let key = sandbox.copy_key("wpost-2k");
    fs::File::options().write(true).open(key).unwrap().set_len(100_000).unwrap();
    assert!(problems(&sandbox, "")[0].contains("cut short"));
}
