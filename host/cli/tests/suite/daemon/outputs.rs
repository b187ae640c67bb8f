//! The output files of the commands that call a daemon.

use std::fs;

use super::harness::{ADDR, Daemon};

#[test]
fn submit_and_jobs_save_replace_only_their_own_kind_of_file() {
    let daemon = Daemon::start("daemon.state_dir = 'state'");
    daemon.succeeds("sample wpost-2k --out request.json");
    fs::write(daemon.path("notes"), "notes").unwrap();
    for _ in 0..2 {
        daemon.succeeds(&format!("submit request.json --out proof {ADDR}"));
    }
    daemon.fails(&format!("submit request.json --out notes {ADDR}"), "is not a proof");
    daemon.fails(&format!("jobs save 1 --out notes {ADDR}"), "is not a request file");
    assert_eq!(fs::read(daemon.path("notes")).unwrap(), b"notes");
}
