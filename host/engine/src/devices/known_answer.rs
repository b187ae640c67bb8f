//! The known-answer test, which every worker must pass before it gets work, and again when idle.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bellperson::groth16::{create_proof, generate_random_parameters};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Bls12;
use ff::Field;
use proofbay_groth16::{CompiledCircuit, Fr, PackedWitness, Proof, from_backend};
use proofbay_keys::{KeyFile, KeyMaterial};
use proofbay_plugin_api::{Error, ErrorClass, Priority};
use proofbay_runtime::executor::{Executor, Fault, ProveCall, SharedKey};
use rustix::fs::MemfdFlags;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::BoxError;

/// A probe has hung if it is a worker's only call at the end of two such times in a row. A frozen
/// worker is thus told from one that has since got other work, which is left to the watchdog.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A small circuit, a key that is new for each engine, and bellperson's proof under it.
pub(super) struct KnownAnswer {
    key: SharedKey,
    witness: Arc<PackedWitness>,
    proof: Proof,
    /// What the key's path names, for a backend that reads its key itself.
    _file: File,
}

impl KnownAnswer {
    pub(super) fn new() -> Result<Self, BoxError> {
        let parameters = generate_random_parameters::<Bls12, _, _>(Chain, &mut rand::thread_rng())?;
        // Workers inherit the descriptor, so the path holds in each of them. They could not open it
        // through this process's `/proc/PID/fd`, which is closed where core dumps are forbidden.
        let file =
            File::from(rustix::fs::memfd_create("proofbay-known-answer", MemfdFlags::empty())?);
        parameters.write(&file)?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let circuit = CompiledCircuit::compile(Chain)?;
        // A proving key begins with its verifying key, so the file serves as both.
        let points = KeyFile::open(&path, &path, &circuit)?.decode(true, &|_, _| ())?;
        let material = Arc::new(KeyMaterial { circuit, points, path });
        Ok(Self {
            key: SharedKey {
                id: 0,
                evictable: true,
                lockable_bytes: proofbay_plugin_api::Loading::IN_MEMORY,
                material,
            },
            witness: Arc::new(PackedWitness::from_circuit(Chain, None)?),
            proof: create_proof(Chain, &parameters, Fr::ZERO, Fr::ZERO)?,
            _file: file,
        })
    }

    /// Tests an idle worker. A lack of device memory is no fault of the worker's.
    pub(super) async fn probe(&self, executor: &dyn Executor) -> Result<(), Fault> {
        let mut test = std::pin::pin!(self.test(executor));
        let mut was_alone = false;
        loop {
            match timeout(PROBE_TIMEOUT, &mut test).await {
                Ok(Err(fault)) if fault.class() == ErrorClass::OUT_OF_MEMORY => return Ok(()),
                Ok(outcome) => return outcome,
                Err(_) if executor.pending_calls() > 1 => was_alone = false,
                Err(_) if !was_alone => was_alone = true,
                Err(_) => {
                    return Err(Fault::Died(format!("gave no answer in {:?}", 2 * PROBE_TIMEOUT)));
                }
            }
        }
    }

    /// The key stays on the device until another needs its room, and never evicts one itself.
    pub(super) async fn test(&self, executor: &dyn Executor) -> Result<(), Fault> {
        executor.preload_key(&self.key).await?;
        let call = ProveCall {
            key: self.key.clone(),
            witnesses: vec![self.witness.clone()],
            // The way that the most urgent jobs take.
            priority: Priority::CRITICAL,
            cancel: CancellationToken::new(),
            on_phase: Box::new(drop),
        };
        let proved = executor.prove(call).await?;
        if proved.proofs.first().and_then(from_backend).as_ref() != Some(&self.proof) {
            let message = "its known-answer proof is wrong; do not use this backend on this device";
            return Err(Fault::Backend(Error::new(ErrorClass::INTERNAL, message)));
        }
        Ok(())
    }
}

/// x ← x·(x + bit), 120 times: zeros, ones and wide values in every query.
#[derive(Clone, Copy)]
struct Chain;

impl Circuit<Fr> for Chain {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut value = Fr::from(3);
        let mut x = cs.alloc_input(|| "", || Ok(value))?;
        for step in 0..120u64 {
            let bit_value = Fr::from(u64::from(step.count_ones() % 2));
            let bit = cs.alloc(|| "", || Ok(bit_value))?;
            cs.enforce(|| "", |lc| lc + bit, |lc| lc + CS::one() - bit, |lc| lc);
            value *= value + bit_value;
            let next = cs.alloc(|| "", || Ok(value))?;
            cs.enforce(|| "", |lc| lc + x, |lc| lc + x + bit, |lc| lc + next);
            x = next;
        }
        Ok(())
    }
}
