//! The HTTP routes, and the page in a real browser.

use std::fs;
use std::process::Stdio;

use super::harness::*;

#[test]
fn the_routes_answer_and_change_nothing() {
    let daemon = Daemon::start(STATUS_LISTEN);
    daemon.assert_proves();
    assert!(daemon.http("GET /status").contains(r#""circuit":"wpost-2k","place":"device""#));
    assert!(
        daemon.http("GET /healthz").contains(" 200 ")
            && daemon.http("POST /status").contains(" 405 ")
    );
    let metrics = daemon.http("GET /metrics");
    assert!(
        metrics.contains("\ncuzk_proofs_completed_total 1\n")
            && metrics.contains(r#"{device="host",phase="witness",le="#)
    );

    // Every series that an alert or a dashboard panel reads must exist, and every metric must be in the
    // manual.
    let rules = fs::read_to_string(super::deployment::config("alerts.yml")).unwrap();
    let queries = super::deployment::dashboard_queries();
    let exists =
        |name: &str| [' ', '{'].iter().any(|end| metrics.contains(&format!("\n{name}{end}")));
    for query in queries.iter().chain([&rules]) {
        let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names: Vec<_> = words
            .filter(|word| word.starts_with("cuzk_") || word.starts_with("proofbay_"))
            .collect();
        assert!(
            !names.is_empty() && names.iter().all(|name| exists(name)),
            "{names:?} in {metrics}"
        );
    }
    let manual = include_str!("../../../../../docs/reference/monitoring.md");
    for line in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        assert!(manual.contains(&format!("`{}`", line.split(' ').next().unwrap())), "{line}");
    }
    if let Some(promtool) = find_tool("promtool") {
        // promtool exits with 3 for faults of style, which cuzk's metric names have. A parse error gives 1.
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
    daemon.wait_until("ill health", || daemon.http("GET /healthz").contains(" 503 "));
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
        ">unserved<",
        "has 0 sectors; wpost-2k takes at least 1 and at most 2</td>",
        ">&lt;img src=x onerror",
    ] {
        assert!(page.contains(shown), "{shown} is not in {page}");
    }
    assert!(
        page.contains("<title>proofbay</title>") && !page.contains("><img") && !page.contains("//"),
        "{page}"
    );
}
