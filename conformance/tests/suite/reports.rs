//! Signing a report, and comparing the timings of two reports.

use std::fs;
use std::process::Command;

use minisign::KeyAlgorithm::Ed25519;
use minisign::KeyPair;
use minisign_verify::{PublicKey, Signature};
use serde_json::{Value, json};

use crate::conformance::run_on;
use crate::library_path;

#[test]
fn a_report_is_signed_with_a_plain_key_or_an_encrypted_one() {
    let folder = tempfile::tempdir().unwrap();
    let [key, report, signature] =
        ["key", "report.json", "report.json.minisig"].map(|name| folder.path().join(name));
    let arguments =
        format!("--exact rows::1 --report {} --sign {}", report.display(), key.display());
    let sign = |password| {
        run_on(&library_path("cpu"), &arguments, &[("PROOFBAY_SIGN_PASSWORD", password)])
    };
    let encrypted = KeyPair::generate_encrypted_keypair(Ed25519, Some("right".into()));
    for KeyPair { pk, sk } in
        [KeyPair::generate_unencrypted_keypair(Ed25519), encrypted].map(Result::unwrap)
    {
        fs::write(&key, sk.to_box(None).unwrap().into_string().replace('\n', "\r\n")).unwrap();
        let (passed, output) = sign("right");
        assert!(passed, "{output}");
        let public = PublicKey::from_base64(&pk.to_base64()).unwrap();
        public
            .verify(&fs::read(&report).unwrap(), &Signature::from_file(&signature).unwrap(), false)
            .unwrap();
    }
    let (passed, output) = sign("wrong");
    assert!(!passed && output.contains("cannot use") && !output.contains("rows::1"), "{output}");
}

#[test]
fn compare_fails_on_a_report_that_is_slower_or_has_not_passed() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, passed: bool, timings: Value| {
        let report = json!({
            "format": 1, "list_version": 2, "passed": passed, "options": {}, "timings": timings,
            "library": {"name": "x", "version": "1", "sha256": "ab"}, "device": {"name": "card", "driver": ""},
        });
        fs::write(folder.path().join(name), report.to_string()).unwrap();
    };
    let timings = |ms: f64| {
        let phases =
            ["msm_h", "total"].map(|name| json!({"name": name, "samples_ms": [ms, ms + 1.0, ms]}));
        json!({"circuit": "tiled-2^18", "threads": 2, "phases": phases})
    };
    write("old.json", true, timings(100.0));
    write("same.json", true, timings(101.0));
    write("slow.json", true, timings(120.0));
    write("wrong.json", false, timings(50.0));
    for (new, code, words) in [
        ("same.json", 0, "No regression"),
        ("slow.json", 3, "in msm_h"),
        ("wrong.json", 1, "has not passed"),
    ] {
        let mut bench = Command::new(env!("CARGO_BIN_EXE_proofbay-bench"));
        let output =
            bench.current_dir(&folder).args(["compare", "old.json", new]).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && text.contains(words), "{text}");
    }
}
