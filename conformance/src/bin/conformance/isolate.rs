//! Running an order in a child process, whose crash or hang is only an outcome.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use proofbay_conformance::cases::SILENT_CASE;

use crate::child::{self, Answer, Order};
use crate::report::{Outcome, Subject, Verdict};

/// As much of a crashed process's output as is shown.
const TAIL_BYTES: u64 = 2000;

pub(crate) fn describe(order: &Order, timeout: Duration) -> Result<Subject> {
    run(order, timeout)?.map_err(|(_, message)| anyhow!("the backend cannot be tested: {message}"))
}

pub(crate) fn judge(order: &Order, timeout: Duration) -> Verdict {
    let start = Instant::now();
    let (outcome, message) = match run(order, timeout) {
        Ok(Ok(_)) => (Outcome::Passed, String::new()),
        Ok(Err(fault)) => fault,
        Err(error) => (Outcome::Failed, format!("the case could not be run: {error:#}")),
    };
    let message = message.replace(|c: char| c.is_control() && c != '\n', " ");
    Verdict { outcome, message, seconds: start.elapsed().as_secs_f64() }
}

fn run(order: &Order, timeout: Duration) -> Result<Answer> {
    // All that the child writes is in here, and so goes even if it crashes.
    let folder = tempfile::tempdir()?;
    let (answer, mut output) = (folder.path().join("answer"), tempfile::tempfile()?);
    let mut child = Command::new(std::env::current_exe()?)
        .args([child::ARGUMENT, &serde_json::to_string(order)?])
        .arg(&answer)
        .env("TMPDIR", folder.path())
        .env("FIL_PROOFS_PARENT_CACHE", folder.path())
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .spawn()?;
    let start = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if start.elapsed() < timeout => std::thread::sleep(Duration::from_millis(5)),
            None => {
                child.kill().and_then(|()| child.wait())?;
                return Ok(Err((Outcome::TimedOut, format!("it had not ended after {timeout:?}"))));
            }
        }
    };
    // Only here is all of it seen, from the library's loading to the process's exit.
    let must_be_silent = order.case.as_deref() == Some(SILENT_CASE);
    match fs::read(answer) {
        Ok(_) if status.success() && must_be_silent && output.metadata()?.len() > 0 => Ok(Err((
            Outcome::Failed,
            format!("the backend printed {:?}; use the logger", tail(&mut output)?),
        ))),
        Ok(bytes) if status.success() => Ok(serde_json::from_slice(&bytes)?),
        _ => Ok(Err((
            Outcome::Crashed,
            format!("its process ended with {status}\n{}", tail(&mut output)?).trim().into(),
        ))),
    }
}

fn tail(file: &mut File) -> Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
