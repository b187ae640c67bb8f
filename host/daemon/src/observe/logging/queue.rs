//! Lines on their way to an output that may stall or fail.
//!
//! One thread writes the lines. While the output keeps up, a caller waits until its line is written, so that
//! killing the process loses no line about finished work. When the output falls behind, the caller continues
//! at once, and the line waits in this queue. When the queue is full, lines are dropped and counted.
//!
//! `O_NONBLOCK` is no alternative: regular files ignore the flag, and it would affect every process that
//! shares the output.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags};

/// The most bytes that can wait in the queue, which is some tens of thousands of lines.
pub(super) const MAX_BYTES: usize = 4 << 20;
/// The output is keeping up if it has taken every line so far, and the last write took no longer than this.
const QUICK_WRITE: Duration = Duration::from_millis(2);
/// The longest that a caller waits for its line. Only the callers at the start of a stall wait this long.
const MAX_WAIT: Duration = Duration::from_millis(50);
/// The stack is small so that the thread can start even under a tight memory limit, which the log must be
/// able to report.
const STACK_BYTES: usize = 128 << 10;

pub(super) struct LineQueue {
    state: Mutex<State>,
    has_entries: Condvar,
    has_advanced: Condvar,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    /// The size of the lines in `entries`.
    bytes: usize,
    /// How many entries were ever added.
    added: u64,
    /// How many of the added entries the thread has finished with.
    finished: u64,
    is_behind: bool,
    dropped: u64,
}

enum Entry {
    Line(Vec<u8>),
    /// This many lines were dropped here, because the queue was full.
    Gap(u64),
}

impl LineQueue {
    /// Starts the writer thread. `describe_gap` formats the notice that replaces a given number of dropped
    /// lines.
    pub(super) fn start(
        output: impl Write + AsFd + Send + 'static,
        describe_gap: fn(u64) -> String,
    ) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self {
            state: Mutex::default(),
            has_entries: Condvar::new(),
            has_advanced: Condvar::new(),
        });
        let writer = Writer { output, describe_gap, unreported: 0, is_mid_line: false };
        let shared = queue.clone();
        std::thread::Builder::new()
            .name("log".into())
            .stack_size(STACK_BYTES)
            .spawn(move || shared.run(writer))?;
        Ok(queue)
    }

    /// Adds a line, which ends in a newline.
    pub(super) fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        // Once lines are being dropped, keep dropping until the queue is half empty. Otherwise a slow output
        // would receive mostly notices of gaps.
        let is_in_gap = matches!(state.entries.back(), Some(Entry::Gap(_)));
        let room = if is_in_gap { MAX_BYTES / 2 } else { MAX_BYTES };
        let entry = if state.bytes + line.len() <= room {
            state.bytes += line.len();
            Entry::Line(line.into())
        } else {
            state.dropped += 1;
            if let Some(Entry::Gap(lines)) = state.entries.back_mut() {
                return *lines += 1;
            }
            Entry::Gap(1)
        };
        state.entries.push_back(entry);
        state.added += 1;
        self.has_entries.notify_one();

        let own = state.added;
        let is_pending = |state: &mut State| !state.is_behind && state.finished < own;
        if self.has_advanced.wait_while_for(&mut state, is_pending, MAX_WAIT).timed_out() {
            state.is_behind |= state.finished < own;
        }
    }

    /// Waits until every line so far is written or dropped, but no longer than `limit`.
    pub(super) fn flush(&self, limit: Duration) {
        let mut state = self.state.lock();
        let last = state.added;
        self.has_advanced.wait_while_for(&mut state, |state| state.finished < last, limit);
    }

    /// How many lines found no room here, or were refused by the output.
    pub(super) fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    fn run(&self, mut writer: Writer<impl Write + AsFd>) {
        block_output_signals();
        let mut state = self.state.lock();
        loop {
            let Some(entry) = state.entries.pop_front() else {
                self.has_entries.wait(&mut state);
                continue;
            };
            if let Entry::Line(line) = &entry {
                state.bytes -= line.len();
            }
            let (refused, time) = MutexGuard::unlocked(&mut state, || {
                let start = Instant::now();
                (writer.write(entry), start.elapsed())
            });
            state.dropped += refused;
            state.finished += 1;
            state.is_behind = time > QUICK_WRITE || state.is_behind && !state.entries.is_empty();
            self.has_advanced.notify_all();
        }
    }
}

struct Writer<W> {
    output: W,
    describe_gap: fn(u64) -> String,
    /// How many dropped lines have not yet been reported in a notice.
    unreported: u64,
    /// Whether a failed write has left half a line.
    is_mid_line: bool,
}

impl<W: Write + AsFd> Writer<W> {
    /// Returns how many lines the output has refused.
    fn write(&mut self, entry: Entry) -> u64 {
        match entry {
            Entry::Gap(lines) => {
                self.unreported += lines;
                // After an error, the next line tries again.
                let _ = self.report_gap();
                0
            }
            Entry::Line(line) => {
                let written = self.report_gap().and_then(|()| self.write_all(&line));
                let refused = u64::from(written.is_err());
                self.unreported += refused;
                refused
            }
        }
    }

    fn report_gap(&mut self) -> io::Result<()> {
        if self.unreported > 0 {
            let start = if self.is_mid_line { "\n" } else { "" };
            let notice = (self.describe_gap)(self.unreported);
            self.write_all(format!("{start}{notice}\n").as_bytes())?;
            self.unreported = 0;
        }
        Ok(())
    }

    fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.output.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    self.is_mid_line = bytes[count - 1] != b'\n';
                    bytes = &bytes[count..];
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // Another process has made the output non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let mut writable = [PollFd::new(&self.output, PollFlags::OUT)];
                    rustix::io::retry_on_intr(|| rustix::event::poll(&mut writable, None))?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Blocks two signals that this thread's writes can cause. SIGTTOU would stop a background process that
/// writes to its terminal. SIGXFSZ would kill a process that writes past its limit on file size.
fn block_output_signals() {
    // SAFETY: `sigemptyset` initialises the set before it is read, and only this thread's mask changes.
    unsafe {
        let mut signals = std::mem::MaybeUninit::uninit();
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGTTOU);
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut());
    }
}
