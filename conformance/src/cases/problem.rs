//! A circuit with a known key, and witnesses with the proofs that they must give.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use proofbay_groth16::{CompiledCircuit, PackedWitness};
use proofbay_keys::KeyForm;
use proofbay_plugin_api::{Call, Capabilities, Loading, Phase, Priority, Proof};
use proofbay_runtime::{BackendInfo, LoadedKey, OpenDevice};

use super::{Subject, Unclaimed, prove, prove_in};
use crate::KeyPoints;
use crate::oracle::{Form, KnownKey, compare};
use crate::tiled::{Layout, Tiled, Writing};

/// Rows of a circuit that is cheap enough to prove thousands of times.
pub(super) const TINY: usize = 60;
/// Rows of a circuit whose proof takes long enough to have distinct phases.
pub(super) const SMALL: usize = 2000;
/// Rows of a circuit that is large enough to fill the buckets of an MSM on a CPU.
pub(super) const AT_SIZE: usize = 60_000;

pub(crate) struct Problem {
    pub(super) circuit: Tiled,
    pub(super) key: KnownKey,
}

pub(crate) struct Example {
    pub(crate) witness: PackedWitness,
    expected: Proof,
}

impl Subject {
    /// The form in which this backend accepts a key that is not derived.
    pub(super) fn plain_form(&self) -> Form {
        self.require(Capabilities::READS_KEY_FILE).map_or(Form::Plain, |()| Form::File)
    }

    pub(super) fn derived_form(&self) -> Result<Form> {
        ensure!(BackendInfo::of(&self.library).key_forms().best == KeyForm::Derived, Unclaimed);
        Ok(Form::Derived)
    }

    pub(super) fn max_batch(&self) -> usize {
        self.library.description().max_batch.max(1) as usize
    }

    pub(crate) fn problem(&self, layout: Layout) -> Result<Problem> {
        self.problem_with(layout, KeyPoints::Distinct, self.plain_form())
    }

    pub(super) fn problem_with(
        &self,
        layout: Layout,
        sort: KeyPoints,
        form: Form,
    ) -> Result<Problem> {
        let circuit = Tiled::new(layout, self.seed);
        Ok(Problem { key: KnownKey::new(circuit.compile()?, sort, form, self.seed)?, circuit })
    }
}

impl Problem {
    /// The same circuit under another key.
    pub(super) fn with_other_key(&self, subject: &Subject, number: u64) -> Result<KnownKey> {
        let seed = subject.seed.wrapping_add(number);
        KnownKey::new(self.compiled().clone(), KeyPoints::Distinct, subject.plain_form(), seed)
    }

    pub(super) fn compiled(&self) -> &CompiledCircuit {
        &self.key.material.circuit
    }

    pub(crate) fn load(&self, device: &Arc<OpenDevice>) -> Result<LoadedKey> {
        Ok(device.load_key(self.key.material.clone(), Loading::default())?)
    }

    pub(crate) fn example(&self, number: u64) -> Result<Example> {
        Ok(Example::new(&self.key, self.circuit.witness(number, Writing::Packed, None)?))
    }

    pub(super) fn examples(&self, count: usize) -> Result<Vec<Example>> {
        (0..count as u64).map(|number| self.example(number)).collect()
    }

    /// Loads the key, and proves one witness.
    pub(super) fn load_and_prove(&self, device: &Arc<OpenDevice>) -> Result<()> {
        self.example(0)?.prove(&self.load(device)?)
    }
}

impl Example {
    pub(super) fn new(key: &KnownKey, witness: PackedWitness) -> Self {
        Self { expected: key.proof(&witness), witness }
    }

    pub(crate) fn check(&self, proof: &Proof) -> Result<()> {
        compare(proof, &self.expected, "the trapdoor's")
    }

    pub(super) fn prove(&self, key: &LoadedKey) -> Result<()> {
        self.prove_at(Priority::NORMAL, key)
    }

    pub(super) fn prove_at(&self, priority: Priority, key: &LoadedKey) -> Result<()> {
        let never = AtomicBool::new(false);
        self.check(&prove_in(key, &[&self.witness], &Call::new(priority, &never, &|_| ()))?[0])
    }

    /// Proves this example while `meanwhile` runs on another thread. After its first phase, the call is
    /// paused until `meanwhile` returns, for at most `patience`. Returns whether `meanwhile` returned in
    /// that time.
    pub(super) fn prove_around(
        &self,
        key: &LoadedKey,
        patience: Duration,
        meanwhile: impl FnOnce() -> Result<()> + Send,
    ) -> Result<bool> {
        let ((begun, has_begun), (done, is_done)) = (mpsc::channel(), mpsc::channel::<()>());
        let (gate, in_time) = (Mutex::new(Some((begun, is_done))), Mutex::new(true));
        let listener = |_: Phase<'_>| {
            if let Some((begun, is_done)) = gate.lock().ok().and_then(|mut gate| gate.take()) {
                let _ = begun.send(());
                let was_done =
                    is_done.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Disconnected);
                in_time.lock().map(|mut in_time| *in_time = was_done).unwrap_or_default();
            }
        };
        let has_phases =
            key.device().library().description().capabilities.contains(Capabilities::TIMINGS);
        std::thread::scope(|scope| {
            let other = scope.spawn(move || {
                let _done = done;
                let _ = has_phases.then(|| has_begun.recv_timeout(Duration::from_secs(60)));
                meanwhile()
            });
            let proofs = prove_in(
                key,
                &[&self.witness],
                &Call::new(Priority::NORMAL, &AtomicBool::new(false), &listener),
            );
            other.join().ok().context("a thread panicked")??;
            self.check(&proofs?[0])
        })?;
        Ok(in_time.into_inner()?)
    }
}

/// Proves all `examples` in one call, and checks each proof.
pub(super) fn prove_batch<'a>(
    key: &LoadedKey,
    examples: impl IntoIterator<Item = &'a Example>,
) -> Result<()> {
    let examples = Vec::from_iter(examples);
    let proofs = prove(key, &Vec::from_iter(examples.iter().map(|example| &example.witness)))?;
    examples.iter().zip(&proofs).enumerate().try_for_each(|(index, (example, proof))| {
        example
            .check(proof)
            .with_context(|| format!("in place {index} of a batch of {}", proofs.len()))
    })
}
