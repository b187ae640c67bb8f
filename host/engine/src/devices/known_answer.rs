//! The known-answer test, which every worker must pass before it gets work.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use bellperson::groth16::{create_proof, generate_random_parameters};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Bls12;
use ff::Field;
use proofbay_groth16::{CompiledCircuit, Fr, KeyFile, PackedWitness, Proof, from_backend};
use proofbay_plugin_api::{Error, ErrorClass, Priority};
use proofbay_runtime::KeyMaterial;
use proofbay_runtime::executor::{Executor, Fault, ProveCall, SharedKey};
use rustix::fs::MemfdFlags;
use tokio_util::sync::CancellationToken;

use crate::BoxError;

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
        let file =
            File::from(rustix::fs::memfd_create("proofbay-known-answer", MemfdFlags::CLOEXEC)?);
        parameters.write(&file)?;
        let path = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        let circuit = CompiledCircuit::compile(Chain)?;
        // A proving key begins with its verifying key, so the file serves as both.
        let points = KeyFile::open(&path, &path, &circuit)?.decode(true, &|_, _| ())?;
        let material = Arc::new(KeyMaterial { circuit, points, path });
        Ok(Self {
            key: SharedKey { id: 0, evictable: true, material },
            witness: Arc::new(PackedWitness::from_circuit(Chain, None)?),
            proof: create_proof(Chain, &parameters, Fr::ZERO, Fr::ZERO)?,
            _file: file,
        })
    }

    pub(super) async fn test(&self, executor: &dyn Executor) -> Result<(), Fault> {
        let call = ProveCall {
            key: self.key.clone(),
            witnesses: vec![self.witness.clone()],
            priority: Priority::NORMAL,
            cancel: CancellationToken::new(),
            on_phase: Box::new(drop),
        };
        let proved = executor.prove(call).await?;
        if proved.proofs.first().and_then(from_backend).as_ref() != Some(&self.proof) {
            let message = "its known-answer proof is wrong; do not use this backend on this device";
            return Err(Fault::Backend(Error::new(ErrorClass::INTERNAL, message)));
        }
        executor.drop_key(self.key.id).await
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
