//! The list of cases.

mod proofs;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use proofbay_engine::{Device, Library, LoadedKey};
use proofbay_groth16::PackedWitness;
use proofbay_plugin_api::{Call, Priority, Proof};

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
}

type Check = Box<dyn Fn(&Subject) -> Result<()> + Send + Sync>;

/// One thing that a backend must do.
pub struct Case {
    /// Its name, which begins with its group.
    pub name: String,
    /// Fails with the reason.
    pub check: Check,
}

impl Case {
    fn new(
        name: impl Into<String>,
        check: impl Fn(&Subject) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), check: Box::new(check) }
    }
}

/// Every case.
pub fn all() -> Vec<Case> {
    proofs::cases()
}

/// Proves in a call that nobody cancels or listens to.
fn prove(key: &LoadedKey, witnesses: &[&PackedWitness]) -> proofbay_plugin_api::Result<Vec<Proof>> {
    key.prove(witnesses, &Call::new(Priority::NORMAL, &AtomicBool::new(false), &|_| ()))
}
