//! circom circuits in a daemon.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use proofbay_circom::Sample;
use proofbay_client::proto::circuits::circuits_client::CircuitsClient;
use proofbay_client::proto::circuits::{CircuitProof, CircuitRequest};
use serde_json::Value;
use tonic::Code;

use super::harness::*;
use crate::snarkjs::{ARRAYS, ARRAYS_INPUT, SAMPLE};

const CIRCUIT: &str = "circuits.c = { zkey = 'c.zkey', sample = 'c.wtns' }";

/// A config with these `lines`, the CPU backend, the status server and a state folder.
fn config(lines: &str) -> String {
    format!(
        "backend.path = {:?}\nbackend.options = {{}}\n{STATUS_LISTEN}\n{STATE_DIR}\n{lines}",
        library("cpu")
    )
}

fn start(filecoin_keys: &str, lines: &str) -> Daemon {
    let sandbox = Sandbox::with_keys(filecoin_keys);
    sandbox.add_sample("c");
    sandbox.serve(Setup { config: &config(lines), env: &[] })
}

impl Daemon {
    fn prove_circuit(&self, circuit: &str, sent: Vec<u8>) -> tonic::Result<CircuitProof> {
        let request = CircuitRequest {
            circuit: circuit.into(),
            request_id: String::new(),
            input_or_witness: sent.into(),
        };
        RUNTIME
            .block_on(CircuitsClient::new(self.channel()).prove(request))
            .map(tonic::Response::into_inner)
    }

    /// The circuit `c` must give a proof that holds under this verification key.
    #[track_caller]
    fn assert_proves_under(&self, key: &str) {
        let answer = self.prove_circuit("c", SAMPLE.witness(2)).unwrap();
        fs::write(self.path("proof.json"), answer.proof_json).unwrap();
        fs::write(self.path("public.json"), answer.public_json).unwrap();
        self.succeeds(&format!("circom verify {key} public.json proof.json"));
    }

    /// Posts `body` to a circuit's HTTP route, and returns the reply's status and JSON. Each line of
    /// `headers` ends in CRLF.
    fn post(&self, circuit: &str, headers: &str, body: &[u8]) -> (u16, Value) {
        let mut stream = TcpStream::connect(self.wait_for_log("status is at http://")).unwrap();
        let head = format!(
            "POST /v1/circuits/{circuit}/proofs HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            serde_json::from_str(body).expect(&reply),
        )
    }
}

#[test]
fn an_input_becomes_a_proof_that_snarkjs_accepts_and_is_written_nowhere() {
    let Some(sandbox) = Sandbox::with_circuit(ARRAYS, "--prime bls12381", ARRAYS_INPUT) else {
        return;
    };
    sandbox.hold_ceremony();
    let lines =
        "srs.allow_development = false\nlogging.level = 'debug'\nlogging.trace = 'state/trace.json'
        circuits.Arrays = { zkey = 'c.zkey', wasm = 'c_js/c.wasm', sample = 'input.json' }";
    fs::create_dir(sandbox.path("state")).unwrap();
    let mut daemon = sandbox.serve(Setup { config: &config(lines), env: &[] });
    daemon.wait_until_ready();
    assert!(daemon.http("GET /readyz/arrays").contains(" 200 ") && daemon.is_serving("circom"));

    let (status, answer) = daemon.post("arrays", "X-Request-Id: mine\r\n", ARRAYS_INPUT.as_bytes());
    assert!(status == 200 && answer["production_key"] == true, "{answer}");
    for name in ["proof", "public"] {
        fs::write(daemon.path(format!("{name}.json")), answer[name].to_string()).unwrap();
    }
    assert!(daemon.snarkjs_accepts("key.json"));
    let job = &daemon.jobs(&format!("show {}", answer["job_id"].as_str().unwrap()))[0];
    assert!(
        job["kind"] == "circom" && job["circuit"] == "arrays" && job["request_id"] == "mine",
        "{job}"
    );

    for (input, cause) in [
        (r#"{"grid": [987654321987, 2, 3, 4], "secret": 13}"#, "rejects this input"),
        (r#"{"grid": [1, 2, 3, 4], "secret": "987654321987x"}"#, "secret"),
        (r#"{"grid": [1, 2, 3, 4], "secret": 1, "987654321987": 1}"#, "no input"),
        (r#"{"secret": 987654321987"#, "JSON"),
    ] {
        let (status, answer) = daemon.post("arrays", "", input.as_bytes());
        assert!(status == 400 && answer["error"].as_str().unwrap().contains(cause), "{answer}");
    }
    daemon.signal(rustix::process::Signal::TERM);
    assert!(daemon.exit().success());
    let found = daemon.command("grep", "-rl 987654321987 log state").output().unwrap();
    assert_eq!(found.status.code(), Some(1), "{found:?}");
}

#[test]
fn false_witnesses_fail_alone_and_count_against_no_device_or_canary() {
    let daemon = start("wpost-2k", CIRCUIT);
    daemon.wait_until_ready();
    daemon.install("other", "cpu");
    daemon.succeeds(&format!("backend swap other --canary 1000 {ADDR}"));
    let (worker, false_witness) = (daemon.worker(), fs::read(daemon.path("c-false.wtns")).unwrap());
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (daemon, false_witness) = (&daemon, &false_witness);
            scope.spawn(move || {
                for _ in 0..8 {
                    let refusal = daemon.prove_circuit("c", false_witness.clone()).unwrap_err();
                    assert!(
                        refusal.code() == Code::InvalidArgument
                            && refusal.message().contains("does not satisfy"),
                        "{refusal}"
                    );
                    daemon.prove_circuit("c", SAMPLE.witness(seed)).unwrap();
                }
            });
        }
    });
    let state = daemon.state();
    assert!(state["ready"] == true && daemon.worker() == worker, "{state}");
    assert!(state["backend"]["path"].as_str().unwrap().contains("other"), "{state}");
    assert!(!daemon.log().contains("rolled back"));
    assert_eq!(daemon.metric(r#"cuzk_proofs_completed{proof_kind="circom"}"#), 32.0);
    daemon.assert_proves_under("c.json");
    daemon.assert_proves();
}

#[test]
fn a_request_that_cannot_be_served_gets_its_status_and_cause() {
    let daemon = start("", "circuits.c = { zkey = 'c.zkey', r1cs = 'c.r1cs' }");
    let false_witness = fs::read(daemon.path("c-false.wtns")).unwrap();
    for (circuit, headers, body, expected, cause) in [
        ("other", "", &b"{}"[..], 404, "this daemon's config has c"),
        ("c", "", b"{}", 400, "takes no inputs"),
        ("c", "", &false_witness[..500], 400, "cut short"),
        ("c", "", &false_witness, 400, "constraint 252 "),
        ("c", "Host: prover\r\nOrigin: http://elsewhere.test\r\n", b"{}", 403, "another site"),
    ] {
        let (status, answer) = daemon.post(circuit, headers, body);
        assert!(
            status == expected && answer["error"].as_str().unwrap().contains(cause),
            "{status} {answer}"
        );
    }
    assert_eq!(daemon.prove_circuit("other", Vec::new()).unwrap_err().code(), Code::NotFound);
    daemon.succeeds(&format!("circom prove c.zkey c.wtns proof.json public.json {ADDR}"));

    fs::write(daemon.path("token"), "a-token-that-is-long-enough").unwrap();
    daemon.reload(&config(&format!("{CIRCUIT}\naccess.token_file = 'token'")));
    assert_eq!(daemon.post("c", "", b"{}").0, 401);
    assert_eq!(
        daemon
            .post("c", "Authorization: Bearer a-token-that-is-long-enough\r\n", &SAMPLE.witness(1))
            .0,
        200
    );
}

#[test]
fn a_development_key_or_a_false_sample_is_not_ready() {
    let mut daemon = start("", &format!("{CIRCUIT}\nsrs.allow_development = false"));
    let says = |daemon: &Daemon, words: &str| {
        daemon.wait_until(words, || {
            let reply = daemon.http("GET /readyz/c");
            reply.contains(" 503 ") && reply.contains(words)
        })
    };
    says(&daemon, "development key");
    assert_eq!(
        daemon.prove_circuit("c", SAMPLE.witness(1)).unwrap_err().code(),
        Code::FailedPrecondition
    );
    daemon.configure(&config("circuits.c = { zkey = 'c.zkey', sample = 'c-false.wtns' }"));
    daemon.stop_and_restart();
    says(&daemon, "its sample has failed");
    daemon.reload(&config(CIRCUIT));
    daemon.wait_until_ready();
}

#[test]
fn a_reload_takes_a_new_key_and_a_successor_serves_it_too() {
    let mut daemon = start("", CIRCUIT);
    daemon.wait_until_ready();
    fs::remove_file(daemon.path("c.zkey")).unwrap();
    daemon.fails(&format!("reload {ADDR}"), "keeps its old config: circuits.c");
    daemon.add_sample("new");
    fs::rename(daemon.path("new.zkey"), daemon.path("c.zkey")).unwrap();
    daemon.configure(&config("circuits.c = { zkey = 'c.zkey', sample = 'c-false.wtns' }"));
    daemon.fails(&format!("reload {ADDR}"), "its sample has failed");
    daemon.assert_proves_under("c.json");
    daemon.reload(&config(CIRCUIT));
    assert!(daemon.http("GET /readyz/c").contains(" 200 "));
    daemon.assert_proves_under("new.json");

    assert!(daemon.take_over().wait().unwrap().success());
    daemon.assert_proves_under("new.json");
    daemon.reload(&config(""));
    assert_eq!(daemon.prove_circuit("c", SAMPLE.witness(1)).unwrap_err().code(), Code::NotFound);
}

#[test]
fn a_reload_tries_a_changed_witness_program_and_its_faults_are_not_the_clients() {
    let sandbox = Sandbox::with_keys("");
    sandbox.add_sample("c");
    fs::write(sandbox.path("input.json"), "{}").unwrap();
    fs::write(sandbox.path("make.sh"), r#"cat c.wtns >"$2""#).unwrap();
    let circuit = "circuits.c = { zkey = 'c.zkey', witness_command = ['sh', 'make.sh'], sample = 'input.json' }";
    let daemon = sandbox.serve(Setup { config: &config(circuit), env: &[] });
    daemon.wait_until_ready();

    fs::write(daemon.path("make.sh"), r#"head -c 100 c.wtns >"$2""#).unwrap();
    daemon.fails(&format!("reload {ADDR}"), "witness program does not fit its key");
    assert_eq!(daemon.prove_circuit("c", b"{}".into()).unwrap_err().code(), Code::Internal);
}

/// A `.zkey` has no matrix C, so the daemon cannot detect an `.r1cs` that differs from the key's circuit only
/// in C.
#[test]
fn another_circuits_r1cs_retires_no_device() {
    let sandbox = Sandbox::with_keys("");
    sandbox.add_sample("c");
    // Double the output's coefficient in the last constraint's C. It is the last term before the section of
    // labels.
    let mut r1cs = fs::read(sandbox.path("c.r1cs")).unwrap();
    let coefficient = r1cs.len() - 8 * 256 - 12 - 32;
    r1cs[coefficient] = 2;
    fs::write(sandbox.path("other.r1cs"), r1cs).unwrap();
    sandbox.succeeds("circom setup other.r1cs other.zkey --development");
    let lines = "circuits.c = { zkey = 'other.zkey', r1cs = 'c.r1cs' }";
    let daemon = sandbox.serve(Setup { config: &config(lines), env: &[] });
    for _ in 0..8 {
        let failure = daemon.prove_circuit("c", SAMPLE.witness(1)).unwrap_err();
        assert!(
            failure.code() == Code::Internal && failure.message().contains("made from that .r1cs"),
            "{failure}"
        );
    }
    assert!(daemon.is_healthy() && !daemon.log().contains("retired"));
}

#[test]
fn a_canary_that_is_wrong_on_a_sound_witness_is_rolled_back_and_no_job_is_lost() {
    // The faulty backend has its faults only from a thousand rows up, and takes only a prepared key.
    let sample = Sample { log_rows: 11, ..SAMPLE };
    let sandbox = Sandbox::with_keys("");
    sample.write_r1cs(fs::File::create(sandbox.path("c.r1cs")).unwrap()).unwrap();
    sandbox.install("other", "faulty");
    sandbox.succeeds("circom setup c.r1cs c.zkey --development");
    sandbox.succeeds("circom prepare c.zkey --r1cs c.r1cs --backend other");
    let daemon = sandbox.serve(Setup { config: "circuits.c = { zkey = 'c.zkey' }", env: &[] });
    daemon.wait_until_ready();
    let swap = format!("backend swap other --option script=script --option colour=blue {ADDR}");
    assert!(daemon.succeeds(&swap).contains("a canary"));

    let mut false_witness = sample.witness(1);
    let last_wire = false_witness.len() - 32;
    false_witness[last_wire] ^= 1;
    assert_eq!(daemon.prove_circuit("c", false_witness).unwrap_err().code(), Code::InvalidArgument);
    assert!(daemon.succeeds(&format!("status {ADDR}")).contains("a canary for"));

    daemon.inject("lie", "1");
    daemon.prove_circuit("c", sample.witness(2)).unwrap();
    let rollback = daemon.wait_for_log("rolled back to the last good backend");
    assert!(rollback.contains("does not verify"), "{rollback}");
}

#[test]
fn circuits_without_samples_get_ready_in_a_budget_that_holds_one_at_a_time() {
    let sandbox = Sandbox::with_keys("");
    sandbox.add_sample("c");
    let circuits = "circuits.c = { zkey = 'c.zkey' }\ncircuits.d = { zkey = 'c.zkey' }";
    let mut daemon = sandbox.serve(Setup { config: &config(circuits), env: &[] });
    daemon.wait_until_ready();
    let for_both = daemon.state()["memory"]["key_bytes"].as_u64().unwrap();

    let budget = format!("memory.total_budget = '{for_both}B'\nmemory.eviction_min_idle = '1h'");
    daemon.configure(&config(&format!("{circuits}\n{budget}")));
    daemon.stop_and_restart();
    daemon.wait_until_ready();
    assert_eq!(daemon.state()["memory"]["key_bytes"], for_both / 2);
}
