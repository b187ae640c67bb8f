use crate::Request;

fn request() -> Request {
    Request {
        request_id: "é".into(),
        proof_kind: 3,
        sector_size: 2048,
        registered_proof: 10,
        priority: 4,
        vanilla_proofs: vec![vec![0xfb, 0xff], vec![]],
        miner_id: u64::MAX,
        comm_r_old: vec![1],
        ..Request::default()
    }
}

#[test]
fn every_spelling_gives_one_request() {
    let ours = String::from_utf8(request().to_file()).unwrap();
    let theirs = r#"{"request_id": "é", "proof_kind": 3, "sector_size": 2.048e3, "RegisteredProof": " 10", "priority": "critical",
        "vanilla_proofs": ["-_8", ""], "miner_id": 18446744073709551615, "comm_r_old": "AQ\n==", "randomness": null}"#;
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{ours}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let files = [
        ours.clone().into(),
        theirs.into(),
        format!("\u{feff}{}", ours.replace('\n', "\r\n")).into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for file in files {
        assert_eq!(Request::from_file(&file).unwrap(), request());
    }
}

#[test]
fn a_wrong_file_is_told_its_cause() {
    for (file, cause) in [
        (" \n", "empty"),
        (r#"{"minerId": "10"#, "cut short"),
        ("<html>", "not a request in JSON"),
        ("[]", "one object"),
        (r#"{"minerId": 1, "miner_id": 2}"#, r#""miner_id": is given twice"#),
        (r#"{"miner": 1}"#, r#""miner": is not a field"#),
        (r#"{"vanillaProofs": [0]}"#, r#""vanillaProofs": invalid type"#),
        (r#"{"minerId": {}}"#, r#""minerId": invalid type"#),
        (&format!(r#"{{"vanillaProofs": [{}""]}}"#, r#""","#.repeat(5000)), "more than 4096 items"),
        (r#"{"minerId": -1}"#, "whole number"),
        (r#"{"partitionIndex": 4294967296}"#, "32 bits"),
        (r#"{"proofKind": "SEAL"}"#, "POREP_SEAL_COMMIT"),
        (r#"{"vanillaProofs": ["AQ", "!"]}"#, "item 1 is not base64"),
        (r#"{"Phase1Out": "AQ", "minerId": 1}"#, "commit input"),
    ] {
        let message = Request::from_file(file.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(cause), "{file}: {message}");
    }
}

#[test]
fn an_error_quotes_only_the_start_of_a_long_name() {
    let name = "x".repeat(10_000);
    for fields in [r#""NAME": 1"#, r#""NAME": {}"#, r#""NAME": 1, "NAME": 2"#] {
        let file = format!("{{{}}}", fields.replace("NAME", &name));
        let message = Request::from_file(file.as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with("\"xxx") && message.len() < 400, "{fields}");
    }
}

#[test]
fn a_written_file_has_protobufs_names_and_no_empty_fields() {
    let file: serde_json::Value = serde_json::from_slice(&request().to_file()).unwrap();
    let expected = serde_json::json!({
        "requestId": "é", "proofKind": "WINDOW_POST_PARTITION", "sectorSize": "2048",
        "registeredProof": "10", "priority": "CRITICAL", "vanillaProofs": ["+/8=", ""],
        "sectorNumber": "0", "minerId": "18446744073709551615", "partitionIndex": 0,
        "commROld": "AQ==",
    });
    assert_eq!(file, expected);
}

#[test]
fn every_field_of_the_message_survives_a_file() {
    let request = Request {
        vanilla_proof: vec![2],
        sector_number: 3,
        randomness: vec![4],
        partition_index: 5,
        comm_r_new: vec![6],
        comm_d_new: vec![7],
        ..request()
    };
    assert_eq!(Request::from_file(&request.to_file()).unwrap(), request);
    let message = super::message::from_request(&request);
    assert_eq!(message.fields().count(), super::message::DESCRIPTOR.fields().len());
}

#[test]
fn numbers_are_read_exactly_or_refused() {
    let read = |field: &str| Request::from_file(format!("{{{field}}}").as_bytes());
    for number in ["2048", "2048.0", r#"" +2048 ""#, r#""2.048e3""#, r#""002048""#] {
        assert_eq!(read(&format!(r#""minerId": {number}"#)).unwrap().miner_id, 2048);
    }
    for number in ["1.5", "9007199254740993.0", "18446744073709551616", r#""""#, r#"["1"]"#] {
        let error = read(&format!(r#""minerId": {number}"#)).unwrap_err();
        assert!(error.to_string().contains("64 bits"), "{number}: {error}");
    }
    assert_eq!(read(r#""priority": " 2 ""#).unwrap().priority, 2);
    assert!(read(r#""priority": 5"#).unwrap_err().to_string().contains("CRITICAL"));
}
