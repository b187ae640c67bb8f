//! Witnesses and errors from real circuits. The witnesses are compared with snarkjs's.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Compiled, UNLUCKY, features, input_fault, input_with, launcher};
use crate::generator::{GeneratorError, Limits};

#[test]
fn witnesses_have_the_bytes_of_snarkjs() {
    let Some((compiled, generator)) = features(Limits::default()) else { return };
    let input = r#"{
        "secret": "-5",
        "matrixOfValues": [["0xFFffFFffFFffFFffFFffFFffFFffFFffFFffFFffFFffFFffFFffFFffFFffFFff1", -3, 1e21],
                           [true, " 0b101 ", "52435875175126190479447740508185965837690552500527637822603658699938581184514"]],
        "points": [2147483648, "0o17", "-2147483649", "+4", 9007199254740991, 2.0],
        "loop": false, "depth": [3], "divisor": 7
    }"#;
    let Some(expected) = compiled.witness_of_snarkjs(input) else { return };
    assert_eq!(generator.generate(input.as_bytes()).unwrap(), expected);
    assert_eq!(generator.wires(), Some((expected.len() - 76) / 32));

    let from_windows = format!("\u{feff}{}", input.replace('\n', "\r\n"));
    assert_eq!(generator.generate(from_windows.as_bytes()).unwrap(), expected);
}

#[test]
fn a_bus_may_be_an_object_or_flat() {
    let Some((_compiled, generator)) = features(Limits::default()) else { return };
    let witness = |changes| generator.generate(&input_with(changes)).unwrap();
    let flat = witness(json!({}));
    assert_eq!(witness(json!({"points": [{"y": [8, 9], "x": 7}, {"x": 10, "y": [11, 12]}]})), flat);
    assert_ne!(witness(json!({"points": [{"y": [9, 8], "x": 7}, {"x": 10, "y": [11, 12]}]})), flat);
}

#[test]
fn a_circuit_may_have_no_input() {
    let source =
        "pragma circom 2.0.0; template T() { signal output o; o <== 5; } component main = T();";
    let (Some(compiled), Some(launcher)) = (Compiled::new(source, "bls12381"), launcher()) else {
        return;
    };
    let Some(expected) = compiled.witness_of_snarkjs("{}") else { return };
    assert_eq!(
        compiled.load(launcher, Limits::default()).unwrap().generate(b"{}").unwrap(),
        expected
    );
}

#[test]
fn a_wrong_input_is_named() {
    let Some((_compiled, generator)) = features(Limits::default()) else { return };
    for (changes, expected) in [
        (json!({"matrixOfValues": null}), r#"the input lacks "matrixOfValues" (6 values)"#),
        (
            json!({"points": null, "loop": null}),
            r#"the input lacks "points" (6 values), "loop" (1 value)"#,
        ),
        (
            json!({"points": [{"x": 1, "y": [2, 3]}, {"x": 4}]}),
            r#"the input lacks "points[1].y" (2 values)"#,
        ),
        (json!({"secret": [1, 2]}), r#"the input "secret" has 2 values, but the circuit takes 1"#),
        (
            json!({"matrixOfValues": [[1], []]}),
            r#"the input "matrixOfValues" has 1 value, but the circuit takes 6"#,
        ),
        (json!({"colour": 1}), r#"the circuit has no input "colour"; remove it"#),
        (
            json!({"matrixOfValues": null, "matrix_of_values": 1}),
            r#"the circuit has no input "matrix_of_values"; did you mean "matrixOfValues"?"#,
        ),
        (
            json!({"secret": null, "key": 1}),
            r#"the circuit has no input "key", and the input lacks "secret" (1 value)"#,
        ),
        (
            json!({"points[1].x": 1, "loop": null}),
            r#"the input gives a signal twice, in "points" and in "points[1].x""#,
        ),
    ] {
        assert_eq!(input_fault(&generator, changes), expected);
    }
    assert!(generator.generate(b"{}").unwrap_err().to_string().ends_with(" and 1 more"));
}

#[test]
fn most_inputs_are_named_without_a_sym_file() {
    let Some((compiled, generator)) = features(Limits::default()) else { return };
    fs::remove_file(compiled.path("c.sym")).unwrap();
    assert_eq!(
        input_fault(&generator, json!({"divisor": null})),
        r#"the input lacks "divisor" (1 value)"#
    );
    let misspelt = input_fault(&generator, json!({"matrixOfValues": null, "matrixofValues": 1}));
    assert!(misspelt.ends_with(r#"did you mean "matrixOfValues"?"#), "{misspelt}");
    let long = input_fault(&generator, json!({"matrixOfValues": null}));
    assert!(
        long.contains("the signal at position 1 (6 values)") && long.contains("`--sym`"),
        "{long}"
    );
}

#[test]
fn a_rejected_input_gets_circoms_message() {
    let Some((_compiled, generator)) = features(Limits::default()) else { return };
    assert_eq!(
        input_fault(&generator, json!({"secret": UNLUCKY})),
        "the circuit rejects this input: an assertion failed: \
         Error in template NotThirteen_0 line: 22; Error in template Features_1 line: 35"
    );
    assert!(input_fault(&generator, json!({"divisor": 0})).ends_with("a division by zero"));
    generator.generate(&input_with(json!({}))).unwrap();
}

#[test]
fn an_endless_loop_is_stopped() {
    let time = Duration::from_secs(2);
    let Some((_compiled, generator)) = features(Limits { time, ..Limits::default() }) else {
        return;
    };
    let started = Instant::now();
    let error = generator.generate(&input_with(json!({"loop": 1}))).unwrap_err();
    assert!(matches!(error, GeneratorError::TimeLimit(_)) && !error.is_input_fault(), "{error}");
    assert!(started.elapsed() >= time);
    generator.generate(&input_with(json!({}))).unwrap();
}

#[test]
fn memory_is_limited() {
    let limits = |memory| Limits { memory, ..Limits::default() };
    let Some((compiled, generator)) = features(limits(8 << 20)) else { return };
    let error = generator.generate(&input_with(json!({"depth": 30}))).unwrap_err();
    assert!(error.to_string().contains("memory limit of 8.0 MiB"), "{error}");
    generator.generate(&input_with(json!({"depth": 10}))).unwrap();

    let at_once = compiled.load(launcher().unwrap(), limits(1000));
    assert!(matches!(at_once, Err(GeneratorError::MemoryLimit(1000))), "{at_once:?}");
}

#[test]
fn another_curve_is_refused() {
    let source = "pragma circom 2.0.0; template T() { signal input a; } component main = T();";
    let (Some(compiled), Some(launcher)) = (Compiled::new(source, "bn128"), launcher()) else {
        return;
    };
    let message = compiled.load(launcher, Limits::default()).unwrap_err().to_string();
    assert!(message.contains("BN254") && message.contains("`--prime bls12381`"), "{message}");
}

#[test]
fn what_is_no_circuit_gets_its_cause() {
    let (Some(compiled), Some(_)) = (Compiled::features(), launcher()) else { return };
    let path = compiled.path("c_js/c.wasm");
    let refusal = || match compiled.load(launcher().unwrap(), Limits::default()) {
        Err(GeneratorError::Wasm { cause, .. }) => cause,
        other => panic!("{other:?}"),
    };
    let wasm = fs::read(&path).unwrap();
    for (bytes, cause) in [
        (&b""[..], "it is empty"),
        (b"pragma circom", "it is not WebAssembly"),
        (b"zkey\x01", "it is a .zkey file"),
        (&wasm[..wasm.len() / 2], "it is damaged or cut short"),
        (b"\0asm\x01\0\0\0", "it is WebAssembly, but not from circom"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert!(refusal().starts_with(cause), "{}", refusal());
    }
    fs::remove_file(&path).unwrap();
    assert!(refusal().starts_with("No such file"));
}
