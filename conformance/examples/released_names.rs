//! A program written against release 0.1, which must build and run unchanged in every later release.
//! It names each item that that release exported, and proves by both of its ways.

#![allow(deprecated, unused_imports)]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use proofbay_backend_common::{
    Accumulators, Curve, Domain, Field, Term, assemble, bit_products, evaluate, fr, msm, scalar,
    signed_digit, witness_sum,
};
use proofbay_backend_cpu::{Cpu, CpuKey};
use proofbay_conformance::cases::{Case, LIST_VERSION, SILENT_CASE, Subject, Unclaimed};
use proofbay_conformance::{Fixture, KeyPoints, Shape, Spec, Synthetic, Values};
use proofbay_engine::{
    Assignment, BackendChoice, BackendStatus, Condition, Device, DeviceStatus, Engine, Failure,
    JobTimes, KeyMaterial, KeySource, KeyStatus, Kind, Library, LibraryFile, LoadError, LoadedKey,
    OUTPUT_TARGET, OptionError, Prepared, ProveError, Reason, Rejection, Reservation,
    SEARCH_PATH_VARIABLE, SearchPath, Settings, Status, TIMING_TARGET, Ticket, Timings,
    WORKER_ARGUMENT, clock, memory_limit, nearest, parse_option, run_worker,
};
use proofbay_filecoin::{
    CircuitId, CircuitVisitor, Envelope, Job, KeyFolder, Kind as FilecoinKind, Listing,
    MAX_REQUEST_BYTES, MakeKeyError, ProofError, Request, RequestError, SampleError, SectorSize,
    UnknownCircuit, WitnessPath, cache_folder, sample, upstream_verifies, warm_up,
};
use proofbay_groth16::{
    AggregateError, Aggregator, CompileError, CompiledCircuit, Draft, Fr, Image, KeyDamage,
    KeyError, KeyFile, PROOF_BYTES, PackedWitness, Progress, Proof, ProvingKey, SetupError,
    Statement, Tape, Verifier, WholeFile, WitnessError, from_backend, setup,
};
use proofbay_plugin_api::Priority;

const KIND: Kind = Kind { name: "square", batches: false };

/// Partition k says that (k + 2)² is a square. Its key is in this folder.
#[derive(Clone)]
struct Squares(PathBuf);

impl Circuit<Fr> for &Squares {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let square = cs.alloc_input(|| "", || Err(SynthesisError::AssignmentMissing))?;
        let root = cs.alloc(|| "", || Err(SynthesisError::AssignmentMissing))?;
        cs.enforce(|| "", |lc| lc + root, |lc| lc + root, |lc| lc + square);
        Ok(())
    }
}

impl Statement for Squares {
    fn partitions(&self) -> usize {
        3
    }

    fn public_inputs(&self, k: usize) -> Vec<Fr> {
        vec![Fr::from((k as u64 + 2).pow(2))]
    }

    fn check(&self, _: usize) -> Result<(), WitnessError> {
        Ok(())
    }

    fn witness(
        &self,
        k: usize,
        spent: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError> {
        let mut tape = Tape::default();
        tape.input(self.public_inputs(k)[0]);
        tape.scalar(Fr::from(k as u64 + 2));
        PackedWitness::from_tapes(&tape, 0, |_, _| Ok(()), spent)
    }
}

impl KeySource for Squares {
    fn name(&self) -> String {
        "squares".into()
    }

    fn kind(&self) -> Kind {
        KIND
    }

    fn pinned(&self) -> bool {
        true
    }

    fn modified(&self) -> Option<SystemTime> {
        None
    }

    fn compile(&self) -> Result<CompiledCircuit, Reason> {
        Ok(Draft::record(self, |_| false)?.link()?)
    }

    fn read(&self, circuit: CompiledCircuit) -> Result<(KeyMaterial, Verifier), Reason> {
        let path = self.0.join("params");
        let points =
            KeyFile::open(&path, &self.0.join("vk"), &circuit)?.decode(true, &|_, _| ())?;
        Ok((KeyMaterial { circuit, points, path }, Verifier::read(&self.0.join("vk"))?))
    }
}

impl Assignment for Squares {
    fn statement(&self) -> &dyn Statement {
        self
    }

    fn key(&self) -> Arc<dyn KeySource> {
        Arc::new(self.clone())
    }

    fn witness_bytes(&self) -> Result<u64, WitnessError> {
        Ok(self.witness(0, None)?.image().size())
    }

    fn pack(&self, proofs: &[Proof], _: &Verifier) -> Result<Vec<u8>, Reason> {
        let mut bytes = Vec::new();
        proofs.iter().try_for_each(|proof| proof.write(&mut bytes))?;
        Ok(bytes)
    }
}

fn in_this_process(squares: &Squares) -> Result<Vec<Proof>, Reason> {
    let device = Device::open(&Library::built_in::<Cpu>()?, 0, 1, &[])?;
    let file = File::create_new(squares.0.join("params"))?;
    let multiplier = device.fixed_base().ok_or("no fixed base")?;
    let vk = setup(&squares.compile()?, &multiplier, &mut rand::rngs::OsRng, &file, &|_, _| ())?;
    WholeFile::write(&squares.0.join("vk"), &vk)?;

    let (material, verifier) = squares.read(squares.compile()?)?;
    // SAFETY: a key's memory is never written again.
    let points = unsafe { Image::from_fd(material.points.image().fd().try_clone_to_owned()?) }?;
    let material = KeyMaterial { points: ProvingKey::from_image(points), ..material };
    let key: LoadedKey = device.load_key(Arc::new(material))?;
    let (proofs, Timings { check: _, synthesis: _, backend, verification: _, phases }) =
        Prepared::new(squares)?.prove(&key, &verifier, &|| ())?;
    assert!(!backend.is_zero() && !phases.is_empty());
    Ok(proofs)
}

async fn in_a_worker(squares: &Squares) -> Result<Vec<Proof>, Reason> {
    let engine = Engine::start(Settings::default(), 1, BackendChoice::default()).await?;
    engine.until_health_is(true).await;
    engine.configure(Settings::default());
    assert!(!engine.preload(squares.key()).await?);
    engine.swap(BackendChoice::default()).await?;
    engine.recall_retired();

    let reservation: Reservation = engine.reserve(100, Priority::NORMAL)?;
    let ticket: Arc<Ticket> = engine.accept("old".into(), KIND, Priority::NORMAL, reservation)?;
    assert!(ticket.position() == 0 && !ticket.is_running());
    let assignment: Arc<dyn Assignment> = Arc::new(squares.clone());
    let bytes = engine.prove(ticket.clone(), || Ok(assignment)).await?;
    assert!(!ticket.times().backend.is_zero());

    let Status { devices, keys, .. } = engine.status();
    assert!(devices[0].condition == Condition::Ready && devices[0].proofs == 3);
    assert!(devices[0].trouble.is_none() && devices[0].worker_pid.is_some() && keys[0].on_device);
    engine.forget_keys();
    assert_eq!(engine.evict("squares").await?, None);
    engine.stop().await;
    Ok(bytes.chunks(PROOF_BYTES).map(Proof::read).collect::<Result<_, _>>()?)
}

fn main() -> Result<(), Reason> {
    if std::env::args().nth(1).as_deref() == Some(WORKER_ARGUMENT) {
        match run_worker::<Cpu>()? {}
    }
    let folder = tempfile::tempdir()?;
    let squares = Squares(folder.path().into());
    let direct = in_this_process(&squares)?;
    let queued = tokio::runtime::Runtime::new()?.block_on(in_a_worker(&squares))?;

    let verifier = Verifier::read(&squares.0.join("vk"))?;
    let proofs = direct.iter().enumerate().chain(queued.iter().enumerate());
    let valid = proofs.filter(|(k, proof)| verifier.verify(proof, &squares.public_inputs(*k)));
    println!("{} proofs verify", valid.count());
    Ok(())
}
