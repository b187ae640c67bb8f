//! Timing lines, the reply's times, and the trace.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::harness::*;

#[test]
fn timing_and_what_a_backend_prints_are_in_the_file_at_once_and_after_sigkill() {
    let mut daemon = Daemon::start("logging.level = 'error'\nlogging.trace = 'trace.json'");
    daemon.inject("no_memo", "");
    daemon.inject("print", "");
    let job = daemon.assert_proves().job_id;
    let phases = [
        "decode",
        "check",
        "witness",
        "key_upload",
        "matrices",
        "ntt",
        "msm_h",
        "backend",
        "verify",
        "queue_wait",
    ];
    let has_all = |log: String| {
        let has = |phase| {
            log.lines().any(|line| {
                line.starts_with(&format!("CUZK_TIMING: {phase}_ms=")) && line.contains(&job)
            })
        };
        phases.iter().all(has)
            && log.contains("a line through C's stdout")
            && !log.contains("accepted")
    };
    daemon.wait_until("the lines", || has_all(daemon.log()));
    daemon.inject("segfault", "1");
    daemon.assert_proves();
    daemon.wait_until("the half line of the worker that died", || {
        daemon.log().contains("and half a line worker=")
    });
    daemon.signal(Signal::KILL);
    daemon.exit();
    assert!(has_all(daemon.log()));

    let events: Vec<Value> =
        serde_json::from_slice(&fs::read(daemon.path("trace.json")).unwrap()).unwrap();
    let mut names = BTreeMap::new();
    let mut ends = BTreeMap::new();
    let mut tracks = BTreeMap::new();
    for event in events.iter().filter(|event| event["tid"].is_u64()) {
        let row = event["tid"].as_u64();
        let [start, length] = ["ts", "dur"].map(|key| event[key].as_u64());
        match start.zip(length) {
            None => drop(names.insert(row, event["args"]["name"].as_str().unwrap())),
            Some((start, length)) => {
                assert!(ends.insert(row, start + length).unwrap_or(0) <= start, "{event} overlaps");
                tracks.insert(event["name"].as_str().unwrap(), names[&row]);
            }
        }
    }
    assert_eq!(
        ["witness", "backend", "msm_h"].map(|phase| tracks[phase]),
        ["witnesses", "worker 0", "worker 0 phases"]
    );
}

#[test]
fn in_json_every_line_is_an_object() {
    let daemon = Daemon::start("logging.format = 'json'");
    daemon.inject("print", "");
    let result = daemon.assert_proves();
    daemon.wait_for_log("total_ms=");
    let lines: Vec<Value> =
        daemon.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let witness = lines.iter().find(|line| line["phase"] == "witness").unwrap();
    assert!(
        witness["job"] == *result.job_id
            && witness["us"].as_u64().unwrap() / 1000 == result.synthesis_ms
    );
    assert!(witness["message"].as_str().unwrap().starts_with("CUZK_TIMING: witness_ms="));
    assert!(lines.iter().any(|line| line["total_ms"] == result.total_ms));
}

#[test]
fn the_replys_times_are_where_the_time_went() {
    const HELD: u64 = 1000;
    let daemon = Daemon::start("");
    let second = daemon.normal_request(2);
    let start = Instant::now();
    let first = daemon.submit_held();
    let second = daemon.submit(second);
    daemon.wait_until("the second witness", || daemon.log().matches("witness_ms").count() == 2);
    std::thread::sleep(Duration::from_millis(HELD + 100));
    daemon.clear("hold");
    let [first, second] = [first, second].map(|job| daemon.result(&job));
    assert!(first.gpu_compute_ms >= HELD && first.srs_load_ms > 0, "{first:?}");
    assert!(second.queue_wait_ms >= HELD && second.srs_load_ms == 0, "{second:?}");
    // In a job of one partition these four times do not overlap, so their sum is at most the total.
    for result in [first, second] {
        let parts =
            result.queue_wait_ms + result.srs_load_ms + result.synthesis_ms + result.gpu_compute_ms;
        assert!(
            parts <= result.total_ms && u128::from(result.total_ms) <= start.elapsed().as_millis(),
            "{result:?}"
        );
    }
}

#[test]
fn each_line_of_a_job_has_both_ids_and_its_attempt() {
    let request_id = "deadline \"3\"\nERROR";
    for format in ["text", "json"] {
        let daemon = Daemon::start(&format!("logging.format = '{format}'"));
        daemon.inject("lie", "1");
        let job = daemon
            .prove(SubmitProofRequest { request_id: request_id.into(), ..daemon.normal_request(1) })
            .job_id;
        daemon.wait_for_log("total_ms=");
        let log = daemon.log();
        let attempt = |line: &str| match format {
            "json" => {
                let line: Value = serde_json::from_str(line).unwrap();
                assert!(line["request_id"] == request_id && line["job"] == *job, "{line}");
                line["attempt"].to_string()
            }
            _ => {
                assert!(line.contains(&format!("request_id={request_id:?}")), "{line}");
                line.split_once(" attempt=").unwrap().1[..1].into()
            }
        };
        let attempts: Vec<_> =
            log.lines().filter(|line| line.contains(&job)).map(attempt).collect();
        assert!(
            attempts.is_sorted() && attempts[0] == "1" && attempts.last().unwrap() == "2",
            "{log}"
        );
        assert!(
            log.contains(daemon.state()["backend"]["sha256"].as_str().unwrap())
                && log.contains("libproofbay_faulty.so")
        );
    }
}

#[test]
fn a_restart_keeps_the_trace_before() {
    let mut daemon = Daemon::start("logging.trace = 'trace.json'");
    let jobs = [(); 2].map(|()| {
        let job = daemon.assert_proves().job_id;
        daemon.stop_and_restart();
        job
    });
    for (file, job) in ["trace.1.json", "trace.2.json"].into_iter().zip(jobs) {
        assert!(fs::read_to_string(daemon.path(file)).unwrap().contains(&job));
    }
}
