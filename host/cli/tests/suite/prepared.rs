//! `proofbay params prepare`, and the commands that use its files.

use std::fs;

use serde_json::Value;

use crate::sandbox::{PROOFBAY, Sandbox, library, text};

const PROVE: &str = "prove request.json --params keys --out proof --prepared-dir fast --json";
const PREPARE: &str = "params prepare wpost-2k --out fast --json";

fn json(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

/// Proves `request.json`, and asserts that the proof is valid. Returns the form of the key that was used, and
/// the log.
fn prove(sandbox: &Sandbox, flags: &str) -> (String, String) {
    let output = sandbox.run(&format!("{PROVE} {flags}"));
    assert!(
        output.status.success() && sandbox.upstream_accepts("request.json", "proof"),
        "{output:?}"
    );
    (json(&text(&output.stdout))["key"].as_str().unwrap().into(), text(&output.stderr))
}

#[test]
fn a_prepared_key_serves_alone_and_the_params_serve_where_it_cannot() {
    let (sandbox, [params, prepared]) = Sandbox::with_prepared_key();
    sandbox.succeeds("sample wpost-2k --out request.json");
    let older = format!("--backend {}", library("faulty").display());
    assert_eq!(prove(&sandbox, "").0, "prepared");
    assert_eq!(json(&sandbox.succeeds(PREPARE))["made"], false);
    let (form, log) = prove(&sandbox, &older);
    assert!(form == "plain" && log.contains("which this backend does not take"), "{log}");

    let good = fs::read(&prepared).unwrap();
    let mut flipped = good.clone();
    flipped[100_000] ^= 4;
    fs::write(&prepared, &flipped).unwrap();
    let (form, log) = prove(&sandbox, "");
    assert!(form == "plain" && log.contains("checksum is wrong"), "{log}");

    // A backend that cannot derive a key makes a prepared file with the `.params`'s own points, which any
    // backend accepts.
    let made = json(&sandbox.succeeds(&format!("{PREPARE} {older}")));
    assert!(made["made"] == true && made["derived"] == false);
    // Any change to the `.params` makes the prepared key stale, even an added byte that no proof needs.
    fs::write(&params, [fs::read(&params).unwrap(), vec![0]].concat()).unwrap();
    assert_eq!(json(&sandbox.succeeds(&format!("{PREPARE} {older}")))["made"], true);
    fs::remove_file(params).unwrap();
    assert_eq!(prove(&sandbox, &older).0, "prepared");
    sandbox.fails("setup wpost-2k --params keys --prepared-dir fast", "is of an earlier key");

    fs::write(&prepared, flipped).unwrap();
    sandbox.fails(PROVE, "run `proofbay params prepare` again");
    fs::write(&prepared, good).unwrap();
    assert_eq!(prove(&sandbox, "").0, "prepared");
}

#[test]
fn a_key_that_is_only_prepared_serves_and_is_never_replaced() {
    const SETUP: &str = "setup wpost-2k --params keys --prepared-dir fast --prepare-only --json";
    let sandbox = Sandbox::with_keys("");
    // When two setups run at once, one waits for the other, and then keeps the key that the other made.
    let (one, other) = std::thread::scope(|scope| {
        let other = scope.spawn(|| json(&sandbox.succeeds(SETUP)));
        (json(&sandbox.succeeds(SETUP)), other.join().unwrap())
    });
    assert!(one["made"] != other["made"] && one["params"].is_null(), "{one} {other}");
    let [vk, prepared] = ["keys", "fast"].map(|folder| {
        let files = Vec::from_iter(sandbox.path(folder).read_dir().unwrap());
        assert_eq!(files.len(), 1, "{files:?}");
        files[0].as_ref().unwrap().path()
    });
    sandbox.succeeds("sample wpost-2k --out request.json");
    assert_eq!(prove(&sandbox, "").0, "prepared");

    assert!(sandbox.path(one["prepared"].as_str().unwrap()) == prepared);

    let contents = || [&vk, &prepared].map(|path| fs::read(path).unwrap());
    let before = contents();
    sandbox.fails("setup wpost-2k --params keys --prepare-only", "name the folder");
    sandbox.fails("setup wpost-2k --params keys", "name the folder");
    sandbox.fails("setup wpost-2k --params other --prepared-dir fast --prepare", "an earlier key");
    sandbox
        .fails("setup wpost-2k --params other --prepared-dir fast --prepare-only", "or delete it");
    sandbox.succeeds("setup wpost-2k --params other");
    sandbox.fails("params prepare wpost-2k --params other --out fast", "of another key");
    assert!(contents() == before);
    let [_, mut damaged] = before;
    damaged[100_000] ^= 4;
    fs::write(&prepared, damaged).unwrap();
    sandbox.fails(SETUP, "checksum is wrong");
}

#[test]
fn check_takes_a_prepared_key_for_its_source() {
    let (sandbox, [params, prepared]) = Sandbox::with_prepared_key();
    sandbox.list_in_manifest(&[&params, &params.with_extension("vk")]);
    fs::remove_file(params).unwrap();

    let check = "params check wpost-2k --prepared-dir fast";
    assert!(sandbox.succeeds(&format!("{check} --manifest manifest.json")).contains("prepared: "));
    sandbox.fails(check, "whose digest is not the manifest's");
    let mut bytes = fs::read(&prepared).unwrap();
    bytes[100_000] ^= 4;
    fs::write(prepared, bytes).unwrap();
    sandbox.fails(&format!("{check} --manifest manifest.json"), "checksum is wrong");
}

#[test]
fn too_little_room_is_told_before_the_work() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    let mut command = sandbox.command("sh", "-c");
    let script = format!("trap '' XFSZ; ulimit -f 8000; exec {PROOFBAY} {PREPARE}");
    let output = command.arg(script).output().unwrap();
    assert!(text(&output.stderr).contains("bytes: File too large"), "{output:?}");
    assert_eq!(sandbox.path("fast").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "slow: the CPU derives a Filecoin key from its points"]
fn a_derivation_that_is_killed_goes_on_and_gives_the_file_of_setup() {
    let (sandbox, [_, prepared]) = Sandbox::with_prepared_key();
    let expected = fs::read(&prepared).unwrap();
    fs::remove_file(&prepared).unwrap();
    let mut command = sandbox.command(PROOFBAY, PREPARE);
    let mut first =
        command.env("RUST_LOG", "info").stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut log = std::io::BufRead::lines(std::io::BufReader::new(first.stderr.take().unwrap()));
    assert!(log.any(|line| line.unwrap().contains("step 2 of 5 is saved")));
    first.kill().and_then(|()| first.wait()).unwrap();

    let log = text(&command.output().unwrap().stderr);
    assert!(!log.contains("step 2 of") && log.contains("step 3 of"), "{log}");
    assert!(fs::read(prepared).unwrap() == expected);
}
