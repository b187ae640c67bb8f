//! A trace that Perfetto opens, in Chrome's JSON format.
//!
//! The file is valid JSON after every event, because each write overwrites the closing bracket and ends with
//! a new bracket.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use proofbay_engine::{Phase, PhaseEvent};
use proofbay_groth16::{OutputKind, check_replaceable};
use serde_json::{Value, json};

use crate::observe::writer_thread::WriterThread;

const END: &str = "\n]\n";

/// Recognises an earlier trace by its first event, which names the process.
const TRACE: OutputKind = OutputKind {
    name: "a trace of proofbay's",
    recognises: |head| {
        let mut events =
            serde_json::Deserializer::from_slice(head.strip_prefix(b"[").unwrap_or_default())
                .into_iter::<Value>();
        events.next().is_some_and(|first| first.is_ok_and(|first| first == first_event()))
    },
};

fn first_event() -> Value {
    json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "proofbay"}})
}

pub(crate) struct Trace(WriterThread<Writer>);

struct Writer {
    file: File,
    /// The offset of [`END`] in the file, where the next event is written.
    length: u64,
    /// For each row of the display: its track's name, and when its last phase ended. Phases of one track that
    /// overlap in time go on separate rows.
    rows: Vec<(String, u64)>,
}

impl Trace {
    /// Fails where [`Self::create`] would, and writes nothing.
    pub(crate) fn check_path(path: &Path) -> anyhow::Result<()> {
        let folder = std::path::absolute(path)?.with_file_name("");
        anyhow::ensure!(folder.exists(), "its folder does not exist");
        proofbay_groth16::check_replaceable(path, TRACE)?;
        crate::files::check_writable_folder(&folder)
    }

    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        check_replaceable(path, TRACE)?;
        set_aside(path)?;
        let file = File::create(path)?;
        let start = format!("[\n{}", first_event());
        file.write_all_at(format!("{start}{END}").as_bytes(), 0)?;
        let writer = Writer { file, length: start.len() as u64, rows: Vec::new() };
        WriterThread::spawn("trace", writer).map(Self)
    }

    /// Queues an event without waiting. If the disk is full or slow, the event is lost, and nothing else is
    /// affected.
    pub(crate) fn record(&self, event: &PhaseEvent) {
        let event = event.clone();
        self.0.try_run(move |writer| writer.record(&event));
    }

    pub(crate) async fn flush(&self) {
        self.0.ask(|_| ()).await;
    }
}

/// Renames an earlier daemon's `NAME.json` to `NAME.N.json`, with the first N that is free.
fn set_aside(path: &Path) -> io::Result<()> {
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        return Ok(());
    }
    let path = path.canonicalize()?;
    let extension = path.extension().map_or(String::new(), |end| format!(".{}", end.display()));
    let mut names = (1..).map(|number| path.with_extension(format!("{number}{extension}")));
    std::fs::rename(&path, names.find(|name| !name.exists()).expect("the numbers never end"))
}

impl Writer {
    fn record(&mut self, event: &PhaseEvent) {
        let PhaseEvent { phase, job, partition, .. } = event;
        let device = event.device.map(proofbay_engine::device_name);
        let start_us = event.start.as_micros() as u64;
        let us = event.duration.as_micros() as u64;
        let track = match (device, phase) {
            (Some(device), Phase::Call) => format!("worker {device}"),
            (Some(device), _) => format!("worker {device} phases"),
            (None, Phase::Witness) => "witnesses".into(),
            (None, Phase::KeyRead) => "keys".into(),
            (None, _) => "requests".into(),
        };
        let free = self.rows.iter().position(|row| row.0 == track && row.1 <= start_us);
        let row = free.unwrap_or(self.rows.len());
        if free.is_none() {
            self.append(json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": row + 2, "args": {"name": track}}));
            self.rows.push((track, 0));
        }
        self.rows[row].1 = start_us + us;
        self.append(json!({
            "ph": "X", "name": phase.to_string(), "pid": 1, "tid": row + 2, "ts": start_us, "dur": us,
            "args": {"job": job.as_deref(), "partition": partition},
        }));
    }

    fn append(&mut self, event: Value) {
        let text = format!(",\n{event}{END}");
        if self.file.write_all_at(text.as_bytes(), self.length).is_ok() {
            self.length += (text.len() - END.len()) as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_earlier_trace_is_moved_out_of_the_way() {
        let folder = tempfile::tempdir().unwrap();
        let [trace, other] = ["trace.json", "other.json"].map(|name| folder.path().join(name));
        Trace::create(&trace).and_then(|_| Trace::create(&trace)).unwrap();
        assert!(folder.path().join("trace.1.json").exists());

        std::fs::write(&other, "[{}]").unwrap();
        let error = Trace::create(&other).err().unwrap();
        assert!(error.to_string().contains("is not a trace"), "{error}");
        assert_eq!(std::fs::read(&other).unwrap(), b"[{}]");
    }
}
