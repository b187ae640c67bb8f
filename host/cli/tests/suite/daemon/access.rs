//! Who may call, and how much they may send.

use std::fs;

use tonic::Code;

use super::harness::*;

#[test]
fn on_tcp_a_token_is_needed_for_all_but_health() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    for (file, token) in [
        ("token", "\u{feff}0123456789abcdef\r\n"),
        ("wrong", "0123456789abcdeX"),
        ("short", "secret"),
    ] {
        fs::write(sandbox.path(file), token).unwrap();
    }
    sandbox.configure("access.token_file = 'short'");
    sandbox.fails("serve -c config.toml", "16 characters or more");
    let daemon = sandbox.serve(Setup {
        config: &format!("access.token_file = 'token'\n{STATUS_LISTEN}"),
        env: &[],
    });
    daemon.request("wpost-2k", 1);
    let submit = format!("submit wpost-2k-1.json --out proof --addr {}", daemon.tcp());
    daemon.fails(&submit, "needs a bearer token");
    daemon.fails(&format!("{submit} --token-file wrong"), "not the daemon's");
    daemon.fails(&format!("status --addr {}", daemon.tcp()), "needs a bearer token");
    daemon.succeeds(&format!("{submit} --token-file token"));
    assert!(
        daemon.upstream_accepts("wpost-2k-1.json", "proof") && !daemon.log().contains("0123456789")
    );

    daemon.succeeds(&format!("drain --addr {} --token-file token", daemon.tcp()));
    daemon.wait_for_log("127.0.0.1 has called Drain");

    let get = |path: &str, header: &str| {
        daemon.http_with(&format!("GET {path}"), header)[9..12].to_owned()
    };
    for path in ["/", "/page.js", "/status", "/timeline", "/jobs"] {
        // The last header is how a browser sends the token, as the password of basic authentication.
        let headers = ["Bearer wrong", "Bearer 0123456789abcdef", "Basic eDowMTIzNDU2Nzg5YWJjZGVm"];
        let codes = headers.map(|value| get(path, &format!("Authorization: {value}\r\n")));
        assert!(get(path, "") == "401" && codes == ["401", "200", "200"], "{path}");
    }
    assert!(
        ["/healthz", "/readyz", "/readyz/wpost", "/metrics"]
            .iter()
            .all(|path| get(path, "") == "200")
    );

    RUNTIME.block_on(async {
        let channel = tonic::transport::Endpoint::from_shared(format!("http://{}", daemon.tcp()))
            .unwrap()
            .connect_lazy();
        tonic_health::pb::health_client::HealthClient::new(channel)
            .check(tonic_health::pb::HealthCheckRequest::default())
            .await
            .unwrap();
    });
}

#[test]
fn with_tls_only_a_client_with_the_right_certificate_is_served() {
    let Some(openssl) = find_tool("openssl") else { return };
    let sandbox = Sandbox::with_keys("wpost-2k");
    let certify = |name: &str, rest: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} -keyout {name}.key -out {name}.pem {rest}"
        );
        let output = sandbox.command(&openssl, &arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    let leaf = |authority| {
        format!(
            "-CA {authority}.pem -CAkey {authority}.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        )
    };
    for (name, rest) in [
        ("ca", String::new()),
        ("other", String::new()),
        ("server", leaf("ca")),
        ("client", leaf("ca")),
        ("stranger", leaf("other")),
    ] {
        certify(name, &rest);
    }
    for (config, cause) in [
        ("access.client_ca = 'ca.pem'", "needs both"),
        ("access.tls_cert = 'server.pem'\naccess.tls_key = 'client.key'", "together"),
        ("access.tls_cert = 'config.toml'\naccess.tls_key = 'server.key'", "not in PEM form"),
    ] {
        sandbox.configure(config);
        sandbox.fails("serve -c config.toml", cause);
    }

    let config = "access.tls_cert = 'server.pem'\naccess.tls_key = 'server.key'\naccess.client_ca = 'ca.pem'";
    let daemon = sandbox.serve(Setup { config, env: &[] });
    daemon.request("wpost-2k", 1);
    let submit =
        |flags: &str| format!("submit wpost-2k-1.json --out proof --addr {} {flags}", daemon.tcp());
    let with = |name| format!("--tls-cert {name}.pem --tls-key {name}.key");
    for flags in [
        String::new(),
        "--tls-ca ca.pem".into(),
        format!("--tls-ca ca.pem {}", with("stranger")),
        format!("--tls-ca other.pem {}", with("client")),
    ] {
        daemon.fails(&submit(&flags), "error: ");
    }
    assert!(!daemon.log().contains("accepted"));
    daemon.succeeds(&submit(&format!("--tls-ca ca.pem {}", with("client"))));
    assert!(daemon.upstream_accepts("wpost-2k-1.json", "proof"));
}

#[test]
fn plaintext_beyond_loopback_works_with_a_warning() {
    assert!(!Daemon::start("").log().contains("plaintext"));
    let daemon = Daemon::start("daemon.listen = ['0.0.0.0:0', 'unix://run/socket']");
    daemon.succeeds(&format!(
        "status --addr 127.0.0.1:{}",
        daemon.wait_for_log("listening on 0.0.0.0:")
    ));
    daemon.wait_for_log("is plaintext, and takes jobs from anyone");
}

#[test]
#[ignore = "slow: sends two gigabytes"]
fn a_burst_stays_within_the_budget_loses_no_job_and_leaves_room_for_a_post() {
    const BUDGET: u64 = 4 << 30;
    let daemon = Daemon::start(&format!("memory.total_budget = {BUDGET}"));
    daemon.submit_held();
    // A PoSt ignores `vanilla_proof`, so padding that field gives valid requests of 50 MB.
    let large =
        SubmitProofRequest { vanilla_proof: vec![7; 50_000_000], ..daemon.normal_request(1) };
    let calls = Vec::from_iter((0..40).map(|_| daemon.start_call(large.clone())));
    daemon.wait_until("the burst", || {
        let queue = &daemon.state()["queues"][2];
        ["held", "pending", "running"].map(|it| queue[it].as_u64().unwrap()).iter().sum::<u64>()
            == 41
    });
    daemon.assert_valid("wpost-2k-1", &daemon.prove(SubmitProofRequest { priority: 0, ..large }));
    let long_id = CancelProofRequest { job_id: "x".repeat(100_000) };
    assert_eq!(call!(daemon, cancel_proof(long_id)).unwrap_err().code(), Code::OutOfRange);

    daemon.clear("hold");
    calls.into_iter().for_each(|call| assert_eq!(call().unwrap().status(), Status::Completed));
    daemon.wait_until("the memory", || daemon.state()["memory"]["request_bytes"] == 0);
    let peak = daemon.peak_memory();
    assert!(peak < BUDGET / 4, "the daemon has held {peak} bytes");
}
