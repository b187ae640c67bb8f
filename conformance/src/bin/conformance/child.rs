//! The process that loads the backend. It gets an [`Order`], and leaves its answer in a file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use proofbay_conformance::cases::{self, Subject};
use proofbay_plugin_api::{Error, ErrorClass};
use proofbay_runtime::Library;
use serde::{Deserialize, Serialize};

use crate::report::{self, Outcome};

/// Followed by the order, and the path for the answer.
pub(crate) const ARGUMENT: &str = "--child";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) library: PathBuf,
    /// What the file must still be, so that a report is of one library.
    pub(crate) sha256: Option<String>,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) device: u32,
    pub(crate) seed: u64,
    /// With none, it only describes the library and opens the device.
    pub(crate) case: Option<String>,
}

pub(crate) type Answer = Result<report::Subject, (Outcome, String)>;

impl Order {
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
    let order: Order = serde_json::from_str(&argument(2)?)?;
    let is_optional = cases::all()
        .iter()
        .any(|case| Some(&case.name) == order.case.as_ref() && case.is_optional());
    let answer: Answer = carry_out(&order).map_err(|error| {
        // Where "unsupported" would be excused, what has been claimed must work.
        let unsupported = match is_optional {
            true => error.is::<cases::Unclaimed>(),
            false => error
                .downcast_ref()
                .is_some_and(|error: &Error| error.class == ErrorClass::UNSUPPORTED),
        };
        (if unsupported { Outcome::Unsupported } else { Outcome::Failed }, format!("{error:#}"))
    });
    Ok(std::fs::write(Path::new(&argument(3)?), serde_json::to_vec(&answer)?)?)
}

fn carry_out(order: &Order) -> Result<report::Subject> {
    let library = Library::load(&order.library)?;
    let sha256 = library.sha256().unwrap_or_default();
    ensure!(
        order.sha256.as_ref().is_none_or(|first| first == sha256),
        "the library's file changed during the run"
    );
    let options = library.complete_options(&order.options)?;
    let (description, devices) = (library.description(), library.devices()?);
    let device = devices.get(order.device as usize);
    let device = device
        .with_context(|| format!("the backend has {} devices, numbered from 0", devices.len()))?;
    let facts = report::Subject {
        library: report::Library {
            name: description.name.to_string(),
            version: description.version.to_string(),
            path: order.library.display().to_string(),
            sha256: sha256.into(),
        },
        device: report::Device {
            ordinal: order.device,
            name: device.name.to_string(),
            uuid: device.uuid.to_string(),
            driver: device.driver.to_string(),
            memory_bytes: device.memory_bytes,
        },
        options: options.iter().cloned().collect(),
    };
    match cases::all().into_iter().find(|case| Some(&case.name) == order.case.as_ref()) {
        Some(case) => {
            (case.check)(&Subject { library, ordinal: order.device, options, seed: order.seed })?
        }
        None => drop(proofbay_runtime::Device::open(&library, order.device, 1, &options)?),
    }
    Ok(facts)
}
