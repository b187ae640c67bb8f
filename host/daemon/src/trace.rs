//! A trace that Perfetto opens, in Chrome's JSON format.
//!
//! The file is valid JSON after every event: each overwrites the closing bracket and adds a new
//! one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;
use proofbay_engine::{Phase, PhaseEvent};
use serde_json::{Value, json};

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

    /// A write that fails, as on a full disk, loses the event and nothing else.
    pub(crate) fn record(&self, event: &PhaseEvent) {
        let PhaseEvent { phase, job, partition, device, .. } = event;
        let start_us = event.start.as_micros() as u64;
        let us = event.duration.as_micros() as u64;
        let track = match (device, phase) {
            (Some(device), Phase::Call) => format!("worker {device}"),
            (Some(device), _) => format!("worker {device} phases"),
            (None, Phase::Witness) => "witnesses".into(),
            (None, Phase::KeyRead) => "keys".into(),
            (None, _) => "requests".into(),
        };
        let mut writer = self.0.lock();
        let free = writer.rows.iter().position(|row| row.0 == track && row.1 <= start_us);
        let row = free.unwrap_or(writer.rows.len());
        if free.is_none() {
            writer.append(json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": row + 2, "args": {"name": track}}));
            writer.rows.push((track, 0));
        }
        writer.rows[row].1 = start_us + us;
        writer.append(json!({
            "ph": "X", "name": phase.to_string(), "pid": 1, "tid": row + 2, "ts": start_us, "dur": us,
            "args": {"job": job.as_deref(), "partition": partition},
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
