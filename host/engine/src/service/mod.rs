//! The engine of a daemon: many jobs, on a worker process for each device, in one memory budget.
//!
//! [`job`] is the way of one job, and [`partition`] of each of its proofs. The [`board`] decides
//! which goes to which device, and the [`supervisor`] keeps workers on those.

mod admission;
mod backend;
mod board;
mod budget;
mod call;
mod failure;
mod gate;
mod job;
mod key;
mod keys;
mod known_answer;
mod machine;
mod partition;
mod residents;
mod seat;
mod supervisor;
mod threads;
mod ticket;
mod timing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proofbay_plugin_api::Priority;
use tokio::sync::OnceCell;

use self::backend::Backend;
pub use self::backend::{BackendChoice, BackendStatus};
use self::board::Board;
use self::budget::{Account, Budget};
pub use self::failure::{Failure, Reason};
use self::gate::Gate;
pub use self::job::Assignment;
pub use self::key::KeySource;
use self::known_answer::KnownAnswer;
pub use self::machine::memory_limit;
pub use self::residents::KeyStatus;
use self::residents::Residents;
pub use self::seat::{Condition, DeviceStatus};
use self::threads::Threads;
use self::ticket::Roll;
pub use self::ticket::{JobTimes, Kind, Ticket};
pub use self::timing::{OUTPUT_TARGET, TIMING_TARGET, clock};

/// Until it is decoded, a request counts so many times its size.
const DECODING_FACTOR: u64 = 2;

/// What can be changed while the engine runs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The bytes of host memory for keys, witnesses and requests.
    pub budget: u64,
    /// How long a key must have been idle to be evicted for a job below high priority.
    pub eviction_min_idle: Duration,
    /// The most partitions in one call to the backend.
    pub max_batch: usize,
    /// How long after it was accepted a job stops waiting for a batch to fill.
    pub max_batch_wait: Duration,
    /// Whether a job may pass older ones of its priority, to follow one of its kind.
    pub sort_by_type: bool,
    /// For how many calls ahead of each device witnesses are made.
    pub lookahead: usize,
    /// The most jobs that can be ahead of a new one.
    pub max_queue: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            budget: memory_limit(),
            eviction_min_idle: Duration::from_secs(300),
            max_batch: 1,
            max_batch_wait: Duration::from_secs(10),
            sort_by_type: false,
            lookahead: 1,
            max_queue: 4096,
        }
    }
}

/// The engine at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say what the rest are")]
pub struct Status {
    pub backend: BackendStatus,
    pub devices: Vec<DeviceStatus>,
    pub keys: Vec<KeyStatus>,
    /// The memory budget, and below, what is counted against it.
    pub budget_bytes: u64,
    pub request_bytes: u64,
    pub key_bytes: u64,
    pub witness_bytes: u64,
}

/// A request's share of the memory budget.
pub struct Reservation(budget::Charge);

/// A handle to the engine. It needs a multi-threaded tokio runtime, and a program that calls
/// [`run_worker`](crate::run_worker).
#[derive(Clone)]
pub struct Engine(Arc<Parts>);

struct Parts {
    settings: Mutex<Settings>,
    roll: Arc<Mutex<Roll>>,
    budget: Arc<Budget>,
    threads: Threads,
    decoding: Gate,
    witnessing: Gate,
    /// By the name of a kind that has devices of its own, or none.
    slots: Mutex<BTreeMap<Option<&'static str>, Gate>>,
    residents: Residents,
    /// By circuit: what its key costs under this backend, and how many jobs are using it.
    costs: Mutex<BTreeMap<String, Arc<OnceCell<key::Cost>>>>,
    key_users: Mutex<BTreeMap<String, usize>>,
    board: Arc<Board>,
    known_answer: Arc<KnownAnswer>,
    swapping: tokio::sync::Mutex<()>,
}

impl Engine {
    /// Starts a worker on each device. It fails unless at least one gives the known answer.
    ///
    /// `threads` decode requests and keys and make witnesses; 0 is one for each CPU.
    pub async fn start(
        settings: Settings,
        threads: usize,
        choice: BackendChoice,
    ) -> Result<Self, Failure> {
        let threads = Threads::new(threads_or_all(threads))?;
        let known_answer = Arc::new(threads.run(Priority::NORMAL, KnownAnswer::new).await??);
        let backend = Arc::new(Backend::probe(choice, None, known_answer.clone()).await?);
        let budget = Arc::<Budget>::default();
        let engine = Self(Arc::new(Parts {
            settings: Mutex::new(settings),
            roll: Arc::default(),
            residents: Residents::new(budget.clone()),
            budget,
            threads,
            decoding: Gate::default(),
            witnessing: Gate::default(),
            slots: Mutex::default(),
            costs: Mutex::default(),
            key_users: Mutex::default(),
            board: Board::new(backend.clone()),
            known_answer,
            swapping: Default::default(),
        }));
        engine.configure(settings);
        engine.install(&backend, 1).await.map(|()| engine)
    }

    /// Applies new settings to the jobs that start from now on.
    pub fn configure(&self, settings: Settings) {
        *self.0.settings.lock() = settings;
        self.0.budget.set_total(settings.budget);
        self.0.board.update(|state| state.max_batch = settings.max_batch);
    }

    /// Counts a request of so many bytes against the budget before it is read, or refuses it at once.
    pub fn reserve(&self, request_bytes: u64, priority: Priority) -> Result<Reservation, Failure> {
        self.0.budget.charge_request(DECODING_FACTOR * request_bytes, priority).map(Reservation)
    }

    /// Takes a job into the queue, or refuses it at once. The job keeps its place until the ticket
    /// is dropped. `id` labels its log lines.
    pub fn accept(
        &self,
        id: String,
        kind: Kind,
        priority: Priority,
        Reservation(charge): Reservation,
    ) -> Result<Arc<Ticket>, Failure> {
        let (order, position) = self.0.roll.lock().enter(kind, priority, &self.settings())?;
        Ok(Arc::new(Ticket {
            id,
            kind,
            order,
            position,
            accepted: tokio::time::Instant::now(),
            charge,
            roll: self.0.roll.clone(),
            running: false.into(),
            times: Mutex::default(),
        }))
    }

    /// Its state now.
    pub fn status(&self) -> Status {
        let Parts { board, budget, residents, key_users, .. } = &*self.0;
        let (backend, devices, on_devices) = board.read(|state| {
            let workers = state.seats.iter().filter_map(seat::Seat::ready_worker);
            let on_devices: Vec<_> = workers.flat_map(|worker| worker.holdings().keys).collect();
            (
                state.backend.status(),
                state.seats.iter().map(seat::Seat::status).collect(),
                on_devices,
            )
        });
        let users = key_users.lock().clone();
        Status {
            backend,
            devices,
            keys: residents.status(&on_devices, |name| users.get(name).copied().unwrap_or(0)),
            budget_bytes: budget.total(),
            request_bytes: budget.used(Account::Requests),
            key_bytes: budget.used(Account::Keys),
            witness_bytes: budget.used(Account::Witnesses),
        }
    }

    /// Waits until whether any device can work is `healthy`.
    pub async fn until_health_is(&self, healthy: bool) {
        let can_work = |seat: &seat::Seat| seat.ready_worker().is_some();
        self.0
            .board
            .until(|state| (state.seats.iter().any(can_work) == healthy).then_some(()))
            .await;
    }

    fn settings(&self) -> Settings {
        *self.0.settings.lock()
    }
}

fn threads_or_all(count: usize) -> usize {
    if count > 0 { count } else { rayon::current_num_threads() }
}
