//! A bare Commit1 output as a request.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use proofbay_filecoin::{Job, Request, WitnessPath};
use proofbay_groth16::Statement;
use serde_json::Value;

use crate::sandbox::Sandbox;

#[test]
fn a_bare_commit1_output_is_the_same_job_and_its_miner_is_checked() {
    let sandbox = Sandbox::with_keys("");
    let sample = sandbox.succeeds("sample porep-2k --out -");
    let request = Request::from_file(sample.as_bytes()).unwrap();
    let wrapper: Value = serde_json::from_slice(&request.vanilla_proof).unwrap();
    let bare = BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap()).unwrap();
    let edited = format!("\u{feff}{:#}\r\n", serde_json::from_slice::<Value>(&bare).unwrap());

    let inputs =
        |request: &Request| Job::new(request, WitnessPath::Native).unwrap().public_inputs(0);
    for other in [
        Request::from_file(&bare).unwrap(),
        Request::from_file(edited.as_bytes()).unwrap(),
        Request { vanilla_proof: bare.clone(), ..request.clone() },
    ] {
        assert_eq!(inputs(&other), inputs(&request));
    }

    fs::write(sandbox.path("bare.json"), &bare).unwrap();
    fs::write(sandbox.path("cut.json"), &bare[..bare.len() / 2]).unwrap();
    fs::write(sandbox.path("input.json"), &request.vanilla_proof).unwrap();
    fs::write(sandbox.path("request.json"), sample).unwrap();
    let sector = request.sector_number;
    // The sandbox has no key. So a request that passes every check fails on the missing key, with this
    // message.
    let sound = "does not exist";
    for (arguments, cause) in [
        (format!("bare.json --miner f01000 --sector {sector}"), sound),
        (format!("bare.json --miner 1001 --sector {sector}"), "of miner 1001"),
        ("bare.json".into(), sound),
        ("bare.json --miner 1000".into(), "add --sector"),
        ("input.json --miner t01000".into(), sound),
        ("request.json --miner 1001".into(), "the file says 1000"),
        ("cut.json".into(), "cut short"),
    ] {
        sandbox.fails(&format!("prove {arguments} --out proof"), cause);
    }
}
