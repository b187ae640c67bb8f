//! `proofbay-bench`. Slowdowns are injected as long sleeps, so no test depends on real speed.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::library_path;

/// A working folder, in which the faulty backend caches proofs so that proving takes no time.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("memo")).unwrap();
        fs::copy(library_path("faulty"), folder.path().join("libproofbay_faulty.so")).unwrap();
        Self(folder)
    }

    fn run(&self, arguments: &str) -> (Option<i32>, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_proofbay-bench"));
        command
            .args(arguments.split(' '))
            .args(["--repeats", "3", "--threshold", "100"])
            .current_dir(&self.0);
        let here = ["PROOFBAY_BACKEND_PATH", "PROOFBAY_TUNING", "PROOFBAY_CACHE"]
            .map(|name| (name, self.0.path()));
        let output = command.envs(here).output().unwrap();
        let text = if output.stdout.is_empty() { output.stderr } else { output.stdout };
        (output.status.code(), String::from_utf8_lossy(&text).into())
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

const SLOW_SWITCH: &str = "--backend faulty --option script=. --option fault=slow_switch";

#[test]
#[ignore = "slow: sleeps through each switch"]
fn an_injected_slow_switch_is_named_with_its_phase() {
    let (status, output) =
        Bench::new().run(&format!("ablate {SLOW_SWITCH} --switch careful --switch colour --json"));
    let slow_switches = &serde_json::from_str::<Value>(&output).expect(&output)["guilty"];
    assert_eq!((status, slow_switches.as_array().unwrap().len()), (Some(3), 1), "{output}");
    assert!(
        slow_switches[0]["switch"] == "careful" && slow_switches[0]["phase"] == "caution",
        "{output}"
    );
}

#[test]
fn a_regression_against_a_stored_run_gives_a_status_and_a_gain_does_not() {
    let bench = Bench::new();
    let (status, output) = bench
        .run(&format!("run {SLOW_SWITCH} --option careful=off --out good.json --html good.html"));
    assert!(
        status == Some(0) && output.contains("3 verified proofs") && output.contains("steady"),
        "{output}"
    );
    assert!(
        bench.read("good.html").matches("<circle").count() >= 3 * 4
            && !bench.read("good.html").contains("http")
    );

    let (status, output) =
        bench.run("compare good.json faulty:script=.:fault=slow_switch --out both.json");
    assert!(
        status == Some(3) && output.contains("Regression: most of it is in caution"),
        "{output}"
    );
    let mut slow = serde_json::from_str::<Value>(&bench.read("both.json")).unwrap()["after"].take();
    slow["backend"] = "<script>".into();
    fs::write(bench.0.path().join("slow.json"), format!("\u{feff}{slow}")).unwrap();
    let (status, output) = bench.run("compare slow.json good.json --html both.html");
    assert!(
        status == Some(0)
            && output.contains("faster")
            && !bench.read("both.html").contains("<script>"),
        "{output}"
    );

    assert!(bench.run("compare good.json cpu winning-2k").1.contains("different circuits"));
    assert!(bench.run("compare both.json good.json").1.contains("is not a run"));
}

#[test]
fn a_proof_that_does_not_verify_gives_no_time() {
    let (status, output) = Bench::new().run("run --backend faulty --option fault=lie");
    assert!(status == Some(1) && output.contains("does not verify"), "{output}");
}

#[test]
#[ignore = "slow: sleeps through two searches"]
fn tune_stores_the_faster_setting() {
    let bench = Bench::new();
    assert_eq!(bench.run(&format!("tune {SLOW_SWITCH}")).0, Some(2));
    bench.run(&format!("tune wpost-2k {SLOW_SWITCH} --switch careful"));
    let (status, output) = bench.run(&format!("tune wpost-2k {SLOW_SWITCH} --switch colour"));
    let stored: Value = serde_json::from_str(&bench.read("faulty-pretended.json")).unwrap();
    assert!(
        status == Some(0) && stored["options"] == serde_json::json!({"careful": "off"}),
        "{output}"
    );
}

#[test]
fn a_circom_sample_is_timed_and_leaves_a_proof_for_an_outside_verifier() {
    use proofbay_circom::{ProofFile, PublicFile, VerifyingKey};

    let folder = tempfile::tempdir().unwrap();
    let mut bench = std::process::Command::new(env!("CARGO_BIN_EXE_proofbay-bench"));
    bench.args("circom bits 7 --derived --clients 2 --repeats 3 --json --params".split(' '));
    let output = bench.arg(folder.path()).output().unwrap();
    let report: serde_json::Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["samples_ms"].as_array().unwrap().len(), 6);

    let read = |part| std::fs::read(folder.path().join(format!("bits-7.{part}.json"))).unwrap();
    let (public, proof) = (PublicFile::parse(&read("public")), ProofFile::parse(&read("proof")));
    VerifyingKey::parse(&read("key")).unwrap().verify(&public.unwrap(), &proof.unwrap()).unwrap();
}
