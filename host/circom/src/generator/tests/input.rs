//! Reading `input.json`, and recovering names. These tests need no other program.

use num_bigint::BigUint;

use crate::generator::{input, names};

const R_MINUS_ONE: &str =
    "52435875175126190479447740508185965837690552500527637822603658699938581184512";

fn value_of(json: &str) -> String {
    let inputs = input::parse(format!(r#"{{"a": {json}}}"#).as_bytes()).unwrap();
    BigUint::from_bytes_le(&inputs[0].values[0]).to_string()
}

fn refusal(json: impl AsRef<[u8]>) -> String {
    let error = input::parse(json.as_ref()).err().unwrap();
    assert!(error.is_input_fault());
    error.to_string()
}

#[test]
fn json_numbers_are_read_exactly() {
    for (json, expected) in [
        ("9007199254740993", "9007199254740993"),
        (R_MINUS_ONE, R_MINUS_ONE),
        ("-1", R_MINUS_ONE),
        ("-0", "0"),
        ("1e23", "100000000000000000000000"),
        ("1.250E+2", "125"),
        ("1200e-2", "12"),
        (r#""-0x1""#, R_MINUS_ONE),
    ] {
        assert_eq!(value_of(json), expected, "{json}");
    }
}

#[test]
fn a_bad_value_is_named_and_not_shown() {
    let values = ["4242.5", "4242e-1", r#""4242.0""#, r#""42_42""#, r#""4242n""#, r#""-+4242""#];
    for value in values.into_iter().chain([r#""""#, r#""0x""#, "null", r#"{"b": 4242}"#]) {
        let message = refusal(format!(r#"{{"a": [[1], [2, {value}]]}}"#));
        assert!(message.starts_with(r#"the input "a[1][1]" is not a whole number"#), "{message}");
        assert!(!message.contains("42"), "{message}");
    }
}

#[test]
fn what_is_no_json_object_gets_its_cause() {
    assert_eq!(
        refusal("{\n\"a\": 4242,}"),
        "the input is not JSON: key must be a string at line 2 column 11"
    );
    assert!(refusal("").starts_with("the input is not JSON"));
    assert!(refusal("[4242]").starts_with("the input must be a JSON object"));
    assert_eq!(refusal(r#"{"\ud800": 1}"#), "a name in the input is not valid Unicode");
}

#[test]
fn inputs_past_a_limit_are_refused() {
    for number in ["9".repeat(5000), "1e5000".into(), "1e99999999999".into()] {
        assert_eq!(
            refusal(format!(r#"{{"a": {number}}}"#)),
            r#"the input "a" has more than 4096 digits"#
        );
    }
    let deep = format!(r#"{{"a": {}1{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert!(refusal(deep).ends_with("is nested over 32 levels deep"));
    assert!(refusal(vec![0; (256 << 20) + 1]).contains("over the limit of 256 MiB"));
    // Each field's parsed name repeats the bus's name, so this short text exceeds the limit once it is
    // parsed.
    let fields = vec![r#""x": 1"#; 300].join(",");
    let swelling = format!(r#"{{"{}": {{{fields}}}}}"#, "a".repeat(1 << 20));
    assert!(refusal(swelling).contains("over the limit of 256 MiB"));
}

#[test]
fn a_name_cannot_break_a_log_line() {
    let message = refusal(format!(r#"{{"a\n\u001b{}": null}}"#, "b".repeat(1000)));
    assert!(message.starts_with(r#"the input "a\n\u{1b}bbb"#) && message.len() < 250, "{message}");
}

#[test]
fn short_names_are_recovered_from_their_hashes() {
    for name in ["a", "root", "Nonce_2"] {
        assert_eq!(names::short_name(names::hash(name)).as_deref(), Some(name));
    }
    assert_eq!(names::short_name(names::hash("nullifierHash")), None);
}

#[test]
fn one_slip_in_a_name_is_undone() {
    let correct = |name| names::with_one_slip(name, |hash| hash == names::hash("pathIndices"));
    for slip in ["pathindices", "pathIndice", "athIndices", "pathIndicess", "pahtIndices"] {
        assert_eq!(correct(slip).as_deref(), Some("pathIndices"), "{slip}");
    }
    assert_eq!(correct("pathElements"), None);
}
