//! The HTTP routes, and the page in a real browser.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use super::harness::*;

const STATUS_LISTEN: &str = "daemon.status_listen = '127.0.0.1:0'";

pub(super) fn http_request(address: &str, request: &str) -> String {
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    let mut reply = String::new();
    write!(stream, "{request} HTTP/1.0\r\n\r\n")
        .and_then(|()| stream.read_to_string(&mut reply))
        .unwrap();
    reply
}

#[test]
fn the_routes_answer_and_change_nothing() {
    let daemon = Daemon::start(STATUS_LISTEN);
    let address = daemon.wait_for_log("status is at http://");
    daemon.assert_proves();
    assert!(
        http_request(&address, "GET /status").contains(r#""circuit":"wpost-2k","place":"device""#)
    );
    assert!(
        http_request(&address, "GET /healthz").contains(" 200 ")
            && http_request(&address, "POST /status").contains(" 405 ")
    );
    let metrics = http_request(&address, "GET /metrics");
    assert!(
        metrics.contains("\ncuzk_proofs_completed_total 1\n")
            && metrics.contains(r#"{device="host",phase="witness",le="#)
    );

    // Every series that an alert reads exists.
    let rules = fs::read_to_string(super::deployment::config("alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("cuzk_") || word.starts_with("proofbay_")) {
        assert!(metrics.contains(&format!("\n{name}")), "there is no {name}");
    }
    if let Some(promtool) = find_tool("promtool") {
        // Status 3 is for style, which cuzk's names do not follow. A parser's complaint gives 1.
        fs::write(daemon.path("metrics"), metrics.split_once("\r\n\r\n").unwrap().1).unwrap();
        let mut check = daemon.command(promtool, "check metrics");
        let output = check.stdin(fs::File::open(daemon.path("metrics")).unwrap()).output().unwrap();
        assert!(
            matches!(output.status.code(), Some(0 | 3))
                && !text(&output.stderr).contains("proofbay_"),
            "{output:?}"
        );
    }

    daemon.inject("no_kernel", "");
    kill(daemon.worker(), rustix::process::Signal::KILL);
    daemon.wait_until("ill health", || http_request(&address, "GET /healthz").contains(" 503 "));
}

#[test]
fn the_page_shows_jobs_by_phase_and_markup_stays_text() {
    let Some(chromium) = find_tool("chromium") else { return };
    let daemon = Sandbox::with_keys("wpost-2k")
        .serve(Setup { config: STATUS_LISTEN, env: &[("FAULTY_DEVICES", "2")] });
    let markup = r#"<img src=x onerror="document.title='run'">"#;
    daemon.inject("no_memo", "");
    let jobs = [markup, "deadline 12"].map(|id| {
        daemon.submit(SubmitProofRequest { request_id: id.into(), ..daemon.normal_request(1) })
    });
    jobs.iter().for_each(|job| drop(daemon.result(job)));
    daemon.assert_job_fails(
        SubmitProofRequest { vanilla_proofs: Vec::new(), ..daemon.normal_request(1) },
        &[],
    );
    let held = daemon.submit_held();

    let screenshot = concat!(env!("CARGO_TARGET_TMPDIR"), "/status-page.png");
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --no-proxy-server --user-data-dir=profile --window-size=1280,720 \
        --virtual-time-budget=1500 --dump-dom";
    let mut browser = daemon.command(chromium, flags);
    browser
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--screenshot={screenshot}"));
    let output = browser
        .arg(format!("http://{}/", daemon.wait_for_log("status is at http://")))
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let page = text(&output.stdout);
    for shown in [
        ">healthy<",
        "0 Pretended",
        ">wpost-2k<",
        &held,
        ">running<",
        ">failed<",
        "title=\"msm_h: ",
        ">&lt;img src=x onerror",
    ] {
        assert!(page.contains(shown), "{shown} is not in {page}");
    }
    assert!(
        page.contains("<title>proofbay</title>") && !page.contains("><img") && !page.contains("//"),
        "{page}"
    );
}
