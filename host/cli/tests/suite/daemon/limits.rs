//! Clients that are slow, idle or oversized, and the limits of the operating system.

use std::net::TcpStream;

use bytes::Bytes;
use proofbay_client::proto::circuits::CircuitRequest;
use prost::Message;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tonic::Code;

use super::harness::*;

const PROVE: &str = "cuzk.v1.ProvingEngine/Prove";

/// A gRPC call whose bytes the test sends itself.
struct RawCall {
    body: h2::SendStream<Bytes>,
    response: h2::client::ResponseFuture,
}

impl RawCall {
    fn start(daemon: &Daemon, method: &str, bytes: Vec<u8>, is_last: bool) -> Self {
        RUNTIME.block_on(async {
            let stream = tokio::net::UnixStream::connect(daemon.path("run/socket")).await.unwrap();
            let (client, connection) = h2::client::handshake(stream).await.unwrap();
            tokio::spawn(connection);
            let request = http::Request::post(format!("http://localhost/{method}"));
            let request = request.header("content-type", "application/grpc").body(()).unwrap();
            let (response, mut body) =
                client.ready().await.unwrap().send_request(request, false).unwrap();
            body.send_data(bytes.into(), is_last).unwrap();
            Self { body, response }
        })
    }

    fn refusal(self) -> tonic::Status {
        RUNTIME.block_on(async {
            let (head, mut body) = self.response.await.unwrap().into_parts();
            match tonic::Status::from_header_map(&head.headers) {
                Some(status) => status,
                None => tonic::Status::from_header_map(&body.trailers().await.unwrap().unwrap())
                    .unwrap(),
            }
        })
    }
}

/// A gRPC frame whose prefix announces `length` bytes, whatever the real length of `message`.
fn frame(length: usize, message: &[u8]) -> Vec<u8> {
    [&[0][..], &(length as u32).to_be_bytes(), message].concat()
}

/// The first two kilobytes of a `Prove` call of this kind.
fn head(proof_kind: i32, length: usize) -> Vec<u8> {
    let submit =
        SubmitProofRequest { proof_kind, vanilla_proof: vec![0; 4096], ..Default::default() };
    frame(length, &ProveRequest { submit: Some(submit) }.encode_to_vec()[..2048])
}

#[test]
fn an_upload_that_stalls_or_trickles_is_ended() {
    let daemon = Daemon::start("daemon.upload_timeout = '500ms'");
    let stalled = [PROVE, "proofbay.v1.Control/GetJob", "grpc.health.v1.Health/Check"]
        .map(|method| RawCall::start(&daemon, method, frame(5000, &[0; 100]), false));
    let mut trickle = RawCall::start(&daemon, PROVE, head(1, 1 << 20), false);
    while trickle.body.send_data(vec![0].into(), false).is_ok() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    for call in stalled.into_iter().chain([trickle]) {
        assert!(call.refusal().message().contains("daemon.upload_timeout"));
    }
    assert_eq!(daemon.state()["memory"]["request_bytes"], 0);
}

#[test]
fn a_stopping_daemon_serves_on_while_a_request_is_arriving() {
    let mut daemon = Daemon::start("daemon.upload_timeout = '1h'\ndaemon.shutdown_timeout = '1h'");
    let mut window = RawCall::start(&daemon, PROVE, head(3, 1 << 20), false);
    daemon.wait_until("the uploads", || daemon.state()["memory"]["request_bytes"] == 2 << 20);
    daemon.signal(rustix::process::Signal::TERM);
    daemon.wait_for_log("stopping;");
    daemon.assert_proves();
    daemon.assert_proves();
    window.body.send_reset(h2::Reason::CANCEL);
    assert!(daemon.exit().success());
}

#[test]
fn slow_uploads_that_fill_the_budget_never_keep_a_post_out() {
    let daemon = Daemon::start("memory.total_budget = '4GiB'\ndaemon.upload_timeout = '1h'");
    let reserved = |bytes: u64| {
        daemon.wait_until("the uploads", || daemon.state()["memory"]["request_bytes"] == bytes)
    };
    // These two uploads claim to be WinningPoSts, and so may take all of the budget's share for requests.
    let _slow = [(); 2].map(|()| RawCall::start(&daemon, PROVE, head(4, 128 << 20), false));
    reserved(512 << 20);
    let large = SubmitProofRequest { vanilla_proof: vec![7; 3 << 20], ..daemon.normal_request(2) };
    let waiting = daemon.start_call(large);
    // On a busy machine the two uploads may already count as slow. This call then takes the memory of one of
    // them, and is not held.
    daemon.wait_until("the waiting call", || {
        let state = daemon.state();
        state["queues"][2]["held"] == 1 || state["memory"]["request_bytes"] != 512 << 20
    });
    daemon.assert_valid(
        "wpost-2k-1",
        &daemon.prove(SubmitProofRequest { priority: 4, ..daemon.request("wpost-2k", 1) }),
    );
    // A slow upload that has lost its memory is not ended; it continues into a file.
    daemon.assert_valid("wpost-2k-2", &waiting().unwrap());
    reserved(256 << 20);
    assert_eq!(daemon.state()["queues"][3]["held"], 2);
}

#[test]
fn a_request_waits_for_memory_unless_it_can_never_fit() {
    let daemon = Daemon::start("memory.total_budget = '1GiB'");
    let large = |bytes, seed| SubmitProofRequest {
        vanilla_proof: vec![7; bytes],
        ..daemon.normal_request(seed)
    };
    daemon.submit_held();
    // The memory budget has room for two of these requests.
    let calls = [1, 2, 3, 4].map(|seed| (seed, daemon.start_call(large(20 << 20, seed))));
    daemon.wait_until("the calls", || {
        daemon.jobs("").len() == 3 && daemon.state()["queues"][2]["held"] == 2
    });
    daemon.assert_valid("wpost-2k-1", &daemon.prove(daemon.request("wpost-2k", 1)));
    let never = daemon.start_call(large(60 << 20, 1))().unwrap_err();
    assert!(never.code() == Code::OutOfRange && !never.message().contains("later"), "{never}");
    daemon.clear("hold");
    for (seed, call) in calls {
        daemon.assert_valid(&format!("wpost-2k-{seed}"), &call().unwrap());
    }
}

#[test]
fn a_message_is_refused_by_its_count_of_items_and_so_is_a_second_one() {
    let daemon = Daemon::start("");
    let before = daemon.peak_memory();
    let part = |items| {
        let submit = SubmitProofRequest {
            proof_kind: 3,
            vanilla_proofs: vec![Vec::new(); items],
            ..Default::default()
        };
        ProveRequest { submit: Some(submit) }.encode_to_vec()
    };
    // Protobuf merges all occurrences of a field. Each part here is within the limit on items, but the merged
    // message is not.
    let many = part(4096).repeat(3500);
    let refusal = RawCall::start(&daemon, PROVE, frame(many.len(), &many), true).refusal();
    assert!(
        refusal.code() == Code::OutOfRange && refusal.message().contains("14336000 items"),
        "{refusal}"
    );

    for method in [PROVE, "cuzk.v1.ProvingEngine/GetStatus", "proofbay.v1.Control/GetState"] {
        let second = [frame(0, &[]), frame(many.len(), &many)].concat();
        assert!(
            RawCall::start(&daemon, method, second, true)
                .refusal()
                .message()
                .contains("one message")
        );
    }
    let reflection = "grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    for method in [reflection, "proofbay.v1.Control/GetJob", "grpc.health.v1.Health/Check"] {
        let mut call = RawCall::start(&daemon, method, frame(1 << 20, &[0; 2048]), false);
        // Reflection ends its stream at a message that it refuses.
        if method == reflection {
            let reply = RUNTIME
                .block_on(async { (&mut call.response).await.unwrap().body_mut().data().await });
            assert!(reply.is_none_or(|bytes| bytes.unwrap().is_empty()));
        } else {
            assert_eq!(call.refusal().code(), Code::OutOfRange);
        }
    }
    assert!(daemon.peak_memory() < before + 2 * many.len() as u64);
}

#[test]
fn a_circom_request_that_cannot_be_decoded_is_the_clients_fault() {
    let sandbox = Sandbox::with_keys("");
    sandbox.add_sample("c");
    let daemon = sandbox.serve(Setup { config: "circuits.c = { zkey = 'c.zkey' }", env: &[] });
    let mut message = CircuitRequest { circuit: "c".into(), ..Default::default() }.encode_to_vec();
    // This starts the field of the witness, and announces more bytes than follow.
    message.extend([3 << 3 | 2, 100, 0]);
    let method = "proofbay.circuits.v1.Circuits/Prove";
    let refusal = RawCall::start(&daemon, method, frame(message.len(), &message), true).refusal();
    assert!(
        refusal.code() == Code::InvalidArgument && refusal.message().contains("decode"),
        "{refusal}"
    );
}

fn limit(daemon: &Daemon, resource: Resource, value: Option<u64>) {
    let limit = Rlimit { current: value, ..rustix::process::getrlimit(resource) };
    prlimit(Pid::from_raw(daemon.process.id() as i32), resource, limit).unwrap();
}

#[test]
fn idle_connections_at_the_limit_on_files_are_told_once_and_keep_nobody_out() {
    let daemon = Daemon::start(STATUS_LISTEN);
    limit(&daemon, Resource::Nofile, Some(128));
    for address in [daemon.tcp(), daemon.wait_for_log("status is at http://")] {
        let _idle: Vec<_> = (0..130).map(|_| TcpStream::connect(&address).unwrap()).collect();
        assert!(daemon.wait_for_log("limited to 128 open files").contains("ulimit -n"));
        daemon.assert_proves();
        daemon.succeeds(&format!("status --addr {}", daemon.tcp()));
        assert!(daemon.http("GET /healthz").contains(" 200 "));
    }
    daemon.wait_until("the recovery", || {
        daemon.is_healthy() && daemon.log().contains("room for connections again")
    });
    assert!(daemon.log().matches("idle connections are closed").count() <= 2);
}

#[test]
fn a_limit_that_fails_a_job_or_ends_the_daemon_is_named() {
    let mut daemon = Daemon::start("");
    limit(&daemon, Resource::Fsize, Some(1 << 20));
    daemon.assert_job_fails(
        daemon.normal_request(1),
        &["limited to 1048576 bytes in a file", "ulimit -f"],
    );
    limit(&daemon, Resource::Fsize, None);
    daemon.assert_proves();
    limit(&daemon, Resource::Cpu, Some(1));
    // The kernel would send SIGXCPU once that second of CPU time is used. Send it now instead of waiting.
    daemon.signal(rustix::process::Signal::XCPU);
    assert!(
        daemon.wait_for_log("stopping at SIGXCPU").contains("ulimit -t") && daemon.exit().success()
    );

    for (flag, value) in [("n", 16), ("v", 150_000), ("d", 4000), ("f", 1)] {
        let script = format!(r#"ulimit -{flag} {value}; exec timeout 5 "$0" serve -c config.toml"#);
        let output = daemon.command("sh", "-c").args([&script, PROOFBAY]).output().unwrap();
        assert!(text(&output.stderr).contains(&format!("ulimit -{flag}")), "{output:?}");
    }
}
