//! The list of cases.

mod behaviour;
mod derived;
mod proofs;
mod robustness;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use proofbay_groth16::PackedWitness;
use proofbay_plugin_api::{Call, Capabilities, Priority, Proof};
use proofbay_runtime::{Device, Library, LoadedKey};

use crate::{Fixture, KeyPoints, Shape, Spec, Synthetic, Values};

/// The version of the list, which grows by one whenever a case is added or made stricter.
pub const LIST_VERSION: u32 = 1;

/// The case whose process must print nothing. The runner checks that, since a case cannot.
pub const SILENT_CASE: &str = "behaviour::nothing_printed";

/// The backend under test.
pub struct Subject {
    /// Its library.
    pub library: Library,
    /// The device to open.
    pub ordinal: u32,
    /// All its options.
    pub options: Vec<(String, String)>,
    /// The seed of the random cases.
    pub seed: u64,
}

impl Subject {
    fn open(&self) -> Result<Arc<Device>> {
        Ok(Device::open(&self.library, self.ordinal, rayon::current_num_threads(), &self.options)?)
    }

    fn require(&self, capability: Capabilities) -> Result<(), Unclaimed> {
        self.library.description().capabilities.contains(capability).then_some(()).ok_or(Unclaimed)
    }
}

/// The error of an optional case whose capability or extension the backend does not claim.
#[derive(Debug, thiserror::Error)]
#[error("the backend does not claim this")]
pub struct Unclaimed;

type Check = Box<dyn Fn(&Subject) -> Result<()> + Send + Sync>;

/// One thing that a backend must do.
pub struct Case {
    /// Its name, which begins with its group.
    pub name: String,
    /// Fails with the reason.
    pub check: Check,
}

impl Case {
    /// Whether a backend that does not claim what it tests may leave it [`Unclaimed`].
    pub fn is_optional(&self) -> bool {
        ["extension::", "capability::", "derived::"]
            .iter()
            .any(|group| self.name.starts_with(group))
    }

    fn new(
        name: impl Into<String>,
        check: impl Fn(&Subject) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), check: Box::new(check) }
    }
}

/// Every case.
pub fn all() -> Vec<Case> {
    [proofs::cases(), behaviour::cases(), robustness::cases()].into_iter().flatten().collect()
}

/// The cases of the two extensions for derived keys. They are not in the list, and so in no report.
pub fn derived() -> Vec<Case> {
    derived::cases()
}

/// Proves at normal priority, with no cancellation and no phase listener.
fn prove(key: &LoadedKey, witnesses: &[&PackedWitness]) -> proofbay_plugin_api::Result<Vec<Proof>> {
    key.prove(witnesses, &Call::new(Priority::NORMAL, &AtomicBool::new(false), &|_| ()))
}

/// A circuit with its key and a witness, for cases that test behaviour rather than arithmetic.
struct TestCircuit {
    circuit: Synthetic,
    fixture: Fixture,
    witness: PackedWitness,
}

impl TestCircuit {
    fn spec(rows: usize) -> Spec {
        Spec { rows, blocks: 0, shape: Shape::Short, values: Values::Mixed }
    }

    fn new(rows: usize, seed: u64, device: &Device) -> Result<Self> {
        let circuit = Synthetic::new(Self::spec(rows), seed, seed);
        let fixture = Fixture::new(circuit.compile()?, KeyPoints::Distinct, seed, device)?;
        Ok(Self { witness: circuit.witness()?, circuit, fixture })
    }

    fn load(&self, device: &Arc<Device>) -> Result<LoadedKey> {
        Ok(device.load_key(self.fixture.material.clone())?)
    }

    fn compare(&self, proof: &Proof) -> Result<()> {
        self.fixture.compare(proof, &self.circuit)
    }

    fn prove_and_compare(&self, key: &LoadedKey) -> Result<()> {
        self.compare(&prove(key, &[&self.witness])?[0])
    }
}
