//! The list of cases.

mod batches;
mod behaviour;
mod coset;
mod derived;
mod device_msm;
mod growing;
mod interruptions;
mod kernels;
mod keys;
mod large;
mod problem;
mod proofs;
mod resources;
mod robustness;
mod settings;
mod shapes;
mod stress;
mod timings;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use proofbay_groth16::PackedWitness;
use proofbay_plugin_api::{Call, Capabilities, Error, ErrorClass, Loading, Priority, Proof};
use proofbay_runtime::{Library, LoadedKey, OpenDevice};

pub use self::timings::{PhaseTimes, Timings};
use crate::{Fixture, KeyPoints, Shape, Spec, Synthetic, Values, inputs};

/// The version of the list, which grows by one whenever a case is added or made stricter.
pub const LIST_VERSION: u32 = proofbay_runtime::CONFORMANCE_LIST;

/// The name of the case whose process must print nothing. The parent process checks that, since a case
/// cannot see its own output.
pub const SILENT_CASE: &str = "behaviour::nothing_printed";

/// The backend under test.
pub struct Subject {
    /// The backend's loaded library.
    pub library: Library,
    /// The device to open.
    pub ordinal: u32,
    /// A value for each of the backend's options.
    pub options: Vec<(String, String)>,
    /// The seed of the random cases.
    pub seed: u64,
}

impl Subject {
    fn open(&self) -> Result<Arc<OpenDevice>> {
        Ok(OpenDevice::open(
            &self.library,
            self.ordinal,
            rayon::current_num_threads(),
            &self.options,
        )?)
    }

    /// Opens the device with some options changed. The outer error means that the host refused the
    /// options, and the inner error that the backend's `open` failed.
    fn open_with(
        &self,
        changes: &[(String, String)],
    ) -> Result<proofbay_plugin_api::Result<Arc<OpenDevice>>> {
        let options = self.library.complete_options(&[&self.options[..], changes].concat())?;
        Ok(OpenDevice::open(&self.library, self.ordinal, rayon::current_num_threads(), &options))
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
    /// The case's name, which begins with its group, as in `batch::each_size`.
    pub name: String,
    /// Runs the case. An error says why the backend failed it.
    pub check: Check,
}

impl Case {
    /// Whether this case tests an optional feature. A backend that does not claim the feature ends the
    /// case with [`Unclaimed`], and still conforms.
    pub fn is_optional(&self) -> bool {
        let mut groups = self.name.rsplit("::").skip(1);
        groups.any(|group| {
            ["extension", "capability", "derived", "prepared", "kernel", "coset"].contains(&group)
        })
    }

    fn new(
        name: impl Into<String>,
        check: impl Fn(&Subject) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), check: Box::new(check) }
    }
}

/// Every case of the newest list.
pub fn all() -> Vec<Case> {
    list(LIST_VERSION)
}

/// The cases of one version of the list. Each version includes all cases of the earlier versions.
pub fn list(version: u32) -> Vec<Case> {
    let first = [proofs::cases(), behaviour::cases(), robustness::cases()];
    let second = [
        stress::cases(),
        interruptions::cases(),
        batches::cases(),
        resources::cases(),
        settings::cases(),
        keys::cases(),
        shapes::cases(),
        kernels::cases(16),
    ];
    let third =
        [coset::cases(), vec![Case::new("extension::butterflies_g2", derived::butterflies_g2)]];
    let fourth = [
        vec![
            Case::new("keys::same_address", keys::same_address),
            Case::new("devices::at_once", settings::devices_at_once),
            Case::new("options::colliding_points", settings::colliding_points),
        ],
        kernels::cases_of_list_4(),
        device_msm::cases(),
    ];
    let fifth = [vec![Case::new("extension::growing_witness", growing::witnesses)]];
    let lists = [Vec::from(first), second.into(), third.into(), fourth.into(), fifth.into()];
    lists.into_iter().take(version as usize).flatten().flatten().collect()
}

/// The cases at the sizes of real sectors, which `--large` adds to the list.
pub fn large() -> Vec<Case> {
    large::cases()
}

/// The cases for derived keys and for butterflies, with a separate case for each circuit, as `--derived`
/// runs them. The list has the same checks as `prepared::small_circuits` and `extension::butterflies`.
pub fn derived() -> Vec<Case> {
    derived::cases()
}

/// Proves at normal priority, with no cancellation and no phase listener.
fn prove(key: &LoadedKey, witnesses: &[&PackedWitness]) -> proofbay_plugin_api::Result<Vec<Proof>> {
    prove_in(key, witnesses, &Call::new(Priority::NORMAL, &AtomicBool::new(false), &|_| ()))
}

/// Every case proves through this function, so that `--save-inputs` sees each call.
fn prove_in(
    key: &LoadedKey,
    witnesses: &[&PackedWitness],
    call: &Call<'_>,
) -> proofbay_plugin_api::Result<Vec<Proof>> {
    inputs::save_proof(key.material(), witnesses)
        .map_err(|error| Error::new(ErrorClass::INTERNAL, format_args!("{error:#}")))?;
    key.prove(witnesses, call)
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

    fn new(rows: usize, seed: u64, device: &OpenDevice) -> Result<Self> {
        let circuit = Synthetic::new(Self::spec(rows), seed, seed);
        let fixture = Fixture::new(circuit.compile()?, KeyPoints::Distinct, seed, device)?;
        Ok(Self { witness: circuit.witness()?, circuit, fixture })
    }

    fn load(&self, device: &Arc<OpenDevice>) -> Result<LoadedKey> {
        Ok(device.load_key(self.fixture.material.clone(), Loading::default())?)
    }

    fn compare(&self, proof: &Proof) -> Result<()> {
        self.fixture.compare(proof, &self.circuit)
    }

    fn prove_and_compare(&self, key: &LoadedKey) -> Result<()> {
        self.compare(&prove(key, &[&self.witness])?[0])
    }
}
