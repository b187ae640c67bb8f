//! The commands that need no daemon.

use std::fs;

use proofbay_filecoin::{KeyFolder, Request};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::sandbox::{PROOFBAY, Sandbox, example, library, text};

impl Sandbox {
    /// Proves a sample of each registered type in one command. Upstream's verifier and `proofbay verify` must
    /// both accept each proof, and reject it for another request.
    fn assert_proves_every_type(&self, circuit: &str, types: &[u64], flags: &str) {
        for (registered, seed) in
            types.iter().flat_map(|registered| [(registered, 1), (registered, 2)])
        {
            self.succeeds(&format!("sample {circuit} --registered-proof {registered} --seed {seed} --out {registered}-{seed}.json"));
        }
        fs::create_dir_all(self.path("proofs")).unwrap();
        let requests: Vec<_> =
            types.iter().map(|registered| format!("{registered}-1.json")).collect();
        let reports = self.succeeds(&format!(
            "prove {} --params keys --out proofs --json {flags}",
            requests.join(" ")
        ));
        assert_eq!(reports.lines().count(), types.len());
        for (registered, report) in types.iter().zip(reports.lines()) {
            let report: Value = serde_json::from_str(report).unwrap();
            let [gpu, total] =
                ["gpu_ms", "total_ms"].map(|time| report[time].as_f64().expect(time));
            assert!(report["circuit"] == circuit && 0.0 < gpu && gpu <= total, "{report}");
            let own = format!("{registered}-1.json");
            let other = format!("{registered}-2.json");
            let proof = format!("proofs/{registered}-1.proof");
            assert!(
                self.upstream_accepts(&own, &proof) && !self.upstream_accepts(&other, &proof),
                "type {registered}"
            );
            assert!(
                self.succeeds(&format!("verify {own} {proof} --params keys"))
                    .contains("valid, under a development key")
            );
            self.fails(&format!("verify {other} {proof} --params keys"), "does not verify");
        }
    }
}

#[test]
#[ignore = "slow: sixteen PoRep partitions"]
fn every_type_of_porep() {
    let _guard = crate::sandbox::POREP_LOCK.lock();
    // Use the faulty backend with no fault set, because it caches proofs, and the daemon's tests need the
    // same ones.
    let flags = format!("--backend {} --option script=script", library("faulty").display());
    Sandbox::with_keys("porep-2k").assert_proves_every_type("porep-2k", &[0, 5, 10, 15], &flags);
}

#[test]
fn the_demo_seals_a_sector_and_proves_it() {
    let sandbox = Sandbox::with_keys("");
    let output = sandbox.succeeds("demo");
    for words in ["Sealed a 2 KiB sector", "wpost-2k proof of 192 bytes", "The proof verifies"] {
        assert!(output.contains(words), "{output}");
    }
}

#[test]
#[ignore = "slow: makes a larger key"]
fn the_demo_takes_another_circuit() {
    assert!(Sandbox::with_keys("").succeeds("demo WINNING-2K").contains("winning-2k proof"));
}

#[test]
fn the_librarys_example_proves_a_request() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.succeeds("sample wpost-2k --out request.json");
    let mut command = sandbox.command(example("prove_request"), "request.json keys cpu proof");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(sandbox.upstream_accepts("request.json", "proof"));
}

#[test]
#[ignore = "slow: bellperson makes a key for SHA-256"]
fn the_librarys_example_proves_a_circuit() {
    let output = Sandbox::with_keys("").command(example("prove_circuit"), "").output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
#[ignore = "slow: makes a key of half a gigabyte"]
fn snap() {
    Sandbox::with_keys("snap-2k").assert_proves_every_type("snap-2k", &[0], "");
}

#[test]
fn every_type_of_post() {
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    sandbox.assert_proves_every_type("wpost-2k", &[5, 10], "");
    sandbox.assert_proves_every_type("winning-2k", &[0], "");

    let mut short = Request::from_file(&fs::read(sandbox.path("10-1.json")).unwrap()).unwrap();
    short.vanilla_proofs.remove(0);
    fs::write(sandbox.path("short.json"), short.to_file()).unwrap();
    sandbox.succeeds("prove short.json --params keys --out short.proof");
    assert!(sandbox.upstream_accepts("short.json", "short.proof"));
}

#[test]
fn two_proofs_of_one_request_differ_and_both_verify() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.succeeds("sample wpost-2k --out request.json");
    let report = sandbox.succeeds("prove request.json --params keys --out first");
    assert!(
        ["total", "synthesis", "gpu", "msm_h"].iter().all(|word| report.contains(word)),
        "{report}"
    );

    // The second request has a BOM and CRLF, comes on standard input, and uses the generic witness.
    let windows = format!(
        "\u{feff}{}",
        fs::read_to_string(sandbox.path("request.json")).unwrap().replace('\n', "\r\n")
    );
    fs::write(sandbox.path("windows.json"), windows).unwrap();
    let mut piped = sandbox
        .command(PROOFBAY, "prove - --params keys --out second --witness generic --backend cpu");
    assert!(
        piped
            .stdin(fs::File::open(sandbox.path("windows.json")).unwrap())
            .output()
            .unwrap()
            .status
            .success()
    );

    assert_ne!(fs::read(sandbox.path("first")).unwrap(), fs::read(sandbox.path("second")).unwrap());
    assert!(
        sandbox.upstream_accepts("request.json", "first")
            && sandbox.upstream_accepts("request.json", "second")
    );
}

#[test]
fn damage_gets_a_cause_and_no_proof_file() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.copy_key("wpost-2k");
    sandbox.succeeds("sample wpost-2k --out good.json");
    let good = fs::read(sandbox.path("good.json")).unwrap();
    fs::write(sandbox.path("cut.json"), &good[..good.len() / 2]).unwrap();
    sandbox.fails("prove cut.json --params keys --out proof", "cut short");
    sandbox.fails("prove absent.json --params keys --out proof", "absent.json");
    sandbox.fails("prove good.json --out proof --params nowhere", "does not exist");
    sandbox.fails(
        "prove good.json --params keys --out proof --backend nameless",
        "libproofbay_nameless.so",
    );
    sandbox.fails("prove good.json --params keys --out proof --option window=9", "no option");
    sandbox.fails("prove good.json --params keys --out good.json", "is a request");
    sandbox.fails("prove good.json --params keys --out no/such/folder", "cannot write");
    sandbox.fails("verify good.json good.json --params keys", "this request's proof has 192");

    // A request that fails does not stop the others.
    sandbox.fails("prove cut.json good.json --params keys --out proofs", "1 of 2 requests");
    assert!(
        text(&sandbox.run("prove cut.json --params keys --out proof --json").stdout)
            .contains(r#""error":"it is cut short"#)
    );
    sandbox.succeeds("prove good.json --params keys --out new/");
    assert!(
        sandbox.upstream_accepts("good.json", "proofs/good.proof")
            && !sandbox.path("proofs/cut.proof").exists()
    );

    let keys = KeyFolder::new(sandbox.path("keys"));
    let circuit = "wpost-2k".parse().unwrap();
    let key = keys.params_path(circuit);
    let vk = fs::read(keys.vk_path(circuit)).unwrap();
    // Damage a point of the verifying key, and then the key's count of inputs.
    for offset in [900, 867] {
        fs::write(
            keys.vk_path(circuit),
            [&vk[..offset], &[vk[offset] ^ 1], &vk[offset + 1..]].concat(),
        )
        .unwrap();
        sandbox.fails("prove good.json --params keys --out proof", ".vk\": it");
        sandbox.fails("verify good.json new/good.proof --params keys", ".vk\": it");
    }
    fs::remove_file(keys.vk_path(circuit)).unwrap();
    let mut bytes = fs::read(&key).unwrap();
    assert!(sandbox.succeeds("setup WPOST-2K --params keys").contains("kept"));
    assert_eq!(fs::read(&key).unwrap(), bytes);
    bytes[100_000] ^= 4;
    fs::write(&key, bytes).unwrap();
    sandbox.fails("prove good.json --params keys --out proof", "is not on the curve");
    assert!(!sandbox.path("proof").exists());
}

#[test]
#[ignore = "slow: sixty runs of the binary"]
fn a_changed_request_is_refused_or_proves_and_verifies() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.succeeds("sample wpost-2k --out good.json");
    let good = fs::read(sandbox.path("good.json")).unwrap();
    let mut proved = 0;
    for seed in 0..60 {
        // Every second run changes a byte near the start. The file's short fields are there, and some of them
        // do not affect the proof.
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut bytes = good.clone();
        let reach = if seed % 2 == 0 { 300 } else { bytes.len() };
        bytes[rng.gen_range(0..reach)] ^= 1 << rng.gen_range(0..3);
        fs::write(sandbox.path("changed.json"), bytes).unwrap();
        let proof = format!("{seed}.proof");
        let output = sandbox.run(&format!("prove changed.json --params keys --out {seed}.proof"));
        if output.status.success() {
            proved += 1;
            assert!(sandbox.upstream_accepts("changed.json", &proof), "seed {seed}");
        } else {
            let message = text(&output.stderr);
            assert!(
                message.lines().last().unwrap().starts_with("error: request")
                    && !message.contains("verify")
                    && !sandbox.path(proof).exists(),
                "seed {seed}: {message}"
            );
        }
    }
    assert!((1..30).contains(&proved), "{proved} were proved");
}

#[test]
fn a_tuning_file_comes_before_the_defaults_and_after_the_command_line() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.succeeds("sample wpost-2k --out request.json");
    // With this fault, the proof is wrong unless the option `careful` is on. So the outcome shows which value
    // the option had.
    let prove = format!(
        "prove request.json --params keys --out proof --backend {} --option fault=wrong_switch",
        library("faulty").display()
    );
    let tune = |text: &str| fs::write(sandbox.path("faulty-pretended.json"), text).unwrap();
    tune(r#"{"format": 1, "options": {"careful": "off", "gone": "on"}}"#);
    sandbox.fails(&prove, "does not verify");
    sandbox.succeeds(&format!("{prove} --option careful=on"));
    tune("{");
    let output = sandbox.run(&prove);
    assert!(output.status.success() && text(&output.stderr).contains("tune` again"), "{output:?}");
}
