//! An open card, with the state that its keys and calls share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use proofbay_plugin_api::{Error, ErrorClass, G1, G2, Logger, Result, Settings};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::driver::Gpu;
use crate::memory::device_keys::DeviceKeys;
use crate::memory::loader::Loader;
use crate::memory::streams::Streams;
use crate::options::{Options, Twiddles};
use crate::phases::quotient::NttTables;
use crate::profile::Profile;
use crate::setup::butterflies::Lanes;
use crate::setup::fixed_base::Generator;

/// The threads that copy a critical call's witness into pinned memory.
const CRITICAL_THREADS: usize = 8;

/// The NTT tables of the loaded keys, by domain size and form of twiddles.
type NttCache = Mutex<BTreeMap<(usize, Twiddles), Weak<NttTables>>>;

/// An open card.
pub(crate) struct Cuda {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) profile: Profile,
    pub(crate) streams: Streams,
    pub(crate) device_keys: DeviceKeys,
    pub(crate) ntt_cache: NttCache,
    pub(crate) logger: Logger,
    /// The threads for the MSM in G2, when that runs on the host. It has a pool of its own, because uploads
    /// would wait behind it in the pool that fills the staging buffers.
    pub(crate) b_pool: ThreadPool,
    pub(crate) g1: Generator<G1>,
    pub(crate) g2: Generator<G2>,
    pub(crate) g1_lanes: Lanes<G1>,
    pub(crate) g2_lanes: Lanes<G2>,
}

impl Cuda {
    pub(crate) fn new(settings: &Settings<'_>) -> Result<Self> {
        let options = Options::parse(&settings.options)?;
        let gpu = Gpu::open(settings.ordinal, options.memory_limit)?;
        let threads = |count: usize| {
            let pool = ThreadPoolBuilder::new().num_threads(count).build();
            pool.map_err(|error| {
                Error::new(ErrorClass::OUT_OF_MEMORY, format_args!("cannot start threads: {error}"))
            })
        };
        let pool = Arc::new(threads(settings.threads as usize)?);
        let critical_pool = Arc::new(threads(pool.current_num_threads().min(CRITICAL_THREADS))?);
        let b_pool = threads(options.b_g2.threads(settings.threads as usize))?;
        Ok(Self {
            streams: Streams::new(&gpu, &options, &pool, &critical_pool)?,
            device_keys: DeviceKeys::new(&gpu),
            ntt_cache: Default::default(),
            logger: settings.logger,
            profile: Profile::of(&gpu, options, pool.current_num_threads())?,
            gpu,
            b_pool,
            g1: Generator::default(),
            g2: Generator::default(),
            g1_lanes: Lanes::default(),
            g2_lanes: Lanes::default(),
        })
    }

    pub(crate) fn loader(&self) -> Loader<'_> {
        Loader::new(&self.gpu, &self.streams)
    }
}
