//! What a vendor ships: libraries in C, and signed reports.

#[path = "../../../../../conformance/tests/suite/c_library.rs"]
mod c_library;

use std::fs;

use minisign::KeyAlgorithm::Ed25519;
use minisign::KeyPair;
use serde_json::{Value, json};

pub(super) use self::c_library::c_library;
use super::harness::Daemon;

const BUILT_IN: &str = "backend.path = 'built-in'\nbackend.options = {}";
const SWAP: &str = "backend swap --addr unix://run/socket new";

#[test]
fn libraries_in_c_are_swapped_in_and_broken_ones_leave_the_daemon_serving() {
    let daemon = Daemon::start(BUILT_IN);
    let swap = |variant: &str| {
        fs::copy(c_library(variant), daemon.path("backends/libproofbay_new.so")).unwrap();
        SWAP
    };
    daemon.succeeds(swap("prover"));
    daemon.assert_proves();
    daemon.succeeds(swap("example"));
    for (variant, cause) in [
        ("null", "returns null"),
        ("size_0", "has the size 0"),
        ("overstated", "may be overstated"),
        ("bad_point", "msm_g1 gave a point that is not on the curve"),
    ] {
        daemon.fails(swap(variant), cause);
    }
    daemon.assert_proves();
    assert!(daemon.log().contains("opened in C, with a byte that is no UTF-8: \u{fffd}"));
}

/// Installs the CPU backend as `new`, and returns a passing conformance report for it that matches the
/// daemon's first device.
fn report(daemon: &Daemon) -> Value {
    daemon.install("new", "cpu");
    let facts: Value = serde_json::from_str(&daemon.succeeds("backend show new --json")).unwrap();
    json!({
        "format": 1, "list_version": 2, "library": {"sha256": facts["sha256"]}, "passed": true,
        "device": {"name": facts["devices"][0]["name"]}, "options": {"arithmetic": "auto"},
        "cases": [{"name": "rows::1", "outcome": "passed", "optional": false}],
    })
}

#[test]
fn with_trusted_keys_only_a_report_that_one_has_signed_counts() {
    let [trusted, stranger] =
        [(); 2].map(|()| KeyPair::generate_unencrypted_keypair(Ed25519).unwrap());
    let daemon = Daemon::start(&format!(
        "{BUILT_IN}\nbackend.trusted_keys = ['{}']",
        trusted.pk.to_base64()
    ));
    let report = report(&daemon).to_string();
    let write = |text: &str, signer: Option<&KeyPair>| {
        fs::write(daemon.path("backends/report.json"), text).unwrap();
        if let Some(signer) = signer {
            let signature =
                minisign::sign(None, &signer.sk, report.as_bytes(), None, None).unwrap();
            fs::write(daemon.path("backends/report.json.minisig"), signature.to_bytes()).unwrap();
        }
    };
    for (text, signer) in
        [(&*report, None), (&report, Some(&stranger)), (&format!("{report} "), Some(&trusted))]
    {
        write(text, signer);
        daemon.fails(SWAP, "has no valid .minisig");
    }
    write(&report, Some(&trusted));
    daemon.succeeds(SWAP);
    assert!(!daemon.log().contains("make one on this machine"));
}

#[test]
fn a_report_of_another_device_option_or_list_is_a_warning_or_a_refusal() {
    for must_match in [false, true] {
        let daemon = Daemon::start(&format!(
            "{BUILT_IN}\nbackend.require_report = true\nbackend.report_must_match = {must_match}"
        ));
        let matching = report(&daemon);
        for (member, value, difference) in [
            ("list_version", json!(1), "list 1 of the cases, not 2"),
            ("device", json!({"name": "Other"}), "the device \"Other\", not"),
            (
                "options",
                json!({"arithmetic": "portable"}),
                "the option arithmetic at \"portable\", not \"auto\"",
            ),
        ] {
            let mut report = matching.clone();
            report[member] = value;
            fs::write(daemon.path("backends/report.json"), report.to_string()).unwrap();
            if must_match {
                daemon.fails(SWAP, difference);
            } else {
                daemon.succeeds(SWAP);
                assert!(daemon.log().contains(difference), "{}", daemon.log());
            }
        }
        daemon.succeeds(&format!("{SWAP} --option arithmetic=portable"));
    }
}
