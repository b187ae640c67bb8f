//! A backend for the daemon: its library, its devices, and starting a worker on one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use proofbay_plugin_api::Capabilities;

use super::Failure;
use super::known_answer::KnownAnswer;
use crate::LibraryFile;
use crate::worker::{Fault, Hardware, Identity, MAX_BATCH, Worker};

/// The watchdog's limit on a device with memory of its own, and on the processor.
const WATCHDOG: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(3600)];

/// Which backend to run, and where.
#[derive(Default)]
#[non_exhaustive]
pub struct BackendChoice {
    /// The library, or none for the built-in backend.
    pub library: Option<LibraryFile>,
    /// Its options. With none, it keeps those of the backend that it replaces, if that has its name.
    pub options: Option<Vec<(String, String)>>,
    /// Ordinals or UUIDs. With none, all devices are used.
    pub devices: Vec<String>,
    /// Pairs of a [`Kind`](super::Kind)'s name and a device that takes no kind but those named for it.
    pub reserved: Vec<(&'static str, String)>,
    /// The threads of each worker, or 0 for one a CPU.
    pub threads: usize,
    /// How long a call may go without a sign of life. With none, the limit depends on the device.
    pub watchdog: Option<Duration>,
}

/// The backend that serves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendStatus {
    /// The name that it gives itself.
    pub name: String,
    /// Its own version.
    pub version: String,
    /// The file that it came from and its SHA-256, unless it is built in.
    pub file: Option<(PathBuf, String)>,
    /// The options that it was given.
    pub options: Vec<(String, String)>,
}

pub(super) struct Backend {
    choice: BackendChoice,
    identity: Identity,
    known_answer: Arc<KnownAnswer>,
}

/// A device that is in use.
#[derive(Clone)]
pub(super) struct Placement {
    pub(super) ordinal: u32,
    pub(super) hardware: Hardware,
    /// The only kinds that it takes, if it is reserved.
    pub(super) kinds: Vec<&'static str>,
}

impl Backend {
    /// Asks the library, in a process of its own, what it is and which devices it has.
    pub(super) async fn probe(
        mut choice: BackendChoice,
        previous: Option<&Self>,
        known_answer: Arc<KnownAnswer>,
    ) -> Result<Self, Failure> {
        let ask = async {
            let worker = Worker::spawn(choice.watchdog.unwrap_or(WATCHDOG[0]))?;
            let identity = worker.load(choice.library.as_ref()).await;
            worker.end(Fault::Dismissed);
            identity
        };
        let mut identity = ask.await.map_err(|fault| Failure::Backend(fault.to_string()))?;
        let names =
            identity.devices.iter_mut().flat_map(|device| [&mut device.name, &mut device.uuid]);
        for text in names.chain([&mut identity.name, &mut identity.version]) {
            *text = text.replace(char::is_control, " ");
        }
        let same = previous.filter(|previous| previous.identity.name == identity.name);
        choice.options = choice.options.or_else(|| same?.choice.options.clone());
        Ok(Self { choice, identity, known_answer })
    }

    pub(super) fn can(&self, capability: Capabilities) -> bool {
        Capabilities(self.identity.capabilities).contains(capability)
    }

    /// The most witnesses in a call. If nothing can interrupt a call, it is kept short.
    pub(super) fn max_batch(&self) -> usize {
        match self.can(Capabilities::OVERLAP) || self.can(Capabilities::CANCEL) {
            true => (self.identity.max_batch as usize).clamp(1, MAX_BATCH),
            false => 1,
        }
    }

    pub(super) fn status(&self) -> BackendStatus {
        let file = self.choice.library.as_ref();
        BackendStatus {
            name: self.identity.name.clone(),
            version: self.identity.version.clone(),
            file: file.map(|file| (file.path.clone(), file.sha256.clone())),
            options: self.choice.options.clone().unwrap_or_default(),
        }
    }

    pub(super) fn placements(&self) -> Result<Vec<Placement>, Failure> {
        let Identity { name, devices, .. } = &self.identity;
        let all = || (0..).zip(devices);
        let find = |wanted: &String| {
            let named = |(ordinal, device): &(u32, &Hardware)| {
                wanted.trim().parse() == Ok(*ordinal)
                    || !device.uuid.is_empty() && device.uuid.eq_ignore_ascii_case(wanted.trim())
            };
            all().find(named).map(|(ordinal, _)| ordinal).ok_or_else(|| {
                let list =
                    all().map(|(n, device)| format!("{n} ({} {})", device.name, device.uuid));
                let list = list.collect::<Vec<_>>().join(", ").replace(" )", ")");
                Failure::Backend(format!("{name:?} has no device {wanted:?}; it has [{list}]"))
            })
        };
        let chosen: Vec<_> = self.choice.devices.iter().map(find).collect::<Result<_, _>>()?;
        let mut placements: Vec<_> = all()
            .filter(|(ordinal, _)| chosen.is_empty() || chosen.contains(ordinal))
            .map(|(ordinal, device)| Placement {
                ordinal,
                hardware: device.clone(),
                kinds: Vec::new(),
            })
            .collect();
        for (kind, device) in &self.choice.reserved {
            let ordinal = find(device)?;
            let placement = placements.iter_mut().find(|placement| placement.ordinal == ordinal);
            let unused = format!("device {device:?} is reserved, but is not among those to use");
            placement.ok_or(Failure::Backend(unused))?.kinds.push(kind);
        }
        match placements.is_empty() {
            true => Err(Failure::Backend(format!("{name:?} finds no device"))),
            false => Ok(placements),
        }
    }

    /// A worker that has opened the device and given the known answer.
    pub(super) async fn start_worker(&self, placement: &Placement) -> Result<Arc<Worker>, Fault> {
        /// Ends a worker that fails, or whose start is given up.
        struct Probation(Option<Arc<Worker>>);
        impl Drop for Probation {
            fn drop(&mut self) {
                self.0.take().inspect(|worker| worker.end(Fault::Dismissed));
            }
        }

        let BackendChoice { library, options, threads, watchdog, .. } = &self.choice;
        let on_processor = placement.hardware.memory_bytes == 0;
        let worker = Worker::spawn(watchdog.unwrap_or(WATCHDOG[usize::from(on_processor)]))?;
        let mut probation = Probation(Some(worker.clone()));
        let start = async {
            worker.load(library.as_ref()).await?;
            let options = options.as_deref().unwrap_or_default();
            worker.open(placement.ordinal, super::threads_or_all(*threads), options).await?;
            self.known_answer.examine(&worker).await
        };
        let limit = 3 * watchdog.unwrap_or(WATCHDOG[0]);
        let hung = |_| Fault::Died(format!("did not start within {limit:?}"));
        tokio::time::timeout(limit, start).await.map_err(hung)??;
        probation.0 = None;
        Ok(worker)
    }
}
