//! The files of `configs/`, each tested with the program that reads it.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use rustix::process::Signal;

use super::harness::*;

pub(super) fn config(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../configs").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(config(name)).unwrap()
}

/// The PromQL of each of the dashboard's panels.
pub(super) fn dashboard_queries() -> Vec<String> {
    let dashboard: serde_json::Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap().into()).collect();
    assert!(queries.len() > panels.len());
    queries
}

#[test]
fn every_config_of_the_daemon_loads() {
    let sandbox = Sandbox::with_keys("");
    let files = config("")
        .read_dir()
        .unwrap()
        .flatten()
        .filter(|file| file.path().extension().is_some_and(|end| end == "toml"));
    let mut configs: Vec<_> = files.map(|file| fs::read_to_string(file.path()).unwrap()).collect();
    // The daemon's config is in the ConfigMap, which is the first document of `kubernetes.yaml`.
    configs.push(
        read("kubernetes.yaml")
            .split_once("proofbay.toml: |")
            .unwrap()
            .1
            .split("\n---")
            .next()
            .unwrap()
            .into(),
    );
    assert_eq!(configs.len(), 4);
    let image = concat!(" proofbay:", env!("CARGO_PKG_VERSION"));
    assert!(read("Dockerfile").contains(image) && read("kubernetes.yaml").contains(image));
    for config in configs {
        fs::write(sandbox.path("config.toml"), &config).unwrap();
        let findings =
            text(&sandbox.run("doctor -c config.toml --backend cpu --params keys --json").stdout);
        // This machine may have less memory than the config is for.
        let mut lines = findings.lines().filter(|line| !line.contains("so that is the budget"));
        assert!(
            findings.contains(r#""subject":"memory""#)
                && !lines.any(|line| line.contains(r#""subject":"config""#)),
            "{config}\n{findings}"
        );
    }
}

#[test]
fn the_unit_is_sound_and_the_daemon_says_when_it_is_ready() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    if let Some(analyze) = find_tool("systemd-analyze") {
        let unit = read("proofbay.service").replace("/opt/proofbay/bin/proofbay", PROOFBAY);
        fs::write(sandbox.path("proofbay.service"), unit).unwrap();
        fs::write(sandbox.path("proofbay.socket"), read("proofbay.socket")).unwrap();
        let arguments = "verify --man=no ./proofbay.service ./proofbay.socket";
        let output = sandbox.command(&analyze, arguments).output().unwrap();
        assert!(
            output.status.success() && !text(&output.stderr).contains("proofbay"),
            "{output:?}"
        );
        // systemd-analyze's threshold is ten times the exposure score that it prints, so this allows 3.9.
        let arguments = "security --offline=true --threshold=39 ./proofbay.service";
        let output = sandbox.command(&analyze, arguments).output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stdout));
    }
    let path = sandbox.path("notify");
    let mut message = [0; 100];
    let manager = UnixDatagram::bind(&path).unwrap();
    let daemon =
        sandbox.serve(Setup { config: "", env: &[("NOTIFY_SOCKET", path.to_str().unwrap())] });
    let mut receive = || manager.recv(&mut message).map(|length| text(&message[..length])).unwrap();
    assert_eq!(receive().trim(), "READY=1");
    daemon.signal(Signal::TERM);
    assert_eq!(receive().trim(), "STOPPING=1");
}

#[test]
fn the_alerts_fire_when_they_should() {
    let Some(promtool) = find_tool("promtool") else { return };
    // Wrap the dashboard's queries in recording rules, so that Prometheus's own parser checks them.
    let rule = |query: String| serde_json::json!({"record": format!("query_{:x}", rand::random::<u64>()), "expr": query.replace("$__rate_interval", "5m")});
    let group =
        |(name, query)| serde_json::json!({"name": format!("{name}"), "rules": [rule(query)]});
    let groups: Vec<_> = (0..).zip(dashboard_queries()).map(group).collect();
    let queries = tempfile::NamedTempFile::new().unwrap();
    fs::write(&queries, serde_json::json!({"groups": groups}).to_string()).unwrap();

    let tests = read("alerts.test.yml");
    for alert in read("alerts.yml").lines().filter_map(|line| line.split_once("- alert: ")) {
        assert!(tests.contains(&format!("alertname=\"{}\"", alert.1)), "{alert:?} has no test");
    }
    for arguments in [
        ["check", "rules", "alerts.yml"],
        ["test", "rules", "alerts.test.yml"],
        ["check", "rules", queries.path().to_str().unwrap()],
    ] {
        let output = std::process::Command::new(&promtool)
            .args(arguments)
            .current_dir(config(""))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
    }
}

struct Balancer(Child);

impl Drop for Balancer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starts HAProxy with the shipped config. It listens on the socket `front` in the first daemon's folder.
fn balance(first: &Daemon, second: &Daemon) -> Option<Balancer> {
    let haproxy = find_tool("haproxy")?;
    let valid = first.command(&haproxy, "-c -f").arg(config("haproxy.cfg")).output().unwrap();
    assert!(valid.status.success(), "{valid:?}");
    let front = first.path("front");
    let local = read("haproxy.cfg")
        .replace("127.0.0.1:9820", &format!("unix@{}", front.display()))
        // The test's daemons have IP addresses, so remove the resolvers; HAProxy then asks no name server.
        .replace("resolvers system\n    parse-resolv-conf", "")
        .replace("resolvers system init-addr none", "")
        .replace("prover-1.example:9820", &first.tcp())
        .replace("prover-2.example:9820", &second.tcp());
    fs::write(first.path("haproxy.cfg"), local).unwrap();
    let log = fs::File::create(first.path("haproxy.log")).unwrap();
    let mut command = first.command(haproxy, "-db -f haproxy.cfg");
    let balancer = Balancer(
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
    );
    first.wait_until("its socket", || front.exists());
    Some(balancer)
}

/// Waits for a line in the log of the HAProxy in `first`'s folder.
fn until_logged(first: &Daemon, line: &str) {
    first
        .wait_until(line, || fs::read_to_string(first.path("haproxy.log")).unwrap().contains(line));
}

#[test]
fn behind_haproxy_a_daemon_without_keys_costs_no_job() {
    let good = Daemon::start("");
    let empty = Sandbox::with_keys("").serve(Setup::default());
    let Some(_balancer) = balance(&good, &empty) else { return };
    good.request("wpost-2k", 1);
    until_logged(&good, "last-resort-2 is DOWN");
    until_logged(&good, "prover-2 is DOWN");
    let send =
        || good.succeeds("submit wpost-2k-1.json --addr unix://front --count 10 -j 4 --out proof");
    send();
    // With no daemon ready, the one that has keys is the last resort.
    good.reload("daemon.kinds = ['wpost', 'snap']");
    until_logged(&good, "prover-1 is DOWN");
    send();
    assert!(good.upstream_accepts("wpost-2k-1.json", "proof"));
    assert_eq!((good.status().total_proofs_completed, empty.status().total_proofs_failed), (20, 0));
    // HAProxy must not forward control calls, because to a daemon every client behind HAProxy would seem to
    // be on HAProxy's own machine.
    good.fails("drain --addr unix://front", "error: ");
    assert_eq!(good.state()["draining"], false);
}

#[test]
fn behind_haproxy_requests_that_wait_for_memory_do_not_hold_up_a_post_on_their_connection() {
    let daemon = Daemon::start("memory.total_budget = '1GiB'");
    let empty = Sandbox::with_keys("").serve(Setup::default());
    let Some(_balancer) = balance(&daemon, &empty) else { return };
    until_logged(&daemon, "prover-2 is DOWN");
    daemon.submit_held();
    let _context = RUNTIME.enter();
    let front = tonic::transport::Endpoint::from_shared(format!(
        "unix://{}",
        daemon.path("front").display()
    ));
    let client = proving_engine_client::ProvingEngineClient::new(front.unwrap().connect_lazy());
    let send = |request| {
        let mut client = client.clone();
        RUNTIME.spawn(async move { client.prove(ProveRequest { submit: Some(request) }).await })
    };
    // The memory budget has room for two of these requests.
    let large = SubmitProofRequest { vanilla_proof: vec![7; 20 << 20], ..daemon.normal_request(1) };
    let _waiting = [(); 7].map(|()| send(large.clone()));
    daemon.wait_until("the calls", || daemon.state()["queues"][2]["held"] == 5);
    let post = RUNTIME.block_on(send(daemon.request("wpost-2k", 2))).unwrap();
    daemon.assert_valid("wpost-2k-2", &post.unwrap().into_inner().result.unwrap());
}

#[test]
#[ignore = "slow: waits for HAProxy's health checks"]
fn behind_haproxy_calls_go_to_the_daemons_that_can_work() {
    let [first, second] = [(); 2].map(|()| Daemon::start(""));
    let Some(_balancer) = balance(&first, &second) else { return };
    let logged = |line: &str| until_logged(&first, line);

    first.request("wpost-2k", 1);
    let send = || {
        first.succeeds("submit wpost-2k-1.json --addr unix://front --count 4 -j 2 --out proof");
        assert!(first.upstream_accepts("wpost-2k-1.json", "proof"));
    };
    let served = |daemon: &Daemon| daemon.status().total_proofs_completed;
    send();
    assert!(served(&first) > 0 && served(&second) > 0);

    // HAProxy stops using a daemon that answers but has no working device, and uses it again once it
    // recovers.
    second.inject("no_kernel", "");
    kill(second.worker(), Signal::KILL);
    logged("prover-2 is DOWN");
    let before = served(&first);
    send();
    assert_eq!(served(&first), before + 4);
    second.clear("no_kernel");
    logged("prover-2 is UP");

    let before = served(&second);
    first.signal(Signal::KILL);
    first.wait_until("its end", || !is_alive(first.process.id()));
    send();
    assert_eq!(served(&second), before + 4);

    // With no healthy daemon left, a PoSt still reaches the daemon that is stopping.
    second.submit_held();
    second.signal(Signal::TERM);
    first.wait_until("the last resort", || {
        fs::read_to_string(first.path("haproxy.log"))
            .unwrap()
            .matches("provers/prover-2 is DOWN")
            .count()
            > 1
    });
    send();
}
