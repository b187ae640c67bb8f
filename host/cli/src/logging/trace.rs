//! A trace that Perfetto opens, in Chrome's JSON format.
//!
//! The file is whole after every event: each is written over the closing bracket, with a new one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Timing;

const END: &str = "\n]\n";

pub(crate) struct Trace(Mutex<Writer>);

struct Writer {
    file: File,
    /// Where [`END`] is.
    length: u64,
    /// Each row's track, and when its last phase ended. Phases that overlap get rows of their own.
    rows: Vec<(String, u64)>,
}

impl Trace {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let file = File::create(path)?;
        let start =
            json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "proofbay"}});
        let start = format!("[\n{start}");
        file.write_all_at(format!("{start}{END}").as_bytes(), 0)?;
        Ok(Self(Mutex::new(Writer { file, length: start.len() as u64, rows: Vec::new() })))
    }

    /// A full disk costs events, and no proof.
    pub(crate) fn record(&self, timing: &Timing) {
        let Timing { phase, start_us, us, job, partition, device, .. } = timing;
        let track = match (device, phase.as_str()) {
            (_, "") => return,
            (Some(device), "backend") => format!("worker {device}"),
            (Some(device), _) => format!("worker {device} phases"),
            (None, "witness") => "witnesses".into(),
            (None, "key_read") => "keys".into(),
            (None, _) => "requests".into(),
        };
        let mut writer = self.0.lock();
        let free = writer.rows.iter().position(|row| row.0 == track && row.1 <= *start_us);
        let row = free.unwrap_or(writer.rows.len());
        if free.is_none() {
            writer.append(json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": row + 2, "args": {"name": track}}));
            writer.rows.push((track, 0));
        }
        writer.rows[row].1 = start_us + us;
        writer.append(json!({
            "ph": "X", "name": phase, "pid": 1, "tid": row + 2, "ts": start_us, "dur": us,
            "args": {"job": job, "partition": partition},
        }));
    }
}

impl Writer {
    fn append(&mut self, event: Value) {
        let text = format!(",\n{event}{END}");
        if self.file.write_all_at(text.as_bytes(), self.length).is_ok() {
            self.length += (text.len() - END.len()) as u64;
        }
    }
}
