//! Runs a case in a child process, so that a crash or a hang fails only that case.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use proofbay_conformance::cases::SILENT_CASE;

use crate::child::{self, ChildRequest, ChildResponse};
use crate::report::{CaseResult, Outcome, Target};

/// How much of the end of a child's output is shown.
const TAIL_BYTES: u64 = 2000;

pub(crate) fn describe(request: &ChildRequest, timeout: Duration) -> Result<Target> {
    run(request, timeout)?
        .map_err(|(_, message)| anyhow!("the backend cannot be tested: {message}"))
}

pub(crate) fn run_case(request: &ChildRequest, timeout: Duration) -> CaseResult {
    let start = Instant::now();
    let (outcome, message) = match run(request, timeout) {
        Ok(Ok(_)) => (Outcome::Passed, String::new()),
        Ok(Err(failure)) => failure,
        Err(error) => (Outcome::Failed, format!("the case could not be run: {error:#}")),
    };
    let message = message.replace(|c: char| c.is_control() && c != '\n', " ");
    CaseResult { outcome, message, seconds: start.elapsed().as_secs_f64() }
}

fn run(request: &ChildRequest, timeout: Duration) -> Result<ChildResponse> {
    // The child's temporary files go here, so that they are removed even if it crashes.
    let folder = tempfile::tempdir()?;
    let response = folder.path().join("answer");
    let mut output = tempfile::tempfile()?;
    let mut child = Command::new(std::env::current_exe()?)
        .args([child::ARGUMENT, &serde_json::to_string(request)?])
        .arg(&response)
        .env("TMPDIR", folder.path())
        .env("PROOFBAY_CACHE", folder.path().join("cache"))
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
    // The parent checks that the backend printed nothing, since only the parent sees all output, from the
    // loading of the library to the child's exit.
    let must_be_silent = request.case.as_deref() == Some(SILENT_CASE);
    match fs::read(response) {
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
