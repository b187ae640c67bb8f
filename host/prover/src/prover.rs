//! The blocking interface to an engine that runs in this process.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_engine::{
    BackendChoice, DecodedRequest, Engine, Event, Failure, JobClass, JobTimes, Settings, Timings,
};
use proofbay_filecoin::{CircuitId, Envelope, Job, KeyFolder, Request, WitnessPath};
use proofbay_groth16::Statement;
use proofbay_keys::KeyForm;
use tokio::runtime::Runtime;

use crate::filecoin::{self, FilecoinKey, FilecoinRequest};
use crate::{Builder, Error};

/// A backend with an open device, and the keys that it has loaded.
///
/// Several threads can share one. Their proofs are queued, with PoSts ahead of the rest. Every method
/// blocks, so async code should call it through its runtime's `spawn_blocking`.
pub struct Prover {
    pub(crate) engine: Engine,
    keys: KeyFolder,
    /// The phases so far of each running job, by its id.
    timings: Arc<Mutex<HashMap<String, Timings>>>,
    /// What each Filecoin key was when it was last read. Its files may have changed since.
    read_keys: Arc<Mutex<HashMap<CircuitId, ReadKey>>>,
    next_job: AtomicU64,
    /// Last, since the engine's tasks run on it.
    pub(crate) background: Background,
}

#[derive(Clone, Copy)]
struct ReadKey {
    form: KeyForm,
    is_production: bool,
}

/// A Filecoin request's verified proof.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FilecoinProof {
    /// What the chain takes.
    pub bytes: Vec<u8>,
    /// The circuit of its partitions.
    pub circuit: CircuitId,
    /// How many partitions it has.
    pub partitions: usize,
    /// The time from the decoded request to the verified proof, without `key_load`.
    pub time: Duration,
    /// The time in which it waited for its circuit and its key.
    pub key_load: Duration,
    /// The form of its key.
    pub key_form: KeyForm,
    /// Whether its key is in the manifest. If not, no chain accepts the proof.
    pub production_key: bool,
    /// Its phases.
    pub timings: Timings,
}

impl Prover {
    /// The defaults: the built-in CPU backend, and Filecoin's usual folder of keys.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn start(
        settings: Settings,
        choice: BackendChoice,
        keys: KeyFolder,
    ) -> Result<Self, Error> {
        let background = Background::new()?;
        let engine = background.run(Engine::start(settings, 0, choice))?;
        let timings = Arc::<Mutex<HashMap<String, Timings>>>::default();
        let by_job = timings.clone();
        let read_keys = Arc::<Mutex<HashMap<CircuitId, ReadKey>>>::default();
        let by_circuit = read_keys.clone();
        let folder = keys.clone();
        engine.subscribe(move |event| {
            if let Event::KeyRead { name, form, .. } = event
                && let Ok(circuit) = name.parse()
            {
                let is_production = folder.is_production(circuit);
                if !is_production {
                    filecoin::warn_of_development_key(&folder, circuit);
                }
                by_circuit.lock().insert(circuit, ReadKey { form: *form, is_production });
            }
            if let Event::Phase(phase) = event
                && let Some(job) = &phase.job
                && let Some(timings) = by_job.lock().get_mut(&**job)
            {
                timings.record(phase);
            }
        });
        Ok(Self { engine, keys, timings, read_keys, next_job: AtomicU64::new(1), background })
    }

    /// Proves a request. A development key, whose proofs no chain accepts, is taken only from a
    /// folder that [`Builder::params`] has named, and is logged as a warning.
    pub fn prove(&self, request: &Request) -> Result<FilecoinProof, Error> {
        self.prove_job(Job::new(request, WitnessPath::Native)?)
    }

    /// Proves a request that has been decoded already.
    pub fn prove_job(&self, job: Job) -> Result<FilecoinProof, Error> {
        let circuit = job.circuit();
        let partitions = job.partitions();
        filecoin::refuse_unasked_development_key(&self.keys, circuit)?;
        let start = Instant::now();
        // An aggregate's SRS is read here, so that its time is not counted as proving.
        Envelope::new(&job, &self.keys)?;
        let srs_load = start.elapsed();
        let request = FilecoinRequest::new(job, FilecoinKey::new(circuit, &self.keys));

        let (bytes, times, timings) = self.run_job(request, filecoin::usual_class(circuit.kind))?;
        let time = times.total.saturating_sub(times.key);
        let key = self.read_keys.lock()[&circuit];
        Ok(FilecoinProof {
            bytes,
            circuit,
            partitions,
            time,
            key_load: srs_load + times.key,
            key_form: key.form,
            production_key: key.is_production,
            timings,
        })
    }

    /// Frees a Filecoin circuit's key before another needs its memory. This waits for the proofs that
    /// are using it.
    pub fn unload_key(&self, circuit: CircuitId) {
        let engine = self.engine.clone();
        self.background.wait(async move { engine.unload(&circuit.to_string()).await });
    }

    /// The name that the backend gives itself.
    pub fn backend_name(&self) -> String {
        self.engine.status().backend.name
    }

    /// Has `subscriber` called with every event from now on, such as a phase's end or a key's
    /// progress. It runs on the prover's own threads, so it should return soon.
    pub fn subscribe(&self, subscriber: impl Fn(&Event) + Send + Sync + 'static) {
        self.engine.subscribe(subscriber);
    }

    pub(crate) fn run_job(
        &self,
        request: impl DecodedRequest + 'static,
        class: JobClass,
    ) -> Result<(Vec<u8>, JobTimes, Timings), Failure> {
        let id = self.next_job.fetch_add(1, Ordering::Relaxed).to_string();
        // The request is the caller's memory, and is not counted.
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

    /// None if the task panicked.
    fn wait<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Option<T> {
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
