//! Readiness by kind of proof, in each place that reports it: `/readyz`, `proofbay status`, gRPC health and
//! the metrics.

use std::fs;

use futures_util::StreamExt;
use rustix::process::Signal;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::harness::*;

/// Waits until `kind` is ready or, if a `cause` is given, is not ready for that cause. Then checks that every
/// place that reports readiness agrees.
#[track_caller]
fn expect(daemon: &Daemon, kind: &str, cause: Option<&str>) {
    let line = format!("{kind}: {}", if cause.is_some() { "not " } else { "ready" });
    let agrees =
        |text: &str| text.lines().any(|it| it.contains(&line) && it.contains(cause.unwrap_or("")));
    daemon.wait_until(&line, || agrees(&daemon.http(&format!("GET /readyz/{kind}"))));
    let code = if cause.is_some() { " 503 " } else { " 200 " };
    assert!(daemon.http(&format!("GET /readyz/{kind}")).lines().next().unwrap().contains(code));
    assert!(
        agrees(&daemon.http("GET /readyz"))
            && agrees(&text(&daemon.run(&format!("status {ADDR}")).stdout))
    );
    let metric =
        daemon.metric(&format!("proofbay_ready{{proof_kind=\"{}\"}}", kind.replace('-', "_")));
    assert_eq!([daemon.is_serving(kind), metric == 1.0], [cause.is_none(); 2]);
}

#[test]
fn a_key_that_is_missing_or_damaged_shows_without_a_job_and_so_does_its_repair() {
    let sandbox = Sandbox::with_keys("wpost-2k winning-2k");
    let path = sandbox.copy_key("wpost-2k");
    let good = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let config = format!("{STATUS_LISTEN}\nsrs.preload = ['wpost-2k']");
    let daemon = sandbox.serve(Setup { config: &config, env: &[] });
    expect(&daemon, "window-post", Some("does not exist"));
    assert!(
        daemon.http("GET /readyz/winning").contains("winning-post: untried")
            && !daemon.is_serving("")
    );
    daemon.fails(&format!("status {ADDR}"), "window-post: not ready");
    daemon.assert_wins();
    expect(&daemon, "winning-post", None);
    expect(&daemon, "porep-c2", Some("no key for it"));
    assert!(
        daemon.http("GET /readyz").contains(" 503 ")
            && daemon.http("GET /healthz").contains(" 200 ")
    );
    assert!(
        daemon.http("GET /readyz/WINNING").contains(" 200 ")
            && daemon.http("GET /readyz/x").contains(" 404 ")
    );

    let mut flipped = good.clone();
    flipped[100_000] ^= 4;
    for (bytes, cause) in [
        (&good[..good.len() - 1], Some("cut short")),
        (&flipped, Some("not on the curve")),
        (&good, None),
    ] {
        proofbay_groth16::WholeFile::write(&path, bytes).unwrap();
        expect(&daemon, "window-post", cause);
        if bytes == flipped {
            // The daemon tries the damaged key again after a swap, and again after some time. Each try finds
            // the same fault.
            let failures = || daemon.metric("proofbay_key_failures_total");
            let before = failures();
            daemon.install("other", "cpu");
            daemon.succeeds(&format!("backend swap other {ADDR}"));
            daemon.wait_until("two more tries", || failures() >= before + 2.0);
            expect(&daemon, "window-post", cause);
        }
    }
    assert!(
        daemon.http("GET /readyz").contains(" 200 ")
            && daemon.metric("proofbay_key_failures_total") >= 2.0
    );
    daemon.assert_proves();
}

#[test]
fn a_preloaded_key_is_ready_only_once_it_has_given_a_proof() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.inject("hold_all", "");
    let config = format!("{STATUS_LISTEN}\nsrs.preload = ['wpost-2k']");
    let daemon = sandbox.serve(Setup { config: &config, env: &[] });
    expect(&daemon, "window-post", Some("is being read and tried"));
    daemon.clear("hold_all");
    expect(&daemon, "window-post", None);
    daemon.succeeds(&format!("status {ADDR}"));

    // Turn off the faulty backend's cache of proofs. It identifies a key by only a few points, so it would
    // not notice the damage.
    daemon.inject("no_memo", "");
    daemon.swap_two_points("wpost-2k");
    call!(daemon, evict_srs(EvictSrsRequest { circuit_id: "wpost-2k".into() })).unwrap();
    expect(&daemon, "window-post", Some("does not verify"));
    assert!(!daemon.is_serving("") && daemon.is_healthy());
}

#[test]
fn a_mapped_key_that_is_cut_shows_without_a_job() {
    let (sandbox, [params, prepared]) = Sandbox::with_prepared_key();
    fs::remove_file(params).unwrap();
    let config = format!(
        "{STATUS_LISTEN}\nsrs.preload = ['wpost-2k']\nsrs.prepared_dir = 'fast'\nbackend.path = 'cpu'\nbackend.options = {{}}"
    );
    let daemon = sandbox.serve(Setup { config: &config, env: &[] });
    expect(&daemon, "window-post", None);
    fs::File::options().write(true).open(prepared).unwrap().set_len(10_000).unwrap();
    expect(&daemon, "window-post", Some("it has 10000 bytes"));
}

#[test]
fn a_daemon_without_keys_is_alive_and_not_ready() {
    let daemon = Sandbox::with_keys("").serve(Setup { config: STATUS_LISTEN, env: &[] });
    assert!(!daemon.is_serving("") && daemon.http("GET /healthz").contains(" 200 "));
    daemon.fails(&format!("status {ADDR}"), "serves no kind");
}

#[test]
fn devices_the_budget_and_the_config_count_too() {
    let daemon =
        Sandbox::with_keys("wpost-2k winning-2k").serve(Setup { config: STATUS_LISTEN, env: &[] });
    let request = HealthCheckRequest { service: "wpost".into() };
    let mut watch =
        RUNTIME.block_on(HealthClient::new(daemon.channel()).watch(request)).unwrap().into_inner();
    let mut next = || RUNTIME.block_on(watch.next()).unwrap().unwrap().status();
    assert_eq!(next(), ServingStatus::Serving);
    daemon.inject("no_kernel", "");
    kill(daemon.worker(), Signal::KILL);
    expect(&daemon, "window-post", Some("device 0 is restarting (the card is sm_61"));
    assert_eq!(next(), ServingStatus::NotServing);
    daemon.clear("no_kernel");
    assert_eq!(next(), ServingStatus::Serving);

    for (config, cause) in [
        ("gpus.reserve = { winning = 0 }", "reserved for other kinds"),
        ("srs.allow_development = false", "no chain would accept"),
        ("memory.total_budget = '4MiB'\nsrs.preload = ['wpost-2k']", "wpost-2k needs"),
        ("daemon.kinds = ['winning']", "daemon.kinds"),
    ] {
        daemon.reload(&format!("{STATUS_LISTEN}\n{config}"));
        expect(&daemon, "window-post", Some(cause));
    }
    daemon.wait_until("the only kind", || daemon.http("GET /readyz").contains(" 200 "));
    assert!(call!(daemon, submit_proof(daemon.normal_request(1))).is_err());
    assert_eq!(daemon.metric(r#"proofbay_posts_refused_total{proof_kind="window_post"}"#), 1.0);
}
