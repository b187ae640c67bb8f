use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::queue::{LineQueue, MAX_BYTES};

/// This timeout only keeps a failing test from hanging.
const TIMEOUT: Duration = Duration::from_secs(600);

fn gap(lines: u64) -> String {
    format!("gap {lines}")
}

#[test]
fn an_output_that_nobody_reads_blocks_no_caller_and_each_line_is_written_or_counted() {
    const LINE_BYTES: usize = 1000;
    const LINES: usize = 2 * MAX_BYTES / LINE_BYTES;
    let pipe = io::pipe().unwrap();
    let socket = UnixStream::pair().unwrap();
    let non_blocking = UnixStream::pair().unwrap();
    non_blocking.1.set_nonblocking(true).unwrap();
    let outputs: [(OwnedFd, OwnedFd); 3] = [
        (pipe.0.into(), pipe.1.into()),
        (socket.0.into(), socket.1.into()),
        (non_blocking.0.into(), non_blocking.1.into()),
    ];
    for (reader, output) in outputs {
        let queue = LineQueue::start(File::from(output), gap).unwrap();
        (0..LINES).for_each(|number| queue.push(format!("{number:LINE_BYTES$}\n").as_bytes()));

        let mut lines = BufReader::new(File::from(reader)).lines().map(Result::unwrap);
        let mut next = 0;
        let mut reported = 0;
        while next < LINES {
            let line = lines.next().unwrap();
            if let Some(count) = line.strip_prefix("gap ") {
                let count: usize = count.parse().unwrap();
                reported += count;
                next += count;
            } else {
                assert_eq!(line.trim(), next.to_string());
                next += 1;
            }
        }
        assert!((1..=LINES / 2 + 10).contains(&reported), "{reported}");
        assert_eq!(queue.dropped(), reported as u64);
        queue.push(b"again\n");
        assert_eq!(lines.next().unwrap(), "again");
    }
}

/// A file on a simulated disk. The counter holds the disk's free bytes.
struct SmallDisk(File, Arc<AtomicUsize>);

impl Write for SmallDisk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.1.load(Ordering::SeqCst));
        self.1.fetch_sub(count, Ordering::SeqCst);
        match count {
            0 => Err(io::ErrorKind::StorageFull.into()),
            _ => self.0.write(&bytes[..count]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl AsFd for SmallDisk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[test]
fn lines_that_a_full_disk_refuses_are_counted_and_reported_on_a_line_of_their_own() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let free = Arc::new(AtomicUsize::new(6));
    let queue = LineQueue::start(SmallDisk(file.reopen().unwrap(), free.clone()), gap).unwrap();
    ["one\n", "two\n", "three\n"].iter().for_each(|line| queue.push(line.as_bytes()));
    queue.flush(TIMEOUT);
    assert_eq!(queue.dropped(), 2);
    free.store(100, Ordering::SeqCst);
    queue.push(b"four\n");
    queue.flush(TIMEOUT);
    assert_eq!(std::fs::read_to_string(file).unwrap(), "one\ntw\ngap 2\nfour\n");
}

#[test]
fn in_a_json_log_the_notice_of_a_gap_is_an_object() {
    let notice: serde_json::Value = serde_json::from_str(&super::gap_as_json(3)).unwrap();
    assert!(notice["level"] == "WARN" && notice["dropped_lines"] == 3, "{notice}");
}
