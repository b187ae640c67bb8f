//! `proofbay reload`: whether it accepts a config, and the problems that it finds which would stop a restart.

use std::fs;

use super::harness::*;

#[test]
fn a_refused_reload_is_told_to_the_operator_and_stays_in_the_status() {
    let daemon = Daemon::start("");
    let status = || daemon.succeeds(&format!("status {ADDR}"));
    daemon.configure("memory.margin = 1");
    daemon.fails(&format!("reload {ADDR}"), "keeps its old config: cannot use the config file");
    assert!(status().contains("THE LAST RELOAD WAS REFUSED") && status().contains("memory.margin"));
    assert_eq!(daemon.metric("proofbay_last_reload_succeeded"), 0.0);

    daemon.configure("synthesis.threads = 1");
    assert!(daemon.succeeds(&format!("reload {ADDR}")).contains("change only at a restart"));
    assert!(!status().contains("REFUSED"));
    daemon.wait_for_log("has called Reload");
}

#[test]
fn a_reload_finds_the_files_that_only_a_restart_would_read() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    let key = sandbox.copy_key("wpost-2k");
    sandbox.install("mine", "faulty");
    let config = "backend.path = 'mine'\nsrs.preload = ['wpost-2k']";
    let daemon = sandbox.serve(Setup { config, env: &[] });
    daemon.wait_until_ready();
    daemon.succeeds(&format!("reload {ADDR}"));

    fs::remove_file(key).unwrap();
    fs::write(daemon.path("backends/libproofbay_mine.so"), "broken").unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    daemon.configure(&format!(
        "{config}\naccess.tls_cert = 'gone.pem'\naccess.tls_key = 'gone.key'\nlogging.trace = 'config.toml'\ndaemon.status_listen = '{}'",
        taken.local_addr().unwrap()
    ));
    for cause in
        ["does not exist", "not a whole shared library", "gone.pem", "the trace", "is in use"]
    {
        daemon.fails(&format!("reload {ADDR}"), cause);
    }
    daemon.assert_proves();
}
