//! The proof that every device must get right before it has work.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use bellperson::groth16::{create_proof, generate_random_parameters};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Bls12;
use ff::Field;
use proofbay_groth16::{CompiledCircuit, Fr, KeyFile, PackedWitness, Proof, from_backend};
use proofbay_plugin_api::{Error, ErrorClass, Priority};

use super::Reason;
use crate::KeyMaterial;
use crate::loader::memory_file;
use crate::worker::{Fault, Loan, Worker};

/// A small circuit, a key that is new for each daemon, and bellperson's proof under it.
pub(super) struct KnownAnswer {
    material: KeyMaterial,
    witness: PackedWitness,
    proof: Proof,
    /// What `material.path` names, for a backend that reads its key itself.
    _file: File,
}

impl KnownAnswer {
    pub(super) fn new() -> Result<Self, Reason> {
        let key = generate_random_parameters::<Bls12, _, _>(Chain, &mut rand::thread_rng())?;
        let mut bytes = Vec::new();
        key.write(&mut bytes)?;
        let file = memory_file("proofbay-known-answer", &bytes)?;
        let path = PathBuf::from(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        let circuit = CompiledCircuit::compile(Chain)?;
        // A proving key begins with its verifying key, so the file serves as both.
        let points = KeyFile::open(&path, &path, &circuit)?.decode(true, &|_, _| ())?;
        Ok(Self {
            material: KeyMaterial { circuit, points, path },
            witness: PackedWitness::from_circuit(Chain, None)?,
            proof: create_proof(Chain, &key, Fr::ZERO, Fr::ZERO)?,
            _file: file,
        })
    }

    pub(super) async fn examine(&self, worker: &Worker) -> Result<(), Fault> {
        let key = Loan { id: 0, pinned: false, material: &self.material };
        let never = std::future::pending();
        let proved = worker.prove(key, &[&self.witness], Priority::NORMAL, never, drop).await?;
        if proved.proofs().first().and_then(from_backend).as_ref() != Some(&self.proof) {
            let message = "its known-answer proof is wrong; do not use this backend on this device";
            return Err(Fault::Backend(Error::new(ErrorClass::INTERNAL, message)));
        }
        worker.forget(key.id).await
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
