//! The engine's core: the scheduler behind a lock, and the task that carries out its decisions.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use proofbay_runtime::clock;
use proofbay_runtime::executor::Executor;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::devices::InstalledBackend;
use crate::job::{SubmittedJob, Witness};
use crate::keys::{EstimatedKey, Key};
use crate::panics::FirstPanic;
use crate::scheduler::{self, Action, CallId, Payloads};
use crate::threads::Threads;
use crate::{BackendChoice, EngineSettings, Event, Failure, log};

/// A handle to the engine, which runs until [`Engine::stop`]. It needs a multi-threaded tokio runtime.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    scheduler: Mutex<Scheduler>,
    actions: mpsc::UnboundedSender<Action<EnginePayloads>>,
    /// Signals each update of the scheduler. The value is the scheduler's next timeout.
    updated: watch::Sender<Option<Duration>>,
    /// The list is replaced whole, so that no lock is held while a subscriber runs.
    subscribers: RwLock<Arc<[Subscriber]>>,
    pub(crate) first_panic: FirstPanic,
    pub(crate) threads: Threads,
    /// The serving backend. It is replaced together with the scheduler's devices, under the scheduler's
    /// lock.
    pub(crate) backend: Mutex<Arc<InstalledBackend>>,
    /// Held during a swap.
    pub(crate) swapping: tokio::sync::Mutex<()>,
}

type Subscriber = Arc<dyn Fn(&Event) + Send + Sync>;

pub(crate) type Scheduler = scheduler::Scheduler<EnginePayloads>;

/// The scheduler's payload types in the real engine. The simulation and the tests have their own.
pub(crate) enum EnginePayloads {}

impl Payloads for EnginePayloads {
    type Job = Arc<SubmittedJob>;
    type Circuit = EstimatedKey;
    type Key = Arc<Key>;
    type Witness = Witness;
    type Executor = Arc<dyn Executor>;
}

impl Engine {
    /// Starts an executor on each device. Fails unless at least one executor starts.
    ///
    /// `threads` is the number of threads that decode requests and keys and make witnesses. 0 means one
    /// for each CPU.
    pub async fn start(
        settings: EngineSettings,
        threads: usize,
        choice: BackendChoice,
    ) -> Result<Self, Failure> {
        let backend = Arc::new(InstalledBackend::new(choice, None).await?);
        let (actions, action_receiver) = mpsc::unbounded_channel();
        let (updated, timeout_receiver) = watch::channel(None);
        let engine = Self(Arc::new(Shared {
            scheduler: Mutex::new(Scheduler::new(settings)),
            actions,
            updated,
            subscribers: RwLock::default(),
            first_panic: FirstPanic::default(),
            threads: Threads::new(threads)?,
            backend: Mutex::new(backend.clone()),
            swapping: tokio::sync::Mutex::default(),
        }));
        engine.spawn(drive(Arc::downgrade(&engine.0), action_receiver, timeout_receiver));
        engine.install(&backend, 1).await?;
        engine.spawn(engine.clone().keep_standby());
        Ok(engine)
    }

    /// Applies new settings to all work that starts from now on.
    pub fn configure(&self, settings: EngineSettings) {
        self.update(|scheduler| scheduler.configure(settings));
    }

    /// Registers `subscriber` to be called with every event from now on. It runs on the engine's own
    /// threads, so it should return quickly. By the time a job completes, all of that job's events have
    /// been delivered.
    pub fn subscribe(&self, subscriber: impl Fn(&Event) + Send + Sync + 'static) {
        let mut subscribers = self.0.subscribers.write();
        *subscribers =
            subscribers.iter().cloned().chain([Arc::new(subscriber) as Subscriber]).collect();
    }

    pub(crate) fn emit(&self, event: Event) {
        log::event(&event, None);
        self.publish(&event);
    }

    pub(crate) fn emit_for(&self, job: &SubmittedJob, event: Event) {
        log::event(&event, Some(job));
        self.publish(&event);
    }

    fn publish(&self, event: &Event) {
        let subscribers = self.0.subscribers.read().clone();
        subscribers.iter().for_each(|subscriber| {
            // A panic here would end a task whose result the scheduler is waiting for.
            let _ = catch_unwind(AssertUnwindSafe(|| subscriber(event)));
        });
    }

    /// Runs `tell` on the scheduler, and queues the actions that the scheduler then decides on. After a
    /// panic the scheduler's state cannot be trusted, so no more decisions are made.
    pub(crate) fn update<T>(&self, tell: impl FnOnce(&mut Scheduler) -> T) -> T {
        let mut scheduler = self.0.scheduler.lock();
        let update = || {
            scheduler.set_time(clock());
            let output = tell(&mut scheduler);
            if !self.0.first_panic.has_happened() {
                for action in scheduler.decide() {
                    // This fails only if the runtime has shut down, and then nothing can be done.
                    let _ = self.0.actions.send(action);
                }
            }
            self.0.updated.send_replace(scheduler.next_timeout());
            output
        };
        catch_unwind(AssertUnwindSafe(update)).unwrap_or_else(|panic| {
            self.0.first_panic.record(&*panic);
            resume_unwind(panic)
        })
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Scheduler) -> T) -> T {
        let mut scheduler = self.0.scheduler.lock();
        scheduler.set_time(clock());
        read(&scheduler)
    }

    /// Waits until `find` finds something.
    pub(crate) async fn wait_for<T>(&self, find: impl Fn(&Scheduler) -> Option<T>) -> T {
        let mut updates = self.0.updated.subscribe();
        loop {
            if let Some(found) = self.read(&find) {
                return found;
            }
            updates.changed().await.expect("this engine holds the sender");
        }
    }

    pub(crate) async fn wait_until(&self, holds: impl Fn(&Scheduler) -> bool) {
        self.wait_for(|scheduler| holds(scheduler).then_some(())).await;
    }

    /// Waits until the engine has panicked. Every job fails from then on, so the program should exit.
    ///
    /// A panic in a backend, in a subscriber, or while a request is decoded, checked or packed fails at
    /// most the job concerned, and does not count as a panic of the engine.
    pub async fn until_failed(&self) -> Failure {
        self.0.first_panic.wait().await
    }

    /// Waits for `work`, but fails as soon as the engine has panicked, since `work` might then never end.
    pub(crate) async fn unless_failed<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            failure = self.until_failed() => Err(failure),
        }
    }

    /// Starts one of the engine's tasks. If the task panics, the engine has failed.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Result<T, Failure>> {
        let first_panic = self.0.first_panic.clone();
        let caught = AssertUnwindSafe(task).catch_unwind();
        tokio::spawn(async move { caught.await.map_err(|panic| first_panic.record(&*panic)) })
    }

    /// Starts an action. An action that takes time gets its own task, which reports the result to the
    /// scheduler.
    fn perform(
        self,
        action: Action<EnginePayloads>,
        calls: &mut HashMap<CallId, CancellationToken>,
    ) {
        let engine = self.clone();
        let spawn = |task: BoxFuture<'static, ()>| drop(engine.spawn(task));
        match action {
            Action::Decode { id, job } => spawn(Box::pin(self.decode(id, job))),
            Action::EstimateKey { key_id, id, job } => {
                spawn(Box::pin(self.estimate_key(key_id, id, job)))
            }
            Action::ReadKey { key_id, job, circuit } => {
                spawn(Box::pin(self.read_key(key_id, job, circuit)))
            }
            Action::MakeWitness { id, job, partition, spent, may_begin } => {
                spawn(Box::pin(self.make_witness(id, job, partition, spent, may_begin)));
            }
            Action::Prove(dispatch) => {
                // Forget the calls that have ended: each call cancels its own token when it returns.
                calls.retain(|_, cancel| !cancel.is_cancelled());
                let cancel = calls.entry(dispatch.call).or_default().clone();
                spawn(Box::pin(self.call_backend(dispatch, cancel)));
            }
            Action::CancelCall(call) => calls.get(&call).map_or((), CancellationToken::cancel),
            Action::Verify { id, key, task } => spawn(Box::pin(self.verify(id, key, task))),
            Action::Pack { id, job, key } => spawn(Box::pin(self.pack(id, job, key))),
            Action::Finish { job, outcome } => job.finish(outcome),
            Action::FreeWitness { witness, bytes } => spawn(Box::pin(async move {
                drop_in_background(witness).await;
                self.update(|scheduler| scheduler.witness_freed(bytes));
            })),
            Action::FreeCircuit(circuit) => spawn(Box::pin(drop_in_background(circuit))),
            Action::FreeKey { key_id, key, executors } => {
                spawn(Box::pin(self.free_key(key_id, key, executors)))
            }
            Action::ShutDown(executor) => {
                spawn(Box::pin(async move { executor.shut_down().await }))
            }
            Action::Emit(event) => self.emit(event),
            Action::EmitFor(job, event) => self.emit_for(&job, event),
        }
    }
}

/// Performs the scheduler's actions in order, and wakes the scheduler at its timeouts. Returns `None`
/// once the engine has been dropped.
async fn drive(
    engine: Weak<Shared>,
    mut actions: mpsc::UnboundedReceiver<Action<EnginePayloads>>,
    mut timeout: watch::Receiver<Option<Duration>>,
) -> Option<()> {
    let mut calls = HashMap::new();
    loop {
        let delay = timeout.borrow_and_update().map(|at| at.saturating_sub(clock()));
        tokio::select! {
            action = actions.recv() => Engine(engine.upgrade()?).perform(action?, &mut calls),
            changed = timeout.changed() => changed.ok()?,
            () = tokio::time::sleep(delay.unwrap_or_default()), if delay.is_some() => {
                Engine(engine.upgrade()?).update(|_| ());
            }
        }
    }
}

/// Drops `memory` on a blocking thread. Unmapping gigabytes can take seconds, which would stall one of
/// the runtime's threads.
pub(crate) async fn drop_in_background(memory: impl Send + 'static) {
    let _ = tokio::task::spawn_blocking(move || drop(memory)).await;
}
