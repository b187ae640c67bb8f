//! The child process, which loads the backend. It takes a [`ChildRequest`] as an argument, and
//! writes its [`ChildResponse`] to a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use proofbay_conformance::cases::{self, Subject, Timings};
use proofbay_conformance::inputs;
use proofbay_plugin_api::{Error, ErrorClass};
use proofbay_runtime::{Library, OpenDevice};
use serde::{Deserialize, Serialize};

use crate::report::{self, Outcome};

/// The flag that selects child mode. The request in JSON and the path for the response follow it.
pub(crate) const ARGUMENT: &str = "--child";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ChildRequest {
    pub(crate) library: PathBuf,
    /// The [hashes](report::Target::hashes) that the library and its base must have, so that all cases of
    /// a report run on the same files.
    pub(crate) hashes: Option<Vec<String>>,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) device: u32,
    pub(crate) seed: u64,
    /// The case to run. With `None`, the child only describes the library and opens the device.
    pub(crate) case: Option<String>,
    /// If this is set and `case` is not, the child measures the timings for a report: on the large
    /// circuit if it is true, or else on the usual one.
    pub(crate) time_large: Option<bool>,
    /// The folder of `--save-inputs`, which receives the inputs of each call to the backend.
    pub(crate) inputs: Option<PathBuf>,
}

pub(crate) type ChildResponse = Result<report::Target, (Outcome, String)>;

impl ChildRequest {
    fn find_case(&self) -> Option<cases::Case> {
        let mut cases = cases::all().into_iter().chain(cases::large()).chain(cases::derived());
        cases.find(|case| Some(&case.name) == self.case.as_ref())
    }

    /// The shell command that runs this case alone.
    pub(crate) fn command(&self) -> String {
        let quote = |word: String| match word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"/_-.,:=".contains(&byte))
        {
            true => word,
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
        let program = std::env::args().next().unwrap_or_default();
        let mut words = vec![program, "--backend".into(), self.library.display().to_string()];
        words.extend(
            self.options
                .iter()
                .flat_map(|(name, value)| ["--option".into(), format!("{name}={value}")]),
        );
        let group = self.case.as_ref().and_then(|name| name.split("::").next());
        words.extend(
            group
                .filter(|group| ["derived", "large"].contains(group))
                .map(|flag| format!("--{flag}")),
        );
        words.extend([
            format!("--device={}", self.device),
            format!("--seed={}", self.seed),
            "--exact".into(),
        ]);
        words.into_iter().chain(self.case.clone()).map(quote).collect::<Vec<_>>().join(" ")
    }
}

pub(crate) fn run() -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let argument =
        |index| std::env::args().nth(index).context("only the suite itself passes --child");
    let request: ChildRequest = serde_json::from_str(&argument(2)?)?;
    let is_optional = request.find_case().is_some_and(|case| case.is_optional());
    let response: ChildResponse = execute(&request).map_err(|error| {
        // An optional case is skipped only if the backend does not claim its capability. An
        // `UNSUPPORTED` error from a claimed capability is a failure.
        let unsupported = match is_optional {
            true => error.is::<cases::Unclaimed>(),
            false => error
                .downcast_ref()
                .is_some_and(|error: &Error| error.class == ErrorClass::UNSUPPORTED),
        };
        (if unsupported { Outcome::Unsupported } else { Outcome::Failed }, format!("{error:#}"))
    });
    Ok(std::fs::write(Path::new(&argument(3)?), serde_json::to_vec(&response)?)?)
}

fn execute(request: &ChildRequest) -> Result<report::Target> {
    let library = Library::load(&request.library)?;
    let options = library.complete_options(&request.options)?;
    let description = library.description();
    let devices = library.devices()?;
    let device = devices.get(request.device as usize);
    let device = device
        .with_context(|| format!("the backend has {} devices, numbered from 0", devices.len()))?;
    let mut target = report::Target {
        library: report::Library {
            name: description.name.to_string(),
            version: description.version.to_string(),
            path: request.library.display().to_string(),
            sha256: library.sha256().unwrap_or_default().into(),
        },
        base: library.base().cloned(),
        device: report::TestedDevice {
            ordinal: request.device,
            name: device.name.to_string(),
            uuid: device.uuid.to_string(),
            driver: device.driver.to_string(),
            memory_bytes: device.memory_bytes,
        },
        options: options.iter().cloned().collect(),
        timings: None,
    };
    ensure!(
        request.hashes.as_ref().is_none_or(|first| *first == target.hashes()),
        "the file of the library, or of its base, changed during the run"
    );
    request.inputs.clone().into_iter().for_each(inputs::save_into);
    let subject = Subject { library, ordinal: request.device, options, seed: request.seed };
    match (request.find_case(), request.time_large) {
        (Some(case), _) => (case.check)(&subject)?,
        (None, Some(is_large)) => target.timings = Some(Timings::measure(subject, is_large)?),
        (None, None) => {
            drop(OpenDevice::open(&subject.library, request.device, 1, &subject.options)?)
        }
    }
    Ok(target)
}
