//! The circom circuits that the daemon has open.
//!
//! A circuit is opened for its first trial or job. The daemon then keeps using the key and the witness
//! program that it opened, even if their files are replaced, until a reload finds that the circuit's config or files have
//! changed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Bytes;
use parking_lot::Mutex;
use proofbay_circom::{Generator, GeneratorError, is_witness};
use proofbay_client::files;
use proofbay_client::proto::MAX_REQUEST_BYTES;
use proofbay_engine::{
    BoxError, DecodedRequest, Engine, Failure, JobClass, KeySource, run_detached,
};
use proofbay_plugin_api::Priority;
use proofbay_prover::circom::{CLASS, CircomRequest, CircomSource};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use crate::config::{CircuitConfig, CircuitName, Config, Witnesses, explain};
use crate::observe::ulimit;

/// Limits how many witnesses are generated at once from clients' inputs. One core is left free for samples
/// and PoSts.
static CORES: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).max(2) - 1)
});
/// Limits the circom jobs in the engine. Each job's witness takes a file descriptor, and a PoSt must never
/// find that the descriptors have run out.
static PLACES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new((ulimit::open_files() / 4).clamp(1, 1024) as usize));

#[derive(Default)]
pub(crate) struct Circuits {
    /// During a reload, a name has a slot for each of the two configs.
    slots: Mutex<Vec<Arc<Slot>>>,
    /// How often each name has been opened. The engine must never see two keys under one name.
    openings: Mutex<BTreeMap<CircuitName, u64>>,
}

struct Slot {
    name: CircuitName,
    config: CircuitConfig,
    circuit: OnceCell<Arc<OpenCircuit>>,
}

/// A circuit's key, and what makes its witnesses. Dropping it frees the key.
pub(crate) struct OpenCircuit {
    source: Arc<CircomSource>,
    generator: Option<Generator>,
    sample: Option<Bytes>,
    /// Whether the sample has ever been proved. If so, a later failure of the sample is the backend's fault.
    has_proved: AtomicBool,
    engine: Engine,
    runtime: Handle,
}

/// Why an input gave no witness.
pub(crate) struct NoWitness {
    pub(crate) cause: String,
    pub(crate) is_the_inputs_fault: bool,
}

impl Circuits {
    /// Opens the circuit unless it is open. After a failure, the next call tries again.
    pub(crate) async fn get(
        &self,
        name: CircuitName,
        config: &Config,
        engine: &Engine,
    ) -> Result<Arc<OpenCircuit>> {
        let config = config
            .circuits
            .get(&name)
            .with_context(|| format!("the config no longer has the circuit {name}"))?;
        let slot = {
            let mut slots = self.slots.lock();
            let known =
                slots.iter().find(|slot| slot.name == name && slot.config == *config).cloned();
            let new = || Arc::new(Slot { name, config: config.clone(), circuit: OnceCell::new() });
            known.unwrap_or_else(|| slots.push_mut(new()).clone())
        };
        let open = async || {
            let (config, engine, runtime) =
                (slot.config.clone(), engine.clone(), Handle::current());
            let key_name = self.next_key_name(name);
            run_detached(move || {
                OpenCircuit::open(key_name, &config, engine, runtime).map(Arc::new)
            })
            .await?
        };
        slot.circuit.get_or_try_init(open).await.cloned()
    }

    /// The size in bytes of a witness's values, or 0 while the circuit is not open. This never waits.
    pub(super) fn witness_bytes(&self, name: CircuitName) -> usize {
        let slots = self.slots.lock();
        let open =
            slots.iter().filter(|slot| slot.name == name).filter_map(|slot| slot.circuit.get());
        open.map(|circuit| circuit.witness_bytes()).max().unwrap_or(0)
    }

    /// Opens each circuit that is new or changed in `new`, and runs its trial. The circuits of `running` keep
    /// serving meanwhile. The trial is skipped if the backend changes too.
    pub(super) async fn try_changed(
        &self,
        running: &Config,
        new: &Config,
        engine: &Engine,
    ) -> Result<()> {
        for (&name, _) in
            new.circuits.iter().filter(|(name, it)| running.circuits.get(name) != Some(it))
        {
            let tried = async {
                let circuit = self.get(name, new, engine).await?;
                if new.backend == running.backend {
                    circuit.try_key().await.map_err(|failure| anyhow!(explain(&failure)))?;
                }
                anyhow::Ok(())
            };
            tried.await.with_context(|| format!("circuits.{name}"))?;
        }
        Ok(())
    }

    /// Closes the circuits that `config` lacks or has changed. Each is freed once its jobs have ended.
    pub(super) fn retain(&self, config: &Config) {
        self.slots.lock().retain(|slot| config.circuits.get(&slot.name) == Some(&slot.config));
    }

    /// Closes the circuit, so that its next trial or job opens the files again.
    pub(super) fn close(&self, name: CircuitName) {
        self.slots.lock().retain(|slot| slot.name != name);
    }

    fn next_key_name(&self, name: CircuitName) -> String {
        let mut openings = self.openings.lock();
        let count = openings.entry(name).or_default();
        *count += 1;
        if *count == 1 { name.to_string() } else { format!("{name}#{count}") }
    }
}

impl OpenCircuit {
    fn open(
        key_name: String,
        config: &CircuitConfig,
        engine: Engine,
        runtime: Handle,
    ) -> Result<Self> {
        let key = config.open_key()?;
        key.unused_wires()?;
        let generator = match &config.witnesses {
            Witnesses::Clients => None,
            Witnesses::Wasm(path) => Some(Generator::wasm(path, config.limits)?),
            Witnesses::Command(command) => Some(Generator::command(command, config.limits)?),
        };
        if let Some(wires) = generator.as_ref().and_then(Generator::wires) {
            ensure!(
                wires == key.wires(),
                "its wasm has {wires} wires, and its key {}; take both from one compilation of the circuit",
                key.wires()
            );
        }
        let read_sample = |path| {
            files::read(path, MAX_REQUEST_BYTES)
                .with_context(|| format!("cannot read the sample {path:?}"))
        };
        let sample = config.sample.as_deref().map(read_sample).transpose()?.map(Bytes::from);
        Ok(Self {
            source: Arc::new(CircomSource::new(key_name, key.into())),
            generator,
            sample,
            has_proved: false.into(),
            engine,
            runtime,
        })
    }

    pub(crate) fn source(&self) -> Arc<dyn KeySource> {
        self.source.clone()
    }

    /// The size in bytes of a witness's values, if none of them is packed as a bit.
    pub(crate) fn witness_bytes(&self) -> usize {
        32 * self.source.key().wires()
    }

    pub(crate) fn is_production(&self) -> bool {
        !self.source.key().is_development()
    }

    /// Waits until the engine may have another circom job.
    pub(crate) async fn place_in_engine(&self) -> Option<SemaphorePermit<'static>> {
        PLACES.acquire().await.ok()
    }

    /// Returns the `.wtns` for what a client has sent. A `.wtns` is returned unchanged. Anything else is
    /// treated as an input, and the witness is generated from it.
    pub(crate) async fn witness(self: &Arc<Self>, sent: Bytes) -> Result<Bytes, NoWitness> {
        let core = if is_witness(&sent) { None } else { CORES.acquire().await.ok() };
        self.make_witness(sent, core).await
    }

    async fn make_witness(
        self: &Arc<Self>,
        sent: Bytes,
        core: Option<SemaphorePermit<'static>>,
    ) -> Result<Bytes, NoWitness> {
        if is_witness(&sent) {
            return Ok(sent);
        }
        if self.generator.is_none() {
            let cause = "that is no .wtns, and this circuit takes no inputs; send a witness, or give its config a wasm".into();
            return Err(NoWitness { cause, is_the_inputs_fault: true });
        }
        let own = self.clone();
        let generated = run_detached(move || {
            let _held_to_the_end = core;
            own.generator.as_ref().expect("it has one").generate(&sent)
        });
        let of_generator = |error: GeneratorError| NoWitness {
            cause: error.to_string(),
            is_the_inputs_fault: error.is_input_fault(),
        };
        let of_daemon = |cause| NoWitness { cause, is_the_inputs_fault: false };
        let generated = generated.await.map_err(|failure| of_daemon(failure.to_string()))?;
        let witness = generated.map_err(of_generator)?;
        self.source.key().check_witness_header(&witness).map_err(|error| {
            of_daemon(format!("the circuit's witness program does not fit its key: {error}"))
        })?;
        Ok(witness.into())
    }

    /// Checks and packs a `.wtns`. This reads no file.
    pub(crate) fn request(&self, witness: &[u8]) -> Result<Arc<dyn DecodedRequest>, BoxError> {
        let witness = self.source.key().witness(witness)?;
        Ok(Arc::new(CircomRequest::new(self.source.clone(), witness)?))
    }

    /// Runs the key's trial: proves the sample, and returns true. Without a sample, only loads the key, and
    /// returns false.
    pub(crate) async fn try_key(self: &Arc<Self>) -> Result<bool, Failure> {
        // A trial goes ahead of the queued jobs, and may evict any idle key.
        let class = JobClass { priority: Priority::HIGH, has_deadline: true, ..CLASS };
        let Some(sample) = self.sample.clone() else {
            return self.engine.preload(self.source.clone(), class).await.map(|_| false);
        };
        let of_sample = |cause| format!("its sample has failed: {cause}");
        let witness = self.make_witness(sample, None).await;
        let witness = witness.map_err(|error| Failure::Other(of_sample(error.cause)))?;
        let own = self.clone();
        let id = format!("trial-{}", self.source.name());
        match self.engine.try_key(id, class, move || own.request(&witness)).await {
            Err(Failure::Rejected(..)) if self.has_proved.load(Ordering::Relaxed) => {
                Err(Failure::Backend(
                    "the proof of its sample no longer verifies; use another backend".into(),
                ))
            }
            Err(Failure::Rejected(_, cause)) => Err(Failure::Other(of_sample(cause))),
            Err(failure) => Err(failure),
            Ok(()) => {
                self.has_proved.store(true, Ordering::Relaxed);
                Ok(true)
            }
        }
    }
}

impl Drop for OpenCircuit {
    fn drop(&mut self) {
        let (engine, name) = (self.engine.clone(), self.source.name());
        self.runtime.spawn(async move { engine.unload(&name).await });
    }
}
