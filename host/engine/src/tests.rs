//! The whole engine, on the CPU backend in this process.

use std::sync::Arc;

use bellperson::groth16::generate_random_parameters;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Bls12;
use futures_util::FutureExt;
use parking_lot::Mutex;
use proofbay_groth16::{
    CompiledCircuit, Fr, PackedWitness, Proof, Statement, Verifier, WitnessError,
};
use proofbay_keys::KeyPaths;
use proofbay_keys::KeyReader;
use proofbay_plugin_api::Priority;
use proofbay_runtime::Library;
use tempfile::NamedTempFile;

use crate::{BackendChoice, BoxError, DecodedRequest, Engine, Event, Failure, JobClass, KeySource};
use crate::{EngineSettings, Phase};

const CLASS: JobClass = JobClass { batches: true, ..JobClass::new("square") };

/// The input, 9, is the square of a secret.
struct Square;

impl Circuit<Fr> for Square {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let root = cs.alloc(|| "", || Ok(Fr::from(3)))?;
        let square = cs.alloc_input(|| "", || Ok(Fr::from(9)))?;
        cs.enforce(|| "", |lc| lc + root, |lc| lc + root, |lc| lc + square);
        Ok(())
    }
}

struct SquareKey(NamedTempFile);

impl KeySource for SquareKey {
    fn name(&self) -> String {
        "square".into()
    }

    fn files(&self) -> Arc<dyn KeyReader> {
        Arc::new(KeyPaths::of_params(self.0.path()))
    }

    fn compile(&self) -> Result<CompiledCircuit, BoxError> {
        Ok(CompiledCircuit::compile(Square)?)
    }
}

/// A request of which only the first partition is sound. Reading its files and packing it both fail.
struct Request {
    key: Arc<SquareKey>,
    partitions: usize,
    /// Whether `has_files` panics. That method runs on one of the engine's own tasks.
    panics: bool,
}

impl Request {
    fn decoder(
        partitions: usize,
        panics: bool,
    ) -> impl FnOnce() -> Result<Arc<dyn DecodedRequest>, BoxError> {
        move || {
            let file = NamedTempFile::new()?;
            generate_random_parameters::<Bls12, _, _>(Square, &mut rand::thread_rng())?
                .write(file.as_file())?;
            Ok(Arc::new(Self { key: Arc::new(SquareKey(file)), partitions, panics }))
        }
    }
}

impl Statement for Request {
    fn partitions(&self) -> usize {
        self.partitions
    }

    fn public_inputs(&self, _: usize) -> Vec<Fr> {
        vec![Fr::from(9)]
    }

    fn check(&self, partition: usize) -> Result<(), WitnessError> {
        if partition == 0 { Ok(()) } else { Err(WitnessError::Refused("unsound".into())) }
    }

    fn witness(&self, k: usize, _: Option<PackedWitness>) -> Result<PackedWitness, WitnessError> {
        self.check(k).map(|()| PackedWitness::from_circuit(Square, None).unwrap())
    }
}

impl DecodedRequest for Request {
    fn statement(&self) -> &dyn Statement {
        self
    }

    fn key(&self) -> Arc<dyn KeySource> {
        self.key.clone()
    }

    fn witness_bytes(&self) -> Result<u64, WitnessError> {
        Ok(4096)
    }

    fn has_files(&self) -> bool {
        assert!(!self.panics, "on purpose");
        true
    }

    fn read_files(&self) -> Result<(), BoxError> {
        Err("its files are missing".into())
    }

    fn pack(&self, _: &[Proof], _: &Verifier) -> Result<Vec<u8>, BoxError> {
        Err("it cannot be packed".into())
    }
}

async fn start(settings: EngineSettings) -> Engine {
    let in_process = Some(Library::built_in::<proofbay_backend_cpu::Cpu>().unwrap());
    Engine::start(settings, 1, BackendChoice { in_process, ..Default::default() }).await.unwrap()
}

async fn prove(engine: &Engine, panics: bool) -> Result<Vec<u8>, Failure> {
    let job = engine.accept("job".into(), CLASS)?;
    engine.prove(job, Request::decoder(1, panics)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trial_proves_only_the_first_partition_and_stopping_frees_its_key() {
    let engine = start(EngineSettings::default()).await;
    let events = Arc::new(Mutex::new(Vec::new()));
    let seen = events.clone();
    engine.subscribe(move |event| seen.lock().push(event.clone()));
    engine.try_key("trial".into(), CLASS, Request::decoder(3, false)).await.unwrap();
    let is_of_the_key = |event: &Event| match event {
        Event::Phase(event) => event.phase == Phase::KeyRead,
        event => matches!(event, Event::KeyProgress { .. } | Event::KeyRead { .. }),
    };
    assert!(events.lock().iter().all(is_of_the_key), "{events:?}");
    assert!(engine.status().keys[0].on_device);

    engine.stop().await;
    assert_eq!(engine.status().key_bytes, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_can_subscribe() {
    let engine = start(EngineSettings::default()).await;
    let heard = Arc::new(Mutex::new(Vec::new()));
    let own_heard = heard.clone();
    let once = Mutex::new(Some(engine.clone()));
    engine.subscribe(move |_| {
        let Some(engine) = once.lock().take() else { return };
        let heard = own_heard.clone();
        engine.subscribe(move |event| {
            if let Event::KeyChanged { name } = event {
                heard.lock().push(name.clone());
            }
        });
    });
    for name in ["first", "second"] {
        engine.emit(Event::KeyChanged { name: name.into() });
    }
    assert_eq!(*heard.lock(), ["second"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_can_wait_for_room_even_after_a_stop() {
    let engine =
        start(EngineSettings { budget: 128 << 20, max_queue: 1, ..EngineSettings::default() })
            .await;
    let job = engine.accept("job".into(), CLASS).unwrap();
    let mut place = Box::pin(engine.until_room_in_queue(Priority::NORMAL));
    assert!((&mut place).now_or_never().is_none());
    drop(job);
    place.await;

    engine.stop().await;
    let reservation = engine.reserve(4 << 20, Priority::NORMAL).unwrap();
    let mut room = Box::pin(engine.until_room_for_request(4 << 20, Priority::NORMAL));
    assert!((&mut room).now_or_never().is_none());
    // This request can never fit, so the wait ends at once.
    assert!(engine.until_room_for_request(1 << 30, Priority::NORMAL).now_or_never().is_some());
    drop(reservation);
    room.await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_any_part_of_the_engine_fails_every_job() {
    for part in ["a job's task", "the task that performs actions", "the scheduler"] {
        let engine = start(EngineSettings::default()).await;
        let waiting = engine.accept("waiting".into(), CLASS).unwrap();
        match part {
            "a job's task" => drop(prove(&engine, true).await),
            "the scheduler" => {
                let caller = engine.clone();
                std::thread::spawn(move || caller.update(|_| panic!())).join().unwrap_err();
            }
            // Ending a job twice makes the task that performs actions panic.
            _ => engine.update(|scheduler| {
                let job = Arc::new(crate::job::SubmittedJob::new(String::new(), CLASS));
                job.finish(Ok(()));
                let id = scheduler.accept_trial(job, "".into(), CLASS);
                scheduler.cancel(id);
            }),
        }
        let failure = engine.until_failed().await;
        assert!(matches!(failure, Failure::Panicked(_)), "{part}: {failure}");
        for outcome in [waiting.outcome().await, prove(&engine, false).await.map(drop)] {
            assert_eq!(outcome.unwrap_err().to_string(), failure.to_string(), "{part}");
        }
        engine.stop().await;
    }
}
