//! The protocol, as Curio and cuzk's tools use it.

use std::fs;
use std::time::Duration;

use serde_json::Value;
use tonic::Code;

use super::harness::*;

#[test]
fn two_jobs_with_one_request_id_each_get_their_own_proof() {
    let daemon = Daemon::start("backend.path = 'cpu'\nbackend.options = {}");
    let request = |seed| SubmitProofRequest {
        request_id: "one\nid".into(),
        ..daemon.request("wpost-2k", seed)
    };
    let jobs = [1, 2].map(request).map(|request| daemon.submit(request));
    assert_ne!(jobs[0], jobs[1]);
    daemon.assert_valid("wpost-2k-2", &daemon.result(&jobs[1]));
    daemon.assert_valid("wpost-2k-1", &daemon.result(&jobs[0]));
    assert!(!daemon.upstream_accepts("wpost-2k-2.json", "proof"));
    assert!(daemon.log().contains(r#"request_id="one\nid""#));

    let status = daemon.status();
    assert_eq!((status.total_proofs_completed, status.queues.len(), status.gpus.len()), (2, 4, 1));
    let metrics = call!(daemon, get_metrics(GetMetricsRequest {})).unwrap().prometheus_text;
    for line in [
        "cuzk_proofs_completed_total 2",
        "cuzk_proofs_failed_total 0",
        "cuzk_queue_depth 0",
        "cuzk_running_jobs 0",
        "cuzk_gpu_workers 1",
        r#"cuzk_proofs_completed{proof_kind="window_post"} 2"#,
        r#"cuzk_proofs_failed{proof_kind="porep_c2"} 0"#,
        r#"cuzk_proof_duration_seconds_count{proof_kind="window_post"} 2"#,
        r#"proofbay_phase_duration_seconds_count{device="0",phase="msm_h"} 2"#,
    ] {
        assert!(metrics.lines().any(|known| known == line), "{line} is not in {metrics}");
    }
}

#[test]
fn a_client_that_is_not_ours_finds_the_services_and_gets_a_proof() {
    let Some(grpcurl) = find_tool("grpcurl") else { return };
    let daemon = Daemon::start("");
    daemon.request("wpost-2k", 1);
    let sample = fs::read_to_string(daemon.path("wpost-2k-1.json")).unwrap();
    let run_grpcurl = |address: &str, verb: &str, body: &str| {
        fs::write(daemon.path("body"), body).unwrap();
        let mut command = daemon.command(&grpcurl, &format!("-plaintext -d @ {address} {verb}"));
        let output = command.stdin(fs::File::open(daemon.path("body")).unwrap()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        text(&output.stdout)
    };
    for address in [daemon.tcp(), format!("unix://{}", daemon.path("run/socket").display())] {
        assert!(
            run_grpcurl(&address, "list", "")
                .contains("cuzk.v1.ProvingEngine\ngrpc.health.v1.Health")
        );
        assert!(run_grpcurl(&address, "grpc.health.v1.Health/Check", "{}").contains("\"SERVING\""));
        let reply = run_grpcurl(
            &address,
            "cuzk.v1.ProvingEngine/Prove",
            &format!(r#"{{"submit": {sample}}}"#),
        );
        let reply: Value = serde_json::from_str(&reply).unwrap();
        let proof = base64::Engine::decode(
            &base64::prelude::BASE64_STANDARD,
            reply["result"]["proof"].as_str().unwrap(),
        );
        fs::write(daemon.path("proof"), proof.unwrap()).unwrap();
        assert!(daemon.upstream_accepts("wpost-2k-1.json", "proof"));
    }
}

#[test]
fn cancelling_stops_a_running_job_and_a_waiting_one() {
    let daemon = Daemon::start("pipeline.enabled = false");
    let running = daemon.submit_held();
    let waiting = call!(daemon, submit_proof(daemon.normal_request(2))).unwrap();
    assert_eq!(waiting.queue_position, 1);
    let status = daemon.status();
    assert_eq!((status.queues[2].pending, status.queues[2].in_progress), (1, 1));
    assert_eq!(
        (&status.gpus[0].current_job_id, &*status.gpus[0].current_proof_kind),
        (&running, "window-post")
    );

    let cancel = |job: &str| call!(daemon, cancel_proof(CancelProofRequest { job_id: job.into() }));
    for (job, was_running) in [(&waiting.job_id, false), (&running, true), (&running, false)] {
        assert_eq!(cancel(job).unwrap().was_running, was_running);
        assert_eq!(daemon.result(job).status(), Status::Cancelled);
    }
    assert_eq!(cancel("nobody's").unwrap_err().code(), Code::NotFound);
    daemon.wait_until("the backend to stop", || daemon.calls("cancelled").len() == 1);
    daemon.wait_until("the memory", || daemon.state()["memory"]["witness_bytes"] == 0);
    daemon.clear("hold");
    daemon.assert_proves();
    assert_eq!(daemon.calls("prove").len(), 2);
}

#[test]
fn a_dropped_call_or_its_deadline_cancels_and_a_wait_that_times_out_does_not() {
    let daemon = Daemon::start("");
    let held = daemon.submit_held();
    assert!(!daemon.has_ended(&held));
    daemon.clear("hold");
    daemon.assert_valid("wpost-2k-1", &daemon.result(&held));

    daemon.inject("hold", "");
    let mut client = daemon.client();
    let request = ProveRequest { submit: Some(daemon.normal_request(1)) };
    let mut with_deadline = tonic::Request::new(request.clone());
    let dropped = RUNTIME.spawn(async move { client.prove(request).await });
    daemon.wait_until("the call", || daemon.calls("prove").len() == 2);
    dropped.abort();
    daemon.wait_until("the backend to stop", || daemon.calls("cancelled").len() == 1);

    with_deadline.set_timeout(Duration::from_secs(1));
    assert!(call!(daemon, prove(with_deadline)).is_err());
    daemon.wait_until("both to end", || {
        daemon.status().queues.iter().all(|queue| queue.pending + queue.in_progress == 0)
    });
    assert_eq!(
        (daemon.status().total_proofs_completed, daemon.status().total_proofs_failed),
        (1, 0)
    );
    assert_eq!(daemon.metric(r#"proofbay_posts_abandoned_total{proof_kind="window_post"}"#), 2.0);
}

#[test]
fn a_bad_request_names_its_field_or_its_sector_and_no_device_is_troubled() {
    let daemon = Daemon::start("");
    let good = daemon.request("wpost-2k", 1);
    let changed = |change: &dyn Fn(&mut SubmitProofRequest)| {
        let mut request = good.clone();
        change(&mut request);
        request
    };
    let sector = u64::from_le_bytes(good.vanilla_proofs[1][..8].try_into().unwrap());
    daemon.assert_job_fails(
        changed(&|request| request.vanilla_proofs[1][9] ^= 1),
        &[&format!("sector {sector}")],
    );
    daemon
        .assert_job_fails(changed(&|request| request.vanilla_proofs.clear()), &["vanilla_proofs"]);
    daemon.assert_job_fails(
        changed(&|request| request.vanilla_proofs[0].truncate(100)),
        &["vanilla_proofs[0]"],
    );
    daemon.assert_job_fails(
        changed(&|request| request.vanilla_proofs[0].push(0)),
        &["vanilla_proofs[0]"],
    );
    // A length prefix that asks for exabytes.
    daemon.assert_job_fails(
        changed(&|request| request.vanilla_proofs[0][47] = 0x7f),
        &["vanilla_proofs[0]"],
    );
    daemon.assert_job_fails(changed(&|request| request.sector_size = 32 << 30), &["sector_size"]);
    daemon.assert_job_fails(changed(&|request| request.proof_kind = 4), &["registered_proof"]);
    daemon.assert_job_fails(changed(&|request| request.proof_kind = 1), &["vanilla_proof"]);
    for (request, field) in [
        (None, "submit"),
        (Some(SubmitProofRequest::default()), "proof_kind"),
        (Some(changed(&|request| request.priority = 9)), "priority"),
    ] {
        let refusal = call!(daemon, prove(ProveRequest { submit: request })).unwrap_err();
        assert!(
            refusal.code() == Code::InvalidArgument && refusal.message().starts_with(field),
            "{refusal}"
        );
    }
    assert!(daemon.calls("").is_empty() && daemon.state()["devices"][0]["trouble"] == "");
    assert_eq!(daemon.status().total_proofs_failed, 8);
    daemon.assert_proves();
}

#[test]
fn results_expire() {
    let daemon = Daemon::start("scheduler.keep_results = '200ms'");
    let job_id = daemon.assert_proves().job_id;
    daemon.wait_until("the result to go", || {
        let request = AwaitProofRequest { job_id: job_id.clone(), timeout_ms: 0 };
        call!(daemon, await_proof(request)).is_err_and(|refusal| refusal.code() == Code::NotFound)
    });
}

#[test]
fn submit_and_status_report_on_every_job() {
    let daemon = Daemon::start("");
    let _ = [1, 2].map(|seed| daemon.request("wpost-2k", seed));
    let address = format!("--addr {}", daemon.tcp());
    let report = daemon.succeeds(&format!(
        "submit wpost-2k-1.json wpost-2k-2.json {address} --count 5 -j 3 --out proofs --json"
    ));
    let summary: Value = serde_json::from_str(report.lines().nth(5).unwrap()).unwrap();
    assert!(
        summary["completed"] == 5 && summary["proofs_per_minute"].as_f64() > Some(0.0),
        "{report}"
    );
    assert!(daemon.upstream_accepts("wpost-2k-1.json", "proofs/wpost-2k-1.3.proof"));
    assert!(daemon.upstream_accepts("wpost-2k-2.json", "proofs/wpost-2k-2.proof"));
    assert!(daemon.succeeds(&format!("status {address}")).contains("ready, 5 partitions proved"));

    daemon.inject("hold", "");
    daemon.fails(
        &format!("submit wpost-2k-1.json {address} --priority LOW --timeout 200ms --out late"),
        "no answer within",
    );
    assert!(!daemon.path("late").exists());
    daemon.fails("status --addr unix://absent", "start `proofbay serve`");
}

#[test]
fn one_answer_names_every_damaged_sector() {
    let daemon = Daemon::start("");
    let good = daemon.request("wpost-2k", 1);
    let name =
        |proof: &Vec<u8>| format!("sector {}", u64::from_le_bytes(proof[..8].try_into().unwrap()));
    let names: Vec<_> = good.vanilla_proofs.iter().map(name).collect();
    // The first damage is found only when a hash is checked, and the second as soon as the sector is decoded.
    let damages: [fn(&mut Vec<u8>); 2] = [|proof| proof[9] ^= 1, |proof| proof.truncate(100)];
    for pair in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        let mut request = good.clone();
        request
            .vanilla_proofs
            .iter_mut()
            .zip(pair)
            .for_each(|(proof, damage)| damages[damage](proof));
        daemon.assert_job_fails(request, &[&names[0], &names[1]]);
    }
}
