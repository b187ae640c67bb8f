//! A backend as the engine runs it: its library, the devices to use, and how an executor is started.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use proofbay_keys::{KeyForms, ProvingKey};
use proofbay_plugin_api::Capabilities;
use proofbay_runtime::executor::{Executor, Fault, InProcess, MAX_BATCH, Worker};
use proofbay_runtime::{BackendInfo, BaseInfo, DeviceInfo, Library, LibraryFile};

use super::known_answer::KnownAnswer;
use super::placement::Placement;
use crate::EngineSettings;
use crate::Failure;
use crate::scheduler::BackendLimits;
use crate::threads::threads_or_all;

/// The watchdog's default timeouts: for a device with memory of its own, and for the CPU.
const GPU_WATCHDOG: Duration = Duration::from_secs(60);
const CPU_WATCHDOG: Duration = Duration::from_secs(3600);

/// A check that is given a device's model and the option values for that device. If the check returns an
/// error, the backend is refused.
type Approval = Box<dyn Fn(&str, &BTreeMap<String, String>) -> Result<(), String> + Send + Sync>;

/// Which backend to run, and where.
///
/// By default each device gets a worker process, so the program must call
/// [`run_worker`](proofbay_runtime::run_worker). A worker must pass a known-answer test before it gets
/// work. Options that are not given here come from the device's tuning file.
#[derive(Default)]
#[non_exhaustive]
pub struct BackendChoice {
    /// The library that the workers load. With `None`, they use the built-in backend.
    pub library: Option<LibraryFile>,
    /// A library to call in this process instead. Then there are no workers, no watchdog, no
    /// known-answer test and no tuning file, and a backend that crashes ends the program.
    pub in_process: Option<Library>,
    /// The backend's options. With `None`, a backend keeps the options of the one that it replaces, if the
    /// two have the same name or run the same base.
    pub options: Option<Vec<(String, String)>>,
    /// The devices to use, each as an ordinal or a UUID. If this is empty, all devices are used.
    pub devices: Vec<String>,
    /// Reservations, each a [`Kind`](crate::Kind)'s name and a device. A device that is listed here
    /// accepts only the kinds that it is paired with.
    pub reserved: Vec<(&'static str, String)>,
    /// The backend's threads for each device, or 0 for one per CPU.
    pub threads: usize,
    /// How long a worker's call may run without finishing a phase. With `None`, the timeout depends on
    /// whether the device is a card or the CPU.
    pub watchdog: Option<Duration>,
    /// After a swap, the new backend is a [`Canary`](crate::Canary) for this many partitions.
    pub canary: usize,
    /// Whether the canary may be slower than the previous backend, and still pass.
    pub may_be_slower: bool,
    /// Whether this swap is a rollback from a backend that has failed. A rollback goes ahead even if a
    /// loaded key has no file in a form that this backend accepts. The jobs that need such a key then
    /// fail.
    pub is_rollback: bool,
    /// Called for each device before the device is opened. An error refuses the backend.
    #[doc(hidden)]
    pub approval: Option<Approval>,
}

/// A description of the backend that is currently serving.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendStatus {
    /// The name that the backend reports.
    pub name: String,
    /// The version that the backend reports.
    pub version: String,
    /// The path and SHA-256 of the library that the workers loaded. It is `None` if the backend is built
    /// in or runs in this process.
    pub file: Option<(PathBuf, String)>,
    /// The backend of which it replaces one kernel, if it has one.
    pub base: Option<BaseInfo>,
    /// The options that the backend was given.
    pub options: Vec<(String, String)>,
    /// The key forms that the backend accepts.
    pub key_forms: KeyForms,
}

pub(crate) struct InstalledBackend {
    choice: BackendChoice,
    info: BackendInfo,
    devices: Vec<DeviceInfo>,
    host: Host,
}

/// Where a backend's code runs.
enum Host {
    InProcess(Box<Library>),
    Workers(Arc<KnownAnswer>),
}

impl InstalledBackend {
    /// Asks the library to describe itself and its devices.
    pub(crate) async fn new(
        mut choice: BackendChoice,
        previous: Option<&Self>,
    ) -> Result<Self, Failure> {
        let (info, host) = match choice.in_process.take() {
            Some(library) => (BackendInfo::of(&library), Host::InProcess(library.into())),
            None => {
                // Every worker gets this copy of the base, even if the installed file is replaced later.
                let file = choice.library.take().map(LibraryFile::with_installed_base).transpose();
                choice.library = file.map_err(|error| Failure::Backend(error.to_string()))?;
                let timeout = choice.watchdog.unwrap_or(GPU_WATCHDOG);
                let info = BackendInfo::probe(choice.library.as_ref(), timeout).await;
                let info = info.map_err(|fault| Failure::Backend(fault.to_string()))?;
                (info, Host::Workers(known_answer(previous).await?))
            }
        };
        choice.options = choice.options.or_else(|| previous?.options_for_successor(&info));
        let devices = info.devices.clone().map_err(Failure::Backend)?;
        let backend = Self { choice, info, devices, host };
        if let Some(approve) = &backend.choice.approval {
            for placement in backend.placements()? {
                let device = backend.device(placement.ordinal);
                let options = backend.info.options_on(device, backend.options());
                approve(&device.name, &options).map_err(Failure::Backend)?;
            }
        }
        Ok(backend)
    }

    /// The options that `successor` keeps if it is given none. A backend of the same name keeps them all,
    /// and one that runs the same base keeps those that it has too.
    fn options_for_successor(&self, successor: &BackendInfo) -> Option<Vec<(String, String)>> {
        fn prover(info: &BackendInfo) -> &str {
            info.base.as_ref().map_or(&info.name, |base| &base.name)
        }
        let mut options = self.choice.options.clone()?;
        if self.info.name == successor.name {
            return Some(options);
        }
        options.retain(|(name, _)| successor.options.iter().any(|option| option.name == *name));
        (prover(&self.info) == prover(successor)).then_some(options)
    }

    pub(crate) fn limits(&self) -> BackendLimits {
        BackendLimits {
            overlaps: self.info.can(Capabilities::OVERLAP),
            cancels: self.info.can(Capabilities::CANCEL),
            takes_growing_witnesses: self.info.takes_growing_witnesses(),
            max_batch: (self.info.max_batch as usize).min(MAX_BATCH),
        }
    }

    /// Whether the host must read a key's queries, and cannot leave that to the backend. With workers the
    /// host always reads them, so that a swap need not read a `.params` again.
    pub(crate) fn needs_queries(&self) -> bool {
        self.has_workers() || !self.info.can(Capabilities::READS_KEY_FILE)
    }

    pub(crate) fn has_workers(&self) -> bool {
        matches!(self.host, Host::Workers(_))
    }

    pub(crate) fn key_forms(&self) -> KeyForms {
        self.info.key_forms()
    }

    pub(crate) fn limits_locking(&self) -> bool {
        self.info.limits_locking()
    }

    /// Whether this backend can use a key that was read for another backend.
    pub(crate) fn takes(&self, key: &ProvingKey, settings: &EngineSettings) -> bool {
        let may_map = self.has_workers() || settings.maps_in_process;
        self.key_forms().contains(key.form()) && (may_map || !key.is_mapped())
    }

    /// The backend's name in events: its library's SHA-256, or else its own name.
    pub(super) fn label(&self) -> Arc<str> {
        self.info.sha256.as_deref().unwrap_or(&self.info.name).into()
    }

    pub(super) fn may_be_slower(&self) -> bool {
        self.choice.may_be_slower
    }

    pub(crate) fn canary_partitions(&self) -> usize {
        self.choice.canary
    }

    /// The known-answer test that this backend's workers must pass. `None` if it runs in this process.
    pub(super) fn known_answer(&self) -> Option<&Arc<KnownAnswer>> {
        match &self.host {
            Host::InProcess(_) => None,
            Host::Workers(known_answer) => Some(known_answer),
        }
    }

    pub(crate) fn device(&self, ordinal: u32) -> &DeviceInfo {
        &self.devices[ordinal as usize]
    }

    pub(crate) fn status(&self) -> BackendStatus {
        let file = self.choice.library.as_ref();
        BackendStatus {
            name: self.info.name.clone(),
            version: self.info.version.clone(),
            file: file.map(|file| (file.path().into(), file.sha256().into())),
            base: self.info.base.clone(),
            options: self.options().into(),
            key_forms: self.key_forms(),
        }
    }

    pub(super) fn placements(&self) -> Result<Vec<Placement>, Failure> {
        let devices = self.devices.iter().map(|device| (&*device.name, &*device.uuid));
        self.choice.placements(&self.info.name, &Vec::from_iter(devices))
    }

    /// Starts an executor and opens the device. A worker must also pass the known-answer test.
    pub(super) async fn start_executor(&self, ordinal: u32) -> Result<Arc<dyn Executor>, Fault> {
        let threads = threads_or_all(self.choice.threads);
        let known_answer = match &self.host {
            Host::InProcess(library) => {
                let executor =
                    InProcess::open((**library).clone(), ordinal, threads, self.options());
                return Ok(Arc::new(executor.await?));
            }
            Host::Workers(known_answer) => known_answer,
        };
        let is_cpu = self.device(ordinal).memory_bytes == 0;
        let usual_watchdog = if is_cpu { CPU_WATCHDOG } else { GPU_WATCHDOG };
        let worker = Worker::spawn(self.choice.watchdog.unwrap_or(usual_watchdog))?;
        let start = async {
            worker.load_library(self.choice.library.as_ref()).await?;
            worker.open(ordinal, threads, self.options()).await?;
            known_answer.test(&worker).await?;
            match self.key_forms().has_coset {
                true => known_answer.test_coset_form(&worker).await,
                false => Ok(()),
            }
        };
        let limit = 3 * self.choice.watchdog.unwrap_or(GPU_WATCHDOG);
        let hung = |_| Fault::Died(format!("did not start within {limit:?}"));
        tokio::time::timeout(limit, start).await.map_err(hung)??;
        Ok(Arc::new(worker))
    }

    fn options(&self) -> &[(String, String)] {
        self.choice.options.as_deref().unwrap_or_default()
    }
}

async fn known_answer(previous: Option<&InstalledBackend>) -> Result<Arc<KnownAnswer>, Failure> {
    if let Some(known_answer) = previous.and_then(InstalledBackend::known_answer) {
        return Ok(known_answer.clone());
    }
    let made = tokio::task::spawn_blocking(KnownAnswer::new).await;
    Ok(Arc::new(made.map_err(|error| Failure::Other(error.to_string()))??))
}
