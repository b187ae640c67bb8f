//! The known-answer test, which every worker must pass before it gets work, and again when idle.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bellperson::groth16::{create_proof, generate_parameters};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, G1Projective, G2Projective};
use ff::Field;
use group::Group;
use proofbay_groth16::powers::root_of_unity;
use proofbay_groth16::{CompiledCircuit, Fr, PackedWitness, Proof, from_backend};
use proofbay_keys::{KeyFile, KeyMaterial, ProvingKey, coset_logarithms};
use proofbay_lanes::convert::{Point, from_abi};
use proofbay_plugin_api::{Basis, Error, ErrorClass, G1, Loading, Priority};
use proofbay_runtime::executor::{Executor, Fault, KeyId, ProveCall, SharedKey, Witnesses};
use rustix::fs::MemfdFlags;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::BoxError;

/// Each probe gets two of these timeouts. If the worker has taken a job meanwhile, the watchdog judges
/// the worker instead.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// A small circuit, a random key that is generated for each engine, and the expected proof, which
/// bellperson makes.
pub(super) struct KnownAnswer {
    key: SharedKey,
    /// The same key in coset form, which gives the same proof.
    coset_key: SharedKey,
    witness: Arc<PackedWitness>,
    proof: Proof,
    /// Keeps open the in-memory file that the key's path names, for a backend that reads the key file
    /// itself.
    _file: File,
}

impl KnownAnswer {
    pub(super) fn new() -> Result<Self, BoxError> {
        let [alpha, beta, gamma, delta, tau] = [(); 5].map(|()| Fr::random(rand::thread_rng()));
        let (g1, g2) = (G1Projective::generator(), G2Projective::generator());
        let parameters =
            generate_parameters::<Bls12, _>(Chain, g1, g2, alpha, beta, gamma, delta, tau)?;
        // Workers inherit the descriptor, so this path is valid in each of them. They could not open the
        // file through this process's `/proc/PID/fd`, which is inaccessible when core dumps are disabled.
        let file =
            File::from(rustix::fs::memfd_create("proofbay-known-answer", MemfdFlags::empty())?);
        parameters.write(&file)?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let circuit = CompiledCircuit::compile(Chain)?;
        // A proving key begins with its verifying key, so the file serves as both.
        let points = KeyFile::open(&path, &path, &circuit)?.decode(true, &|_, _| ())?;
        let coset_points = in_coset_form(&points, &circuit, delta, tau)?;
        let key = |id, points| SharedKey {
            id,
            evictable: true,
            lockable_bytes: Loading::IN_MEMORY,
            material: Arc::new(KeyMaterial {
                circuit: circuit.clone(),
                points,
                path: path.clone(),
            }),
        };
        Ok(Self {
            key: key(0, points),
            coset_key: key(KeyId::MAX, coset_points),
            witness: Arc::new(PackedWitness::from_circuit(Chain, None)?),
            proof: create_proof(Chain, &parameters, Fr::ZERO, Fr::ZERO)?,
            _file: file,
        })
    }

    /// Tests an idle worker, on the path of the most urgent jobs. Running out of device memory is not the worker's fault, and counts as a
    /// pass.
    pub(super) async fn probe(&self, executor: &dyn Executor) -> Result<(), Fault> {
        let mut test = std::pin::pin!(self.test_under(&self.key, Priority::CRITICAL, executor));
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

    /// Tests a new worker at two priorities, because a backend may run other kernels for a critical call.
    /// The key stays on the device until another key needs the memory, and never evicts another key.
    pub(super) async fn test(&self, executor: &dyn Executor) -> Result<(), Fault> {
        self.test_under(&self.key, Priority::CRITICAL, executor).await?;
        self.test_under(&self.key, Priority::NORMAL, executor).await
    }

    /// Runs the test under the coset key. Under a real coset key a wrong proof looks like a false
    /// witness, so the backend is not blamed for it. Only this test keeps a backend that is wrong under
    /// such keys from serving.
    pub(super) async fn test_coset_form(&self, executor: &dyn Executor) -> Result<(), Fault> {
        self.test_under(&self.coset_key, Priority::NORMAL, executor).await?;
        executor.drop_key(self.coset_key.id).await
    }

    /// Takes the test's key off a device, until the next probe.
    pub(super) async fn unload(&self, executor: &dyn Executor) -> Result<(), Fault> {
        executor.drop_key(self.key.id).await
    }

    async fn test_under(
        &self,
        key: &SharedKey,
        priority: Priority,
        executor: &dyn Executor,
    ) -> Result<(), Fault> {
        executor.preload_key(key).await?;
        let call = ProveCall {
            key: key.clone(),
            witnesses: Witnesses::Batch(vec![self.witness.clone()]),
            priority,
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

fn in_coset_form(
    plain: &ProvingKey,
    circuit: &CompiledCircuit,
    delta: Fr,
    tau: Fr,
) -> std::io::Result<ProvingKey> {
    let plain = plain.view();
    let n = circuit.view().domain_size();
    let base = G1Projective::generator() * delta.invert().unwrap_or(Fr::ZERO);
    ProvingKey::generate(&circuit.view(), Basis::Coset, |[alpha, h, l, a], [beta, b]| {
        alpha[0] = plain.alpha;
        beta[0] = plain.beta;
        l.copy_from_slice(&plain.l);
        a.copy_from_slice(&plain.a);
        b.copy_from_slice(&plain.b);
        for (point, logarithm) in
            h.iter_mut().zip(coset_logarithms(n, root_of_unity(2 * n), tau, 0..n))
        {
            *point = G1::from_affine(&(base * from_abi(logarithm)).into());
        }
    })
}

/// The test circuit: x ← x·(x + bit), 120 times. It gives every query zeros, ones and full-width scalars.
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
