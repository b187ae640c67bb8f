//! The blocking interface to an engine that runs in this process.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use proofbay_engine::{
    BackendChoice, DecodedRequest, Engine, EngineSettings, Event, Failure, JobClass, JobTimes,
    Timings,
};
use tokio::runtime::Runtime;

use crate::{Builder, Error};

/// A backend with an open device, and the keys that it has loaded.
///
/// Several threads can share one prover. Their proofs are queued, with PoSts ahead of the rest. Every
/// method blocks, so async code should call the prover through its runtime's `spawn_blocking`.
pub struct Prover {
    pub(crate) engine: Engine,
    /// The choices that the prover was built with.
    pub(crate) builder: Builder,
    #[cfg(feature = "filecoin")]
    pub(crate) filecoin: crate::filecoin::Keys,
    /// The phases so far of each running job, by its id.
    timings: Arc<Mutex<HashMap<String, Timings>>>,
    next_job: AtomicU64,
    /// Declared last so that it is dropped last, because the engine's tasks run on it.
    pub(crate) background: Background,
}

impl Prover {
    /// A builder with the defaults: the built-in CPU backend and, for Filecoin, the usual folder of keys.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn start(
        settings: EngineSettings,
        choice: BackendChoice,
        builder: Builder,
    ) -> Result<Self, Error> {
        let background = Background::new()?;
        let engine = background.run(Engine::start(settings, 0, choice))?;
        let timings = Arc::<Mutex<HashMap<String, Timings>>>::default();
        let by_job = timings.clone();
        engine.subscribe(move |event| {
            if let Event::Phase(phase) = event
                && let Some(job) = &phase.job
                && let Some(timings) = by_job.lock().get_mut(&**job)
            {
                timings.record(phase);
            }
        });
        Ok(Self {
            #[cfg(feature = "filecoin")]
            filecoin: crate::filecoin::Keys::watch(builder.key_folder(), &engine),
            engine,
            builder,
            timings,
            next_job: AtomicU64::new(1),
            background,
        })
    }

    /// The name that the backend gives itself.
    pub fn backend_name(&self) -> String {
        self.engine.status().backend.name
    }

    /// Registers `subscriber` to be called with every event from now on, such as a phase's end or a key's
    /// progress. It runs on the prover's own threads, so it should return quickly.
    pub fn subscribe(&self, subscriber: impl Fn(&Event) + Send + Sync + 'static) {
        self.engine.subscribe(subscriber);
    }

    pub(crate) fn run_job(
        &self,
        request: impl DecodedRequest + 'static,
        class: JobClass,
    ) -> Result<(Vec<u8>, JobTimes, Timings), Failure> {
        let id = self.next_job.fetch_add(1, Ordering::Relaxed).to_string();
        // The request is the caller's own memory, so it is not counted against the budget.
        let job = self.engine.accept(id.clone(), class)?;
        self.timings.lock().insert(id.clone(), Timings::default());
        let engine = self.engine.clone();
        let outcome = self.background.run(async move {
            let bytes = engine.prove(job.clone(), || Ok(Arc::new(request))).await?;
            Ok((bytes, job.times()))
        });
        let timings = self.timings.lock().remove(&id).unwrap_or_default();
        outcome.map(|(bytes, times)| (bytes, times, timings))
    }
}

impl Drop for Prover {
    fn drop(&mut self) {
        let engine = self.engine.clone();
        self.background.wait(async move { engine.stop().await });
    }
}

/// A tokio runtime that can be waited on and dropped anywhere, also inside another runtime.
pub(crate) struct Background(Option<Runtime>);

impl Background {
    fn new() -> Result<Self, Failure> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build();
        let failed = |error| Failure::Other(format!("cannot start threads: {error}"));
        Ok(Self(Some(runtime.map_err(failed)?)))
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.0.as_ref().expect("only `drop` takes it")
    }

    pub(crate) fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        self.wait(task).unwrap_or(Err(Failure::Stopped))
    }

    /// Runs `task` on the runtime, and blocks until it ends. Returns `None` if the task panicked.
    pub(crate) fn wait<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (sender, output) = mpsc::channel();
        self.runtime().spawn(async move { sender.send(task.await).ok() });
        output.recv().ok()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
