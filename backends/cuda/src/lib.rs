//! The CUDA backend. The kernels in `cuda/` do the arithmetic. As much of a key as fits is cached
//! on the card, and the rest is streamed from the host for each proof.
//!
//! Start at `prover` to follow a proof. `memory::device_keys` decides what is on the card.
//!
//! Outside their tests, modules import only from rows below their own:
//!
//! | Modules | Job |
//! |---|---|
//! | `base` | serving as the base of a library that replaces the MSM in G1 |
//! | `prover`, `lone_msm` | the order of a proof's phases, and one MSM outside any proof |
//! | `key` | loading a key |
//! | `estimate` | the memory that a key needs |
//! | `card` | an open card |
//! | `phases`, `setup` | launching the kernels of a proof, and those that make keys |
//! | `memory` | who has the card's memory and streams, and uploads |
//! | `profile` | the card's properties |
//! | `replacement` | calling another library's MSM |
//! | `driver`, `options`, `lock`, `threads` | the CUDA driver with the kernels' arguments, the options, locking, and threads |

mod base;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod card;
mod driver;
mod estimate;
mod key;
mod lock;
mod lone_msm;
mod memory;
mod options;
mod phases;
mod profile;
mod prover;
mod replacement;
mod setup;
#[cfg(test)]
mod testing;
mod threads;

use proofbay_plugin_api::abi::{BaseTable, Extension};
use proofbay_plugin_api::{
    Backend, Basis, Butterflies, Call, Capabilities, Circuit, CosetKey, DerivedKey, Description,
    Device, Estimate, FixedBase, Footprint, G1, G2, GrowingWitness, Key, Loading, Memory, Proof,
    Result, Scalar, Settings, VariableSet, Witness, export_backend,
};

use crate::card::Cuda;
use crate::driver::kernels::MAX_GROUP;
use crate::key::LoadedKey;
use crate::memory::requirements::Requirements;
use crate::options::Options;
use crate::profile::Profile;

export_backend!(Cuda);

#[cfg(any(test, feature = "bench"))]
impl Cuda {
    /// Opens card 0 without a host: with the `given` options, defaults for the rest, and no log.
    fn open_with(given: &[(&str, &str)]) -> Result<Self> {
        use proofbay_plugin_api::{Level, Logger, Options, RStr, Setting};

        extern "C" fn log(_: Level, _: RStr<'_>) {}
        let specs = Self::describe().options;
        let given =
            given.iter().copied().chain(specs.iter().map(|spec| (&*spec.name, &*spec.default)));
        let options: Vec<_> =
            given.map(|(name, value)| Setting { name: name.into(), value: value.into() }).collect();
        Self::open(&Settings {
            ordinal: 0,
            threads: rayon::current_num_threads() as u32,
            options: Options(options[..].into()),
            logger: Logger(log),
        })
    }
}

impl Backend for Cuda {
    type Key<'a> = LoadedKey<'a>;
    const TAKES_DERIVED_KEYS: bool = true;
    const TAKES_COSET_KEYS: bool = true;
    const TAKES_GROWING_WITNESSES: bool = true;

    fn describe() -> Description {
        Description {
            name: "cuda".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            capabilities: Capabilities::CANCEL | Capabilities::OVERLAP | Capabilities::TIMINGS,
            max_batch: MAX_GROUP as u32,
            options: Options::specs().into(),
        }
    }

    fn devices() -> Result<Vec<Device>> {
        driver::devices()
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        Self::new(settings)
    }

    fn memory(&self) -> Result<Memory> {
        self.gpu.memory()
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        Ok(Requirements::on_card(self, circuit)?.footprint())
    }

    fn estimate(
        circuit: &Circuit<'_>,
        options: &proofbay_plugin_api::Options<'_>,
        memory_bytes: u64,
    ) -> Result<Estimate> {
        let (profile, usable) = Profile::usual(memory_bytes, Options::parse(options)?);
        let footprint = Requirements::of(&profile, circuit, usable).footprint();
        Ok(Estimate { footprint, usable_bytes: usable as u64 })
    }

    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<LoadedKey<'a>> {
        self.load_key_with(key, None, &Loading::default())
    }

    fn load_derived_key<'a>(&'a self, derived: DerivedKey<'a>) -> Result<LoadedKey<'a>> {
        self.load_key_with(derived.key, Some(derived.in_l), &Loading::default())
    }

    fn load_key_with<'a>(
        &'a self,
        key: Key<'a>,
        in_l: Option<VariableSet<'a>>,
        loading: &Loading<'_>,
    ) -> Result<LoadedKey<'a>> {
        LoadedKey::load(self, key, Basis::of(in_l), loading)
    }

    fn load_coset_key<'a>(
        &'a self,
        coset: CosetKey<'a>,
        loading: &Loading<'_>,
    ) -> Result<LoadedKey<'a>> {
        LoadedKey::load(self, coset.key, Basis::Coset, loading)
    }

    fn prove(
        &self,
        key: &LoadedKey<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>> {
        prover::prove(self, key, witnesses, call)
    }

    fn prove_growing(
        &self,
        key: &LoadedKey<'_>,
        witness: &GrowingWitness<'_>,
        call: &Call<'_>,
    ) -> Result<Proof> {
        prover::prove_growing(self, key, witness, call)
    }

    fn fixed_base(&self) -> Option<&dyn FixedBase> {
        Some(self)
    }

    fn butterflies(&self) -> Option<&dyn Butterflies> {
        Some(self)
    }

    fn butterflies_g2(&self) -> Option<&dyn Butterflies<G2>> {
        Some(self)
    }

    fn extension(_: Option<&Self>, name: &str) -> Option<Extension> {
        // SAFETY: `TABLE` has the type that this name stands for, and its functions do not unwind.
        (name == BaseTable::NAME).then(|| unsafe { Extension::new(&base::TABLE) })
    }
}

impl FixedBase for Cuda {
    fn multiply_g1(&self, scalars: &[Scalar], products: &mut [G1]) -> Result<()> {
        self.g1.multiply(&self.gpu, &self.streams, scalars, products)
    }

    fn multiply_g2(&self, scalars: &[Scalar], products: &mut [G2]) -> Result<()> {
        self.g2.multiply(&self.gpu, &self.streams, scalars, products)
    }
}

impl Butterflies for Cuda {
    fn apply(&self, x: &mut [G1], y: &mut [G1], twiddles: &[Scalar]) -> Result<()> {
        self.g1_lanes.apply(&self.gpu, x, y, twiddles)
    }
}

impl Butterflies<G2> for Cuda {
    fn apply(&self, x: &mut [G2], y: &mut [G2], twiddles: &[Scalar]) -> Result<()> {
        self.g2_lanes.apply(&self.gpu, x, y, twiddles)
    }
}
