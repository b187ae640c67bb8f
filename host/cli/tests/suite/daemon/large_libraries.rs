//! A backend's library is checked for its format and size before the whole file is read.

use std::fs::File;

use super::harness::*;

const GIB: u64 = 1 << 30;

#[test]
fn a_huge_file_is_refused_without_being_read() {
    let daemon = Daemon::start("memory.total_budget = '256MiB'");
    daemon.install("padded", "faulty");
    for (name, cause) in [("zeros", "not a whole shared library"), ("padded", "at most 512.0 MiB")]
    {
        let path = daemon.path(format!("backends/libproofbay_{name}.so"));
        File::options().create(true).append(true).open(path).unwrap().set_len(GIB).unwrap();
        daemon.fails(&format!("backend swap {ADDR} {name}"), cause);
    }
    assert!(daemon.peak_memory() < GIB / 4);
}
