//! Jobs as the engine's user sees them: reserving memory, taking a place in the queue, and proving.

mod call;
mod host_work;
mod rejection;
mod request;
mod trial;
mod verify;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use proofbay_groth16::{BegunWitness, PackedWitness, Proof};
use proofbay_plugin_api::Priority;
use tokio::sync::SetOnce;

pub use self::rejection::Rejection;
pub use self::request::DecodedRequest;
use self::verify::verify;
use crate::engine::Scheduler;
use crate::scheduler::JobId;
use crate::{BoxError, Engine, Failure, JobClass, JobTimes, KeySource, WaitReason};

/// The memory that is reserved in the budget for one request. Dropping the reservation releases it.
pub struct Reservation {
    engine: Engine,
    bytes: u64,
}

/// A job that the engine has accepted. Dropping the handle cancels the job, and frees its place in the
/// queue.
pub struct JobHandle {
    engine: Engine,
    id: JobId,
    job: Arc<SubmittedJob>,
    position: usize,
    is_submitted: AtomicBool,
}

type Decoder = Box<dyn FnOnce() -> Result<Arc<dyn DecodedRequest>, BoxError> + Send>;

/// A job's data, filled in as its steps end.
pub(crate) struct SubmittedJob {
    name: Arc<str>,
    pub(crate) class: JobClass,
    /// A [trial](Engine::try_key) publishes no phases.
    is_trial: bool,
    pub(crate) request_id: OnceLock<String>,
    /// The highest attempt that any partition has begun.
    attempt: AtomicUsize,
    decoder: Mutex<Option<Decoder>>,
    request: OnceLock<Arc<dyn DecodedRequest>>,
    key_source: OnceLock<Arc<dyn KeySource>>,
    /// The verified proofs so far, by partition.
    proofs: Mutex<BTreeMap<usize, Proof>>,
    packed: Mutex<Vec<u8>>,
    outcome: SetOnce<Result<(), Failure>>,
}

/// A partition's witness and, after a call, the backend's unverified proof for that witness.
#[derive(Default)]
pub(crate) struct Witness {
    /// The witness while it is only begun. Its first call takes it, and sets `whole`.
    begun: Option<BegunWitness>,
    whole: Option<Arc<PackedWitness>>,
    raw_proof: Option<proofbay_plugin_api::Proof>,
}

impl Witness {
    fn whole(&self) -> Arc<PackedWitness> {
        self.whole.clone().expect("a job ends if its witness cannot be finished")
    }
}

impl Engine {
    /// Reserves memory in the budget for a request of `request_bytes`, before the request is read. Fails
    /// at once if there is no room.
    pub fn reserve(&self, request_bytes: u64, priority: Priority) -> Result<Reservation, Failure> {
        let bytes = request_bytes.saturating_mul(Scheduler::DECODING_FACTOR);
        self.update(|scheduler| scheduler.budget.reserve_request(bytes, priority))?;
        Ok(Reservation { engine: self.clone(), bytes })
    }

    /// Waits until [`Self::reserve`] would not fail with [`Failure::NoRoomInQueue`]. Another caller
    /// can still take the room first.
    pub async fn until_room_for_request(&self, request_bytes: u64, priority: Priority) {
        let bytes = request_bytes.saturating_mul(Scheduler::DECODING_FACTOR);
        self.wait_until(|scheduler| {
            let checked = scheduler.budget.check_request(bytes, priority);
            !matches!(checked, Err(Failure::NoRoomInQueue { .. }))
        })
        .await;
    }

    /// Adds a job to the queue, or refuses it at once. `id` names the job in events and in the log.
    ///
    /// If the request is to count against the budget, the caller must hold its [`Reservation`] for as
    /// long as it keeps the request in memory.
    pub fn accept(&self, id: String, class: JobClass) -> Result<Arc<JobHandle>, Failure> {
        let job = Arc::new(SubmittedJob::new(id, class));
        let (id, position) =
            self.update(|scheduler| scheduler.accept(job.clone(), job.name.clone(), class))?;
        Ok(Arc::new(JobHandle {
            engine: self.clone(),
            id,
            job,
            position,
            is_submitted: false.into(),
        }))
    }

    /// Waits until [`Self::accept`] would not fail with [`Failure::QueueFull`]. Another caller can
    /// still take the place first.
    pub async fn until_room_in_queue(&self, priority: Priority) {
        self.wait_until(|scheduler| scheduler.has_room_in_queue(priority)).await;
    }

    /// Runs a job to completion. Dropping the future cancels the job.
    ///
    /// `decode` reads the request. Every proof in the result has been re-randomised and verified.
    pub async fn prove(
        &self,
        handle: Arc<JobHandle>,
        decode: impl FnOnce() -> Result<Arc<dyn DecodedRequest>, BoxError> + Send + 'static,
    ) -> Result<Vec<u8>, Failure> {
        /// Cancels the job when the future is dropped. Dropping the handle is not enough, because the
        /// caller may keep another reference to it.
        struct CancelOnDrop<'a>(&'a JobHandle);
        impl Drop for CancelOnDrop<'_> {
            fn drop(&mut self) {
                self.0.engine.update(|scheduler| scheduler.cancel(self.0.id));
            }
        }

        if handle.is_submitted.swap(true, Ordering::Relaxed) {
            return Err(Failure::Other("this job has had its request; accept another".into()));
        }
        let _cancel = CancelOnDrop(&handle);
        *handle.job.decoder.lock() = Some(Box::new(decode));
        handle.engine.update(|scheduler| scheduler.submit(handle.id));
        handle.outcome().await?;
        Ok(handle.job.packed.lock().clone())
    }
}

impl Reservation {
    /// The bytes that this reservation counts against the budget.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl JobHandle {
    /// How many jobs were ahead of this job when it was accepted.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Whether the job has been admitted, so that it holds its key and memory for its witnesses.
    pub fn is_running(&self) -> bool {
        self.engine.read(|scheduler| scheduler.is_running(self.id))
    }

    /// Where the job's time has gone so far.
    pub fn times(&self) -> JobTimes {
        self.engine.read(|scheduler| scheduler.job_times(self.id))
    }

    /// What the job is waiting for, if anything.
    pub fn wait_reason(&self) -> Option<WaitReason> {
        self.engine.read(|scheduler| scheduler.wait_reason(self.id))
    }

    /// The highest attempt number that any of the job's partitions has reached, counted from 1.
    pub fn attempt(&self) -> usize {
        self.job.attempt()
    }

    /// Sets the client's own id for the job. The job's log lines then include that id too.
    pub fn set_request_id(&self, request_id: String) {
        self.job.request_id.get_or_init(|| request_id);
    }

    /// Queues a job that ends as soon as `source`'s key is in memory.
    pub(crate) fn preload(engine: &Engine, source: Arc<dyn KeySource>, class: JobClass) -> Self {
        let spec = source.spec(class);
        let job = Arc::new(SubmittedJob {
            key_source: source.into(),
            ..SubmittedJob::new(String::new(), class)
        });
        let id = engine.update(|scheduler| scheduler.accept_preload(job.clone(), spec));
        Self { engine: engine.clone(), id, job, position: 0, is_submitted: true.into() }
    }

    pub(crate) async fn outcome(&self) -> Result<(), Failure> {
        self.engine.unless_failed(self.job.outcome.wait()).await?.clone()
    }
}

impl SubmittedJob {
    pub(crate) fn new(name: String, class: JobClass) -> Self {
        Self {
            name: name.into(),
            class,
            is_trial: false,
            request_id: OnceLock::new(),
            attempt: AtomicUsize::new(0),
            decoder: Mutex::default(),
            request: OnceLock::new(),
            key_source: OnceLock::new(),
            proofs: Mutex::default(),
            packed: Mutex::default(),
            outcome: SetOnce::new(),
        }
    }

    pub(crate) fn finish(&self, outcome: Result<(), Failure>) {
        self.outcome.set(outcome).expect("the scheduler ends each job once");
    }

    pub(crate) fn attempt(&self) -> usize {
        self.attempt.load(Ordering::Relaxed).max(1)
    }

    pub(crate) fn key_source(&self) -> Arc<dyn KeySource> {
        self.key_source.get().expect("the job has been decoded").clone()
    }

    fn request(&self) -> &dyn DecodedRequest {
        &**self.request.get().expect("the job has been decoded")
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.engine.update(|scheduler| scheduler.budget.release_request(self.bytes));
        }
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        self.engine.update(|scheduler| scheduler.release(self.id));
    }
}
