//! A daemon for one test, and a client for it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Deref;
use std::process::{Child, Command, ExitStatus};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use proofbay_filecoin::Request;
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::health_client::HealthClient;

pub(super) use crate::sandbox::{PROOFBAY, Sandbox, find_tool, library, text};
pub(super) use proofbay_client::proto::cuzk::await_proof_response::Status;
use proofbay_client::proto::cuzk::proving_engine_client::ProvingEngineClient;
pub(super) use proofbay_client::proto::cuzk::*;

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The flag that names a test's daemon.
pub(super) const ADDR: &str = "--addr unix://run/socket";
pub(super) const TAKE_OVER: &str = "serve -c config.toml --take-over";
pub(super) const STATUS_LISTEN: &str = "daemon.status_listen = '127.0.0.1:0'";
pub(super) const STATE_DIR: &str = "daemon.state_dir = 'state'";

/// Far longer than anything here takes. It only keeps a failing test from hanging.
const TIMEOUT: Duration = Duration::from_secs(1800);

/// Calls an RPC of the daemon's, and waits for its answer.
macro_rules! call {
    ($daemon:expr, $method:ident($request:expr)) => {
        RUNTIME.block_on($daemon.client().$method($request)).map(tonic::Response::into_inner)
    };
}
pub(super) use call;

pub(super) struct Daemon {
    sandbox: Sandbox,
    pub(super) process: Child,
}

/// What is added to the config, and to the environment, of a daemon on the faulty backend.
#[derive(Clone, Copy, Default)]
pub(super) struct Setup<'a> {
    /// Lines such as `gpus.devices = [1]`. A line replaces the harness's default for the same config key.
    pub(super) config: &'a str,
    pub(super) env: &'a [(&'a str, &'a str)],
}

impl Sandbox {
    pub(crate) fn configure(&self, lines: &str) {
        let usual = [
            "daemon.listen = ['127.0.0.1:0', 'unix://run/socket']".into(),
            "srs.allow_development = true".into(),
            // A backup starts after a delay, which would make tests depend on timing. So only the tests of
            // backups turn them on.
            "scheduler.winning_backup = false".into(),
            format!("backend.path = {:?}", library("faulty")),
            "backend.options = { script = 'script' }".to_owned(),
        ];
        let key = |line: &str| line.split('=').next().unwrap().trim().to_owned();
        let kept = usual.iter().filter(|usual| lines.lines().all(|line| key(line) != key(usual)));
        fs::write(
            self.path("config.toml"),
            kept.fold(format!("{lines}\n"), |all, line| all + line + "\n"),
        )
        .unwrap();
    }

    pub(super) fn serve(self, setup: Setup<'_>) -> Daemon {
        self.configure(setup.config);
        let mut command = self.command(PROOFBAY, "serve -c config.toml");
        command.envs(setup.env.iter().copied());
        self.serve_with(command)
    }

    /// Starts a daemon with a command of the test's own.
    pub(super) fn serve_with(self, command: Command) -> Daemon {
        let mut daemon = Daemon { process: self.spawn(command), sandbox: self };
        daemon.wait_until_listening();
        daemon
    }

    /// Starts a command with its output in the file `log`. The earlier log is renamed to `log.before`, and a
    /// daemon that is still running goes on writing there.
    pub(super) fn spawn(&self, mut command: Command) -> Child {
        let _ = fs::rename(self.path("log"), self.path("log.before"));
        let log = File::create(self.path("log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
    }

    /// Puts a library into the backend path, under another name.
    pub(super) fn install(&self, name: &str, source: &str) {
        fs::copy(library(source), self.path(format!("backends/libproofbay_{name}.so"))).unwrap();
    }

    /// Damages a key in a way that only a proof shows: two of its points in H change places.
    pub(super) fn swap_two_points(&self, circuit: &str) {
        let path = self.copy_key(circuit);
        let mut bytes = fs::read(&path).unwrap();
        // A proving key begins with its verifying key, and then the length of H.
        let h = path.with_extension("vk").metadata().unwrap().len() as usize + 4;
        bytes[h..h + 2 * 96].rotate_left(96);
        proofbay_groth16::WholeFile::write(&path, &bytes).unwrap();
    }

    /// A sample, which is also written to `CIRCUIT-SEED.json`.
    pub(super) fn request(&self, circuit: &str, seed: u64) -> SubmitProofRequest {
        let file = format!("{circuit}-{seed}.json");
        if !self.path(&file).exists() {
            self.succeeds(&format!("sample {circuit} --seed {seed} --out {file}"));
        }
        self.read_request(&file)
    }

    pub(super) fn read_request(&self, file: &str) -> SubmitProofRequest {
        proofbay_daemon::to_message(
            Request::from_file(&fs::read(self.path(file)).unwrap()).unwrap(),
        )
    }

    /// Turns on a fault of the faulty backend. `times` is how often the fault occurs; with an empty string,
    /// it lasts until it is [cleared](Self::clear).
    pub(super) fn inject(&self, fault: &str, times: &str) {
        fs::write(self.path("script/new"), times).unwrap();
        fs::rename(self.path("script/new"), self.path("script").join(fault)).unwrap();
    }

    pub(super) fn clear(&self, fault: &str) {
        fs::remove_file(self.path("script").join(fault)).unwrap();
    }

    /// The lines of the faulty backend's call log that begin with `start`.
    pub(super) fn calls(&self, start: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.path("script/calls")).unwrap_or_default();
        calls.lines().filter(|line| line.starts_with(start)).map(String::from).collect()
    }
}

impl Daemon {
    /// A daemon with the WindowPoSt key, which gives the cheapest real proofs.
    pub(super) fn start(config: &str) -> Self {
        Sandbox::with_keys("wpost-2k").serve(Setup { config, env: &[] })
    }

    pub(super) fn restart(&mut self) {
        self.process = self.spawn(self.command(PROOFBAY, "serve -c config.toml"));
        self.wait_until_listening();
    }

    /// Starts a successor, waits until it has taken over, and returns the old daemon's process.
    pub(super) fn take_over(&mut self) -> Child {
        let successor = self.spawn(self.command(PROOFBAY, TAKE_OVER));
        let old = std::mem::replace(&mut self.process, successor);
        self.wait_for_log("took over");
        old
    }

    pub(super) fn stop_and_restart(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.exit().success());
        self.restart();
    }

    fn wait_until_listening(&mut self) {
        let socket = self.path("run/socket");
        while std::os::unix::net::UnixStream::connect(&socket).is_err() {
            assert!(self.process.try_wait().unwrap().is_none(), "it did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        self.wait_until("its look at the keys", || {
            !self.state()["kinds"].to_string().contains("key folder")
                || self.log().contains("does not answer")
        });
    }

    pub(super) fn log(&self) -> String {
        text(&fs::read(self.path("log")).unwrap())
    }

    /// Waits until the log has `start`, and returns the rest of the line after its first occurrence.
    #[track_caller]
    pub(super) fn wait_for_log(&self, start: &str) -> String {
        self.wait_until(start, || self.log().contains(start));
        self.log().split_once(start).unwrap().1.lines().next().unwrap_or_default().into()
    }

    pub(super) fn tcp(&self) -> String {
        format!("127.0.0.1:{}", self.wait_for_log("listening on 127.0.0.1:"))
    }

    pub(super) fn socket(&self) -> String {
        format!("unix://{}", self.path("run/socket").display())
    }

    pub(super) fn channel(&self) -> Channel {
        let _context = RUNTIME.enter();
        Endpoint::from_shared(self.socket()).unwrap().timeout(TIMEOUT).connect_lazy()
    }

    pub(super) fn client(&self) -> ProvingEngineClient<Channel> {
        ProvingEngineClient::new(self.channel())
    }

    /// What `/healthz` reports: the daemon is not stopping, and some device can work.
    pub(super) fn is_healthy(&self) -> bool {
        self.state()["healthy"] == true
    }

    /// What gRPC health says of a service.
    pub(super) fn is_serving(&self, service: &str) -> bool {
        let request = tonic_health::pb::HealthCheckRequest { service: service.into() };
        let reply = RUNTIME.block_on(HealthClient::new(self.channel()).check(request)).unwrap();
        reply.get_ref().status() == tonic_health::pb::health_check_response::ServingStatus::Serving
    }

    pub(super) fn state(&self) -> Value {
        let output = self.run("status --json --addr unix://run/socket");
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    /// The whole reply to an HTTP request such as `GET /status`. The config needs [`STATUS_LISTEN`].
    pub(super) fn http(&self, request: &str) -> String {
        self.http_with(request, "")
    }

    /// Like [`Self::http`], with extra `headers`, each of which ends in CRLF.
    pub(super) fn http_with(&self, request: &str, headers: &str) -> String {
        let mut stream =
            std::net::TcpStream::connect(self.wait_for_log("status is at http://")).unwrap();
        let mut reply = String::new();
        write!(stream, "{request} HTTP/1.0\r\n{headers}\r\n")
            .and_then(|()| stream.read_to_string(&mut reply))
            .unwrap();
        reply
    }

    /// The value of a metric. `series` is the metric's name with its labels, as in the Prometheus text.
    #[track_caller]
    pub(super) fn metric(&self, series: &str) -> f64 {
        let text = call!(self, get_metrics(GetMetricsRequest {})).unwrap().prometheus_text;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("there is no {series} in {text}")).parse().unwrap()
    }

    /// The JSON lines of `proofbay jobs` with these arguments.
    pub(super) fn jobs(&self, arguments: &str) -> Vec<Value> {
        let lines = self.succeeds(&format!("jobs {arguments} --json {ADDR}"));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(super) fn status(&self) -> GetStatusResponse {
        call!(self, get_status(GetStatusRequest {})).unwrap()
    }

    /// A WindowPoSt at normal priority, which the fault `hold` blocks in the backend.
    pub(super) fn normal_request(&self, seed: u64) -> SubmitProofRequest {
        SubmitProofRequest { priority: Priority::Normal.into(), ..self.request("wpost-2k", seed) }
    }

    pub(super) fn submit(&self, request: SubmitProofRequest) -> String {
        call!(self, submit_proof(request)).unwrap().job_id
    }

    /// Submits a job, and waits until the fault `hold` blocks it in the backend.
    pub(super) fn submit_held(&self) -> String {
        let before = self.calls("prove").len();
        self.inject("hold", "");
        let job = self.submit(self.normal_request(1));
        self.wait_until("the call", || self.calls("prove").len() > before);
        job
    }

    pub(super) fn result(&self, job: &str) -> AwaitProofResponse {
        call!(self, await_proof(AwaitProofRequest { job_id: job.into(), timeout_ms: 0 })).unwrap()
    }

    pub(super) fn has_ended(&self, job: &str) -> bool {
        let request = AwaitProofRequest { job_id: job.into(), timeout_ms: 1 };
        call!(self, await_proof(request)).unwrap().status() != Status::Timeout
    }

    pub(super) fn prove(&self, request: SubmitProofRequest) -> AwaitProofResponse {
        call!(self, prove(ProveRequest { submit: Some(request) })).unwrap().result.unwrap()
    }

    /// Upstream's verifier must accept the result's proof for the request in `NAME.json`.
    #[track_caller]
    pub(super) fn assert_valid(&self, name: &str, result: &AwaitProofResponse) {
        assert_eq!(result.status(), Status::Completed, "{}", result.error_message);
        fs::write(self.path("proof"), &result.proof).unwrap();
        assert!(self.upstream_accepts(&format!("{name}.json"), "proof"));
    }

    #[track_caller]
    pub(super) fn assert_proves(&self) -> AwaitProofResponse {
        let result = self.prove(self.normal_request(1));
        self.assert_valid("wpost-2k-1", &result);
        result
    }

    #[track_caller]
    pub(super) fn assert_wins(&self) -> AwaitProofResponse {
        let result = self.prove(self.request("winning-2k", 1));
        self.assert_valid("winning-2k-1", &result);
        result
    }

    /// Starts a `Prove` call in the background. Calling the returned closure waits for the answer.
    pub(super) fn start_call(
        &self,
        request: SubmitProofRequest,
    ) -> impl FnOnce() -> tonic::Result<AwaitProofResponse> + use<> {
        let mut client = self.client();
        let call = RUNTIME
            .spawn(async move { client.prove(ProveRequest { submit: Some(request) }).await });
        || Ok(RUNTIME.block_on(call).unwrap()?.into_inner().result.unwrap())
    }

    /// Sends a PoRep, and waits until the daemon holds the call. The request is empty, so the job fails as
    /// soon as a daemon decodes it.
    pub(super) fn start_held_sealing(
        &self,
    ) -> impl FnOnce() -> tonic::Result<AwaitProofResponse> + use<> {
        let call =
            self.start_call(SubmitProofRequest { proof_kind: 1, ..SubmitProofRequest::default() });
        self.wait_until("the held call", || {
            self.jobs("").iter().any(|job| job["kind"] == "porep-c2" && job["state"] == "pending")
        });
        call
    }

    pub(super) fn wait_until_ready(&self) {
        self.wait_until("readiness", || self.state()["ready"] == true);
    }

    #[track_caller]
    pub(super) fn assert_job_fails(&self, request: SubmitProofRequest, words: &[&str]) {
        let result = self.prove(request);
        assert!(result.status() == Status::Failed && result.proof.is_empty(), "{result:?}");
        assert!(
            words.iter().all(|word| result.error_message.contains(word)),
            "{}",
            result.error_message
        );
    }

    #[track_caller]
    pub(super) fn wait_until(&self, what: &str, holds: impl Fn() -> bool) {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < TIMEOUT / 10, "waited in vain for {what}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The most bytes that the daemon has had resident.
    pub(super) fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap() << 10
    }

    pub(super) fn worker(&self) -> u32 {
        self.state()["devices"][0]["worker_pid"].as_u64().unwrap() as u32
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill(self.process.id(), signal);
    }

    /// Rewrites the config, and has the daemon apply it.
    pub(super) fn reload(&self, config: &str) {
        self.configure(config);
        let output = self.run(&format!("reload {ADDR}"));
        assert!(text(&output.stdout).contains("has taken the new config"), "{output:?}");
    }

    pub(super) fn exit(&mut self) -> ExitStatus {
        self.wait_until("its exit", || !is_alive(self.process.id()));
        self.process.wait().unwrap()
    }
}

pub(super) fn kill(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub(super) fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

impl Deref for Daemon {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}
