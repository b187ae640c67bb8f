//! The benchmark harness: measures settings one after another, on one request and its key.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use proofbay_engine::{
    BackendChoice, BoxError, DecodedRequest, Engine, EngineSettings, Event, JobClass, KeySource,
    Phase, PhaseEvent, Timings,
};
use proofbay_filecoin::{CircuitId, Job, KeyFolder, Request, WitnessPath};
use proofbay_groth16::{
    BegunWitness, Fr, PackedWitness, Proof, Statement, TwoStepGenerator, Verifier, WitnessError,
};
use proofbay_plugin_api::{Capabilities, Priority};
use proofbay_prover::filecoin::{FilecoinKey, job_class};
use proofbay_prover::{Error, Prover};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::run::Run;
use crate::setting::Setting;

#[derive(clap::Args, Clone)]
pub(crate) struct HarnessArgs {
    /// The folder of keys [default: a throwaway key is made]
    #[arg(long, global = true, value_name = "DIR")]
    pub(crate) params: Option<PathBuf>,
    /// The backend's device to use
    #[arg(long, global = true, value_name = "ORDINAL", default_value_t = 0)]
    pub(crate) device: u32,
    /// How many proofs to make first, without counting them
    #[arg(long, global = true, value_name = "N", default_value_t = 1)]
    pub(crate) warmup: u16,
    /// How many proofs to time
    #[arg(long, global = true, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) repeats: u16,
}

pub(crate) struct Harness {
    pub(crate) args: HarnessArgs,
    pub(crate) circuit: CircuitId,
    request: Request,
    key: Arc<FilecoinKey>,
    runtime: Runtime,
    /// The engine, which the first measurement starts. Later measurements only swap its backend, so the
    /// key stays loaded.
    running: Option<RunningEngine>,
    scratch: TempDir,
}

struct RunningEngine {
    engine: Engine,
    phases: mpsc::Receiver<PhaseEvent>,
    /// Whether the current backend reads the key's file itself. The engine then holds none of the key's
    /// queries in memory.
    reads_key_file: bool,
}

impl Harness {
    /// `circuit_or_file` is a circuit's name or the path of a request file.
    pub(crate) fn new(args: &HarnessArgs, circuit_or_file: &str) -> Result<Self> {
        let scratch = TempDir::new()?;
        // SAFETY: no thread has been started yet.
        unsafe { proofbay_filecoin::isolate_upstream(&scratch.path().join("parents")) };
        let request = match circuit_or_file.parse() {
            Ok(circuit) => proofbay_filecoin::sample(circuit, None, 1)?,
            Err(unknown) if !Path::new(circuit_or_file).is_file() => {
                return Err(unknown).context("it is no request file either");
            }
            Err(_) => Request::from_file(&std::fs::read(circuit_or_file)?)
                .with_context(|| format!("request {circuit_or_file:?}"))?,
        };
        let circuit = Job::new(&request, WitnessPath::Native)?.circuit();
        let folder = KeyFolder::new(args.params.as_deref().unwrap_or(scratch.path()));
        if args.params.is_none()
            || !folder.is_production(circuit) && folder.verifier(circuit).is_ok()
        {
            let _ = writeln!(io::stderr(), "proving under a development key for {circuit}");
        }
        let key = Arc::new(FilecoinKey::new(circuit, &folder));
        let runtime = Runtime::new()?;
        Ok(Self { args: args.clone(), circuit, request, key, runtime, running: None, scratch })
    }

    /// Times `setting`. Each repeat proves the request's next partition. This fails unless every proof
    /// verifies.
    pub(crate) fn measure(&mut self, setting: &Setting) -> Result<Run> {
        let mut run = Run::new(self.circuit, setting, self.args.device)?;
        let _ = writeln!(io::stderr(), "measuring {}", run.label());
        self.install(setting)?;
        let RunningEngine { engine, phases, .. } =
            self.running.as_ref().expect("it has been installed");

        let warmup = usize::from(self.args.warmup);
        let rounds = warmup + usize::from(self.args.repeats);
        let job = Job::new(&self.request, setting.witness_path()?)?;
        let starts_early = setting.starts_early()?;
        let request = RepeatedJob { job, rounds, starts_early, key: self.key.clone() };
        let outcome = self.runtime.block_on(async {
            let usual = job_class(self.circuit.kind, Priority::NORMAL);
            engine.preload(self.key.clone(), usual).await?;
            let handle = engine.accept("bench".into(), JobClass { batches: false, ..usual })?;
            engine.prove(handle, || Ok(Arc::new(request))).await
        });

        // Each round's timings, and its time before the call. A witness's second step runs during the call.
        let mut rounds = vec![(Timings::default(), None); rounds];
        for phase in phases.try_iter() {
            let Some(round) = phase.partition else { continue };
            let (timings, before_call) = &mut rounds[round];
            timings.record(&phase);
            if phase.phase == Phase::Witness {
                before_call.get_or_insert(phase.duration);
            }
        }
        outcome.with_context(|| format!("{} gave no time", run.label()))?;
        for (timings, before_call) in &rounds[warmup..] {
            run.add(timings, before_call.unwrap_or_default() + timings.backend);
        }
        Ok(run)
    }

    /// Makes `setting` the engine's backend.
    fn install(&mut self, setting: &Setting) -> Result<()> {
        let mut choice = BackendChoice::default();
        choice.in_process = Some(setting.library.clone());
        choice.options = Some(setting.backend_options()?);
        choice.devices = vec![self.args.device.to_string()];
        let capabilities = setting.library.description().capabilities;
        let reads_key_file = capabilities.contains(Capabilities::READS_KEY_FILE);

        let Some(running) = &mut self.running else {
            if self.args.params.is_none() {
                self.make_key(setting)?;
            }
            self.running = Some(self.start(choice, reads_key_file)?);
            return Ok(());
        };
        // If the new backend needs the key in another form, unload the old form first, because two copies
        // of a large key do not fit in memory.
        if std::mem::replace(&mut running.reads_key_file, reads_key_file) != reads_key_file {
            self.runtime.block_on(running.engine.unload(&self.key.name()));
        }
        self.runtime.block_on(running.engine.swap(choice))?;
        Ok(())
    }

    fn start(&self, choice: BackendChoice, reads_key_file: bool) -> Result<RunningEngine> {
        // Partitions run one after another, so that none slows another down.
        let mut settings = EngineSettings::default();
        settings.lookahead = 0;
        settings.retry = false;
        settings.budget = u64::MAX;
        let engine = self.runtime.block_on(Engine::start(settings, 0, choice))?;
        let (sender, phases) = mpsc::channel();
        engine.subscribe(move |event| {
            if let Event::Phase(phase) = event {
                let _ = sender.send(phase.clone());
            }
        });
        Ok(RunningEngine { engine, phases, reads_key_file })
    }

    /// Makes a development key with the backend, or on the CPU if the backend cannot make keys.
    fn make_key(&self, setting: &Setting) -> Result<bool, Error> {
        let cpu = Prover::builder().params(self.scratch.path());
        let backend = cpu.clone().backend(&setting.backend).device(self.args.device);
        match backend.make_development_key(self.circuit, &|_, _| ()) {
            Err(Error::CannotMakeKeys) => cpu.make_development_key(self.circuit, &|_, _| ()),
            made => made,
        }
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        self.running.as_ref().inspect(|running| self.runtime.block_on(running.engine.stop()));
    }
}

/// A statement with one partition for each round of the benchmark. It cycles through the partitions of a
/// real job.
struct RepeatedJob {
    job: Job,
    rounds: usize,
    starts_early: bool,
    key: Arc<FilecoinKey>,
}

impl Statement for RepeatedJob {
    fn partitions(&self) -> usize {
        self.rounds
    }

    fn public_inputs(&self, round: usize) -> Vec<Fr> {
        self.job.public_inputs(round % self.job.partitions())
    }

    /// No check up front: generating a witness reports the same errors.
    fn check(&self, _: usize) -> Result<(), WitnessError> {
        Ok(())
    }

    fn witness(
        &self,
        round: usize,
        recycled: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError> {
        self.job.witness(round % self.job.partitions(), recycled)
    }

    fn in_two_steps(&self) -> Option<&dyn TwoStepGenerator> {
        (self.starts_early && self.job.in_two_steps().is_some()).then_some(self)
    }
}

impl TwoStepGenerator for RepeatedJob {
    fn begin(
        &self,
        round: usize,
        recycled: Option<PackedWitness>,
    ) -> Result<BegunWitness, WitnessError> {
        self.job.begin(round % self.job.partitions(), recycled)
    }

    fn finish(&self, round: usize, begun: BegunWitness) -> Result<PackedWitness, WitnessError> {
        self.job.finish(round % self.job.partitions(), begun)
    }
}

impl DecodedRequest for RepeatedJob {
    fn statement(&self) -> &dyn Statement {
        self
    }

    fn key(&self) -> Arc<dyn KeySource> {
        self.key.clone()
    }

    fn witness_bytes(&self) -> Result<u64, WitnessError> {
        self.job.witness_bytes()
    }

    fn pack(&self, _: &[Proof], _: &Verifier) -> Result<Vec<u8>, BoxError> {
        Ok(Vec::new())
    }
}
