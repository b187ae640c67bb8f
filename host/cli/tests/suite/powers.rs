//! `proofbay circom prepare-powers`, and `setup` from powers of tau, against snarkjs.

use std::fs::File;

use proofbay_circom::{Sample, SampleShape};
use proofbay_prover::Prover;

use crate::sandbox::{Sandbox, find_tool, text};

/// A sandbox with `c.r1cs`, which has 2^`log_rows` rows, and its witness `c.wtns`.
fn with_sample(log_rows: u32) -> Sandbox {
    let (sandbox, sample) =
        (Sandbox::with_keys(""), Sample { shape: SampleShape::Dense, log_rows });
    sample.write_r1cs(File::create(sandbox.path("c.r1cs")).unwrap()).unwrap();
    std::fs::write(sandbox.path("c.wtns"), sample.witness(1)).unwrap();
    sandbox
}

fn add_powers(sandbox: &Sandbox, power: u32) {
    Prover::builder().development_powers(power, &sandbox.path("0.ptau")).unwrap();
    sandbox.succeeds("circom prepare-powers 0.ptau 1.ptau");
}

#[test]
fn a_key_that_fills_its_powers_passes_through_a_ceremony() {
    let Some(_) = find_tool("snarkjs") else { return };
    let sandbox = with_sample(4);
    let powers = sandbox.hold_ceremony();
    sandbox.tool("snarkjs", &format!("zkey verify c.r1cs {powers} c.zkey"));
    sandbox.succeeds("circom prove c.zkey c.wtns proof.json public.json");
    assert!(sandbox.snarkjs_accepts("key.json"));
}

#[test]
fn setup_warns_takes_one_source_of_secrets_and_replaces_no_file() {
    let sandbox = with_sample(2);
    add_powers(&sandbox, 2);
    let output = sandbox.run("circom setup c.r1cs 1.ptau c.zkey");
    assert!(text(&output.stderr).contains("unsafe until it has a contribution"), "{output:?}");
    for (arguments, cause) in [
        ("setup c.r1cs 1.ptau c.zkey", "c.zkey"),
        ("prepare-powers 0.ptau 0.ptau", "0.ptau"),
        ("setup c.r1cs 0.ptau other.zkey", "has not been prepared"),
    ] {
        sandbox.fails(&format!("circom {arguments}"), cause);
    }
    for arguments in ["other.zkey", "1.ptau other.zkey --development"] {
        assert_eq!(sandbox.run(&format!("circom setup c.r1cs {arguments}")).status.code(), Some(2));
    }
    sandbox.succeeds("circom prove c.zkey c.wtns proof.json public.json");
}

/// From 2^15 rows on, snarkjs hashes one more point of H. If the circuit uses all the powers of the `.ptau`,
/// snarkjs computes that point from the bytes after section 2.
#[test]
#[ignore = "slow: snarkjs makes a key of 2^15 rows"]
fn a_large_key_has_snarkjss_hash() {
    let Some(_) = find_tool("snarkjs") else { return };
    let sandbox = with_sample(15);
    add_powers(&sandbox, 15);
    sandbox.succeeds("circom setup c.r1cs 1.ptau ours.zkey");
    sandbox.tool("snarkjs", "groth16 setup c.r1cs 1.ptau theirs.zkey");
    sandbox.assert_same("ours.zkey", "theirs.zkey");
}
