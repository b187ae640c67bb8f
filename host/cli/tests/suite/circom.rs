//! `proofbay circom`, checked against snarkjs.

use std::fs;

use proofbay_circom::Key;
use proofbay_prover::Prover;
use serde_json::Value;

use crate::sandbox::{Sandbox, library, text};
use crate::snarkjs::{ARRAYS, ARRAYS_INPUT, SAMPLE};

const BLS: &str = "--prime bls12381";
const OUTPUTS: &str = "proof.json public.json";

fn json(sandbox: &Sandbox, file: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(file)).unwrap()).unwrap()
}

fn report(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.succeeds(&format!("{arguments} --json"))).unwrap()
}

/// Asserts that proofbay and snarkjs accept each other's proofs under snarkjs's key, and that snarkjs can
/// prove under a key that proofbay made.
fn both_ways(source: &str, flags: &str, input: &str) -> Option<Sandbox> {
    let sandbox = Sandbox::with_circuit(source, &format!("{BLS} {flags}"), input)?;
    sandbox.hold_ceremony();
    let proved =
        report(&sandbox, &format!("circom fullprove input.json c_js/c.wasm c.zkey {OUTPUTS}"));
    assert!(proved["production_key"] == true && proved["key"] == "zkey", "{proved}");
    assert!(sandbox.snarkjs_accepts("key.json"));

    sandbox.tool(
        "snarkjs",
        "groth16 fullprove input.json c_js/c.wasm c.zkey theirs.json signals.json",
    );
    assert_eq!(json(&sandbox, "signals.json"), json(&sandbox, "public.json"));
    sandbox.succeeds("circom verify key.json signals.json theirs.json");

    sandbox.succeeds("circom setup c.r1cs ours.zkey --development --verification-key ours.json");
    sandbox.tool(
        "snarkjs",
        "groth16 fullprove input.json c_js/c.wasm ours.zkey theirs.json signals.json",
    );
    assert_eq!(
        report(&sandbox, "circom verify ours.json signals.json theirs.json")["production_key"],
        false
    );
    sandbox.fails("circom verify key.json signals.json theirs.json", "is not valid");
    Some(sandbox)
}

/// `--O0` turns circom's simplification off, so the signal that is in no constraint keeps its wire.
#[test]
fn one_constraint_no_public_signal_and_an_unused_wire() {
    let source =
        "template Main() { signal input a, b, unused; a * b === 15; } component main = Main();";
    let Some(sandbox) = both_ways(source, "--O0", r#"{"a": 3, "b": 5, "unused": 7}"#) else {
        return;
    };
    assert_eq!(json(&sandbox, "public.json"), serde_json::json!([]));
}

/// The 14 constraints, and Groth16's two rows for the constant and the output, fill a domain of 16.
#[test]
fn a_circuit_that_fills_its_domain() {
    let source = "
        template Main() {
            signal input x;
            signal output y;
            signal powers[14];
            powers[0] <== x;
            for (var i = 1; i < 14; i++) powers[i] <== powers[i - 1] * (powers[i - 1] + i);
            y <== powers[13] * x;
        }
        component main = Main();";
    let Some(sandbox) = both_ways(source, "", r#"{"x": 3}"#) else { return };
    let info = sandbox.command("snarkjs", "r1cs info c.r1cs").output().unwrap();
    assert!(text(&info.stdout).contains("Constraints: 14"), "{info:?}");
}

#[test]
fn arrays_and_negative_inputs_under_every_form_of_a_key() {
    let Some(sandbox) = both_ways(ARRAYS, "", ARRAYS_INPUT) else { return };
    sandbox.tool("snarkjs", "wtns calculate c_js/c.wasm input.json w.wtns");
    let prove = format!("circom prove c.zkey w.wtns {OUTPUTS}");

    // The faulty backend lacks the extension for coset keys, and does not accept derived keys either.
    let plain = format!("--backend {}", library("faulty").display());
    sandbox.fails(&format!("{prove} {plain}"), "proofbay circom prepare");
    for (how, backend, form) in
        [("", "", "prepared"), ("--r1cs c.r1cs", &plain, "plain"), ("--r1cs c.r1cs", "", "derived")]
    {
        assert_eq!(
            report(&sandbox, &format!("circom prepare c.zkey {how} {backend}"))["key"],
            form
        );
        assert_eq!(report(&sandbox, &format!("{prove} {backend}"))["key"], form);
        assert!(sandbox.snarkjs_accepts("key.json"), "{form}");
    }

    let mut public = json(&sandbox, "public.json");
    public[3] = "1".into();
    fs::write(sandbox.path("public.json"), public.to_string()).unwrap();
    assert!(!sandbox.snarkjs_accepts("key.json"));
    sandbox.fails("circom verify key.json public.json proof.json", "is not valid");

    let before_contribution =
        report(&sandbox, &format!("circom prove first.zkey w.wtns {OUTPUTS}"));
    assert_eq!(before_contribution["production_key"], false);
    sandbox.tool(
        "snarkjs",
        &format!(
            "plonk setup c.r1cs {} plonk.zkey",
            crate::sandbox::SHARED.join("powers.ptau").display()
        ),
    );
    sandbox.fails(&format!("circom prove plonk.zkey w.wtns {OUTPUTS}"), "it is a PLONK key");
}

#[test]
fn a_bad_input_is_named_and_another_curve_is_refused() {
    let Some(sandbox) = Sandbox::with_circuit(ARRAYS, BLS, ARRAYS_INPUT) else { return };
    sandbox.succeeds("circom setup c.r1cs c.zkey --development");
    let fullprove = format!("circom fullprove input.json c_js/c.wasm c.zkey {OUTPUTS}");
    for (input, cause) in [
        (r#"{"grid": [1, 2, 3, 4]}"#, "secret"),
        (r#"{"grid": [1, 2, 3, 4], "secert": 1}"#, "secert"),
        (r#"{"grid": [1, 2, 3], "secret": 1}"#, "grid"),
        (r#"{"grid": [1, 2, 3, 4], "secret": 13}"#, "Error in template Main"),
    ] {
        fs::write(sandbox.path("input.json"), input).unwrap();
        sandbox.fails(&fullprove, cause);
    }
    assert!(!sandbox.path("proof.json").exists() && !sandbox.path("public.json").exists());

    sandbox.tool("circom2", "c.circom --r1cs --wasm");
    for command in [&*fullprove, "circom setup c.r1cs other.zkey --development"] {
        sandbox.fails(command, "BN254");
        sandbox.fails(command, "--prime bls12381");
    }
}

#[test]
fn a_false_witness_gives_no_proof_and_keeps_the_earlier_one() {
    let sandbox = Sandbox::with_keys("");
    sandbox.add_sample("c");
    sandbox.succeeds(&format!("circom prove c.zkey c.wtns {OUTPUTS}"));
    let earlier = json(&sandbox, "proof.json");
    let prove = format!("circom prove c.zkey c-false.wtns {OUTPUTS}");
    sandbox.fails(&prove, "does not satisfy the key's circuit");
    sandbox.fails(&format!("{prove} --r1cs c.r1cs"), "does not satisfy constraint 252 ");
    assert_eq!(json(&sandbox, "proof.json"), earlier);
    sandbox.succeeds("circom verify c.json public.json proof.json");
}

#[test]
fn files_in_the_wrong_order_are_told_and_none_is_overwritten() {
    let sandbox = Sandbox::with_keys("");
    sandbox.add_sample("c");
    fs::write(sandbox.path("exported.json"), r#"["1", "5", "7"]"#).unwrap();
    let files = || {
        ["c.zkey", "c.wtns", "c.json", "exported.json"]
            .map(|name| fs::read(sandbox.path(name)).unwrap())
    };
    let before = files();
    sandbox.fails(&format!("circom prove c.wtns c.zkey {OUTPUTS}"), "the order of the files");
    sandbox.fails("circom prove c.zkey c.wtns c.json public.json", "c.json");
    sandbox.fails("circom prove c.zkey c.wtns proof.json c.wtns", "c.wtns");
    sandbox.fails("circom prove c.zkey c.wtns proof.json proof.json", "give two paths");
    sandbox.fails("circom prove c.zkey c.wtns proof.json exported.json", "may hold a witness");
    sandbox.fails("circom setup c.r1cs c.zkey --development", "c.zkey");
    assert!(files() == before);
}

#[test]
fn the_library_proves_the_same_files_from_many_threads() {
    let sandbox = Sandbox::with_keys("");
    sandbox.add_sample("c");
    let prover = Prover::builder().build().unwrap();
    let key = prover.load_circom(Key::open(sandbox.path("c.zkey")).unwrap()).unwrap();
    let prove = |bytes: &[u8]| prover.prove_circom(&key, &key.files().witness(bytes).unwrap());
    let proofs = std::thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..4).map(|seed| scope.spawn(move || prove(&SAMPLE.witness(seed)))));
        let refusal = prove(&fs::read(sandbox.path("c-false.wtns")).unwrap()).unwrap_err();
        assert!(matches!(refusal, proofbay_prover::Error::FalseWitness(_)), "{refusal}");
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap().unwrap()))
    });
    assert_ne!(proofs[0].public, proofs[1].public);
    for proved in proofs {
        fs::write(sandbox.path("proof.json"), proved.proof.to_json().to_string()).unwrap();
        fs::write(sandbox.path("public.json"), proved.public.to_json().to_string()).unwrap();
        sandbox.succeeds("circom verify c.json public.json proof.json");
    }
}
