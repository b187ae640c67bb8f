//! The CUDA backend. The kernels in `cuda/` do the arithmetic. As much of a key as fits is cached
//! on the card, and the rest is streamed from the host for each proof.
//!
//! Start at `prover` to follow a proof. `device_keys` decides what is on the card.

mod arena;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod butterflies;
mod device_keys;
mod driver;
mod fixed_base;
mod host_query;
mod kernels;
mod key;
mod matrices;
mod msm;
mod options;
mod priority_stream;
mod profile;
mod prover;
mod queue;
mod quotient;
mod requirements;
mod staging;
mod tables;
#[cfg(test)]
mod testing;
mod uploader;
mod witness;

use std::sync::Arc;

use proofbay_plugin_api::{
    Backend, Butterflies, Call, Capabilities, Circuit, DerivedKey, Description, Device, Error,
    ErrorClass, Estimate, FixedBase, Footprint, G1, G2, Key, Loading, Logger, Memory, Proof,
    Result, Scalar, Settings, VariableSet, Witness, export_backend,
};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::device_keys::DeviceKeys;
use crate::driver::Gpu;
use crate::fixed_base::Generator;
use crate::key::LoadedKey;
use crate::options::Options;
use crate::priority_stream::Streams;
use crate::profile::Profile;
use crate::requirements::Requirements;

export_backend!(Cuda);

/// An open card.
struct Cuda {
    gpu: Arc<Gpu>,
    profile: Profile,
    streams: Streams,
    device_keys: DeviceKeys,
    ntt_cache: key::NttCache,
    logger: Logger,
    /// For the MSM in G2, when it runs on the host. In the staging buffers' pool, uploads would wait behind it.
    b_pool: ThreadPool,
    g1: Generator<G1>,
    g2: Generator<G2>,
    lanes: butterflies::Lanes,
}

impl Cuda {
    /// Fails if the card can never hold such a key.
    fn requirements(&self, circuit: &Circuit<'_>) -> Result<Requirements> {
        let requirements = Requirements::of(&self.profile, circuit, self.gpu.usable_bytes()?);
        requirements.check_capacity(self).map(|()| requirements)
    }

    /// Opens card 0 without a host: with the `given` options, defaults for the rest, and no log.
    #[cfg(any(test, feature = "bench"))]
    fn open_with(given: &[(&str, &str)]) -> Result<Self> {
        use proofbay_plugin_api::{Level, Options, RStr, Setting};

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

    fn describe() -> Description {
        Description {
            name: "cuda".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            capabilities: Capabilities::CANCEL | Capabilities::OVERLAP | Capabilities::TIMINGS,
            max_batch: kernels::MAX_GROUP as u32,
            options: Options::specs().into(),
        }
    }

    fn devices() -> Result<Vec<Device>> {
        driver::devices()
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        let options = Options::parse(&settings.options)?;
        let gpu = Gpu::open(settings.ordinal, options.memory_limit)?;
        let threads = |count: usize| {
            let pool = ThreadPoolBuilder::new().num_threads(count).build();
            pool.map_err(|error| {
                Error::new(ErrorClass::OUT_OF_MEMORY, format_args!("cannot start threads: {error}"))
            })
        };
        let pool = Arc::new(threads(settings.threads as usize)?);
        let b_pool = threads(options.b_g2.threads(settings.threads as usize))?;
        Ok(Self {
            streams: Streams::new(&gpu, &options, &pool)?,
            device_keys: DeviceKeys::new(&gpu),
            ntt_cache: Default::default(),
            logger: settings.logger,
            profile: Profile::of(&gpu, options, b_pool.current_num_threads())?,
            gpu,
            b_pool,
            g1: Generator::default(),
            g2: Generator::default(),
            lanes: Default::default(),
        })
    }

    fn memory(&self) -> Result<Memory> {
        self.gpu.memory()
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        Ok(self.requirements(circuit)?.footprint())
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
        LoadedKey::load(self, key, in_l, loading)
    }

    fn prove(
        &self,
        key: &LoadedKey<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>> {
        prover::prove(self, key, witnesses, call)
    }

    fn fixed_base(&self) -> Option<&dyn FixedBase> {
        Some(self)
    }

    fn butterflies(&self) -> Option<&dyn Butterflies> {
        Some(self)
    }
}

impl FixedBase for Cuda {
    fn multiply_g1(&self, scalars: &[Scalar], products: &mut [G1]) -> Result<()> {
        self.g1.multiply(self, scalars, products)
    }

    fn multiply_g2(&self, scalars: &[Scalar], products: &mut [G2]) -> Result<()> {
        self.g2.multiply(self, scalars, products)
    }
}
