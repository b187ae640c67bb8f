//! One request and its key, on which settings are measured one after another.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use proofbay_engine::{Device, KeyMaterial, Timings};
use proofbay_filecoin::{CircuitId, Job, KeyFolder, Request, WitnessPath};
use proofbay_groth16::{CompiledCircuit, Statement, Verifier, from_backend};
use proofbay_plugin_api::{Call, Phase, Priority};
use tempfile::TempDir;

use crate::run::Run;
use crate::setting::Setting;

#[derive(clap::Args, Clone)]
pub(crate) struct Work {
    /// The folder of keys [default: a throwaway key is made]
    #[arg(long, global = true, value_name = "DIR")]
    params: Option<PathBuf>,
    /// The backend's device to use
    #[arg(long, global = true, value_name = "ORDINAL", default_value_t = 0)]
    pub(crate) device: u32,
    /// Proofs that are made first and not counted
    #[arg(long, global = true, value_name = "N", default_value_t = 1)]
    warmup: u16,
    /// Proofs that are counted
    #[arg(long, global = true, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
}

pub(crate) struct Workbench {
    pub(crate) work: Work,
    request: Request,
    pub(crate) circuit: CircuitId,
    scratch: TempDir,
    /// The key, and whether its queries are decoded. A large one fits in memory only once.
    key: Option<(Arc<KeyMaterial>, Verifier, bool)>,
}

impl Workbench {
    /// `subject` is a circuit's name or a request file.
    pub(crate) fn new(work: &Work, subject: &str) -> Result<Self> {
        let scratch = TempDir::new()?;
        if std::env::var_os("FIL_PROOFS_PARENT_CACHE").is_none() {
            // SAFETY: no thread has been started yet. Sealing a sample then stays out of a real
            // sealer's folder.
            unsafe { std::env::set_var("FIL_PROOFS_PARENT_CACHE", scratch.path()) };
        }
        let request = match subject.parse() {
            Ok(circuit) => proofbay_filecoin::sample(circuit, None, 1)?,
            Err(unknown) if !Path::new(subject).is_file() => {
                return Err(unknown).context("it is no request file either");
            }
            Err(_) => Request::from_file(&std::fs::read(subject)?)
                .with_context(|| format!("request {subject:?}"))?,
        };
        let circuit = Job::new(&request, WitnessPath::Native)?.circuit();
        Ok(Self { work: work.clone(), request, circuit, scratch, key: None })
    }

    /// Each repeat proves the request's next partition, and fails unless the proof verifies.
    pub(crate) fn measure(&mut self, setting: &Setting) -> Result<Run> {
        let mut run = Run::new(self.circuit, setting, self.work.device)?;
        eprintln!("measuring {}", run.label());
        let (threads, options) = (rayon::current_num_threads(), setting.backend_options()?);
        let device = Device::open(&setting.library, self.work.device, threads, &options)?;
        let job = Job::new(&self.request, setting.witness_path()?)?;
        let Work { warmup, repeats, .. } = self.work;
        let (material, verifier, _) = self.key_for(&device)?;
        let (key, mut spent) = (device.load_key(material.clone())?, None);

        for round in 0..usize::from(warmup) + usize::from(repeats) {
            let (partition, timings) = (round % job.partitions(), Mutex::new(Timings::default()));
            let listener = |phase: Phase<'_>| {
                let time = std::time::Duration::from_nanos(phase.nanoseconds);
                timings
                    .lock()
                    .map(|mut timings| timings.add_phase(&phase.name, time))
                    .unwrap_or_default();
            };
            let start = Instant::now();
            let witness = job.witness(partition, spent)?;
            let synthesis = start.elapsed();
            let proofs = key.prove(
                &[&witness],
                &Call::new(Priority::NORMAL, &AtomicBool::new(false), &listener),
            )?;
            let backend = start.elapsed() - synthesis;

            let verifies = from_backend(&proofs[0])
                .is_some_and(|proof| verifier.verify(&proof, &job.public_inputs(partition)));
            ensure!(
                verifies,
                "{} gave a proof that does not verify, so its time means nothing",
                run.label()
            );
            if round >= warmup.into() {
                run.add(&Timings { synthesis, backend, ..timings.into_inner()? });
            }
            spent = Some(witness);
        }
        Ok(run)
    }

    fn key_for(&mut self, device: &Device) -> Result<&(Arc<KeyMaterial>, Verifier, bool)> {
        let (circuit, with_queries) = (self.circuit, device.needs_queries());
        let key = match self.key.take().filter(|key| key.2 == with_queries) {
            Some(key) => key,
            None => {
                let keys =
                    KeyFolder::new(self.work.params.as_deref().unwrap_or(self.scratch.path()));
                let compiled = circuit.compile(proofbay_filecoin::cache_folder().as_deref())?;
                if self.work.params.is_none() {
                    make_key(&keys, circuit, &compiled, device)?;
                }
                let points = keys.open(circuit, &compiled)?.decode(with_queries, &|_, _| ())?;
                let path = std::path::absolute(keys.params_path(circuit))?;
                (
                    Arc::new(KeyMaterial { circuit: compiled, points, path }),
                    keys.verifier(circuit)?,
                    with_queries,
                )
            }
        };
        Ok(self.key.insert(key))
    }
}

/// On the device if it can, and else on the CPU.
fn make_key(
    keys: &KeyFolder,
    circuit: CircuitId,
    compiled: &CompiledCircuit,
    device: &Device,
) -> Result<()> {
    let cpu = Setting::new("cpu", &[])?;
    let cpu = Device::open(&cpu.library, 0, rayon::current_num_threads(), &[])?;
    let backend = device
        .fixed_base()
        .or_else(|| cpu.fixed_base())
        .context("no backend can make a key; give --params")?;
    Ok(keys.setup(circuit, compiled, &backend, &|_, _| ()).map(drop)?)
}
