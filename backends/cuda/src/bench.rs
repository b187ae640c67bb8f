//! Single kernels, on data that is already on the card, for `backends/cuda/bench`.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use blstrs::G1Projective;
use proofbay_plugin_api::{
    Backend, Call, FixedBase, G1, Level, Logger, Options, Priority, RStr, Result, Scalar, Setting,
    Settings,
};

use crate::Cuda;
use crate::arena::Arena;
use crate::feed::Feed;
use crate::msm::{Msm, Shape};
use crate::quotient::Transforms;
use crate::tables::Loader;

pub struct Card(Cuda);

impl Card {
    pub fn open(given: &[(&str, &str)]) -> Result<Self> {
        extern "C" fn log(_: Level, _: RStr<'_>) {}
        let specs = Cuda::describe().options;
        let given =
            given.iter().copied().chain(specs.iter().map(|spec| (&*spec.name, &*spec.default)));
        let options: Vec<_> =
            given.map(|(name, value)| Setting { name: name.into(), value: value.into() }).collect();
        let (threads, options) = (rayon::current_num_threads() as u32, Options(options[..].into()));
        Cuda::open(&Settings { ordinal: 0, threads, options, logger: Logger(log) }).map(Self)
    }

    pub fn multiply(&self, scalars: &[Scalar], products: &mut [G1]) -> Result<()> {
        self.0.multiply_g1(scalars, products)
    }

    /// Each repeat's sum and time. There are 2ᵏ points, and their scalars are in bit-reversed order.
    pub fn msm(
        &self,
        points: &[G1],
        scalars: &[Scalar],
        repeats: usize,
    ) -> Result<Vec<(G1Projective, Duration)>> {
        let (mut loader, shape, never) =
            (Loader::new(&self.0), Shape::new(&self.0, crate::key::H), AtomicBool::new(false));
        let (feed, scalars) = (Feed::Cached(loader.upload(points)?), loader.upload(scalars)?);
        let workspace =
            loader.arena.take(shape.workspace_bytes::<G1>(points.len(), points.len())[1])?;
        self.0.lanes.aside(|lane| {
            let msm = Msm {
                stream: &lane.stream,
                call: &Call::new(Priority::NORMAL, &never, &|_| ()),
                shape,
                yields_to: None,
            };
            (0..repeats)
                .map(|_| {
                    timed(|| msm.quotient_sum(Arena::Cut(workspace), &feed, points.len(), scalars))
                })
                .collect()
        })
    }

    /// Transforms `values` into bit-reversed order, and gives the times of so many repeats more.
    pub fn ntt(&self, values: &mut [Scalar], repeats: usize) -> Result<Vec<Duration>> {
        let (transforms, mut loader) =
            (Transforms::load(Loader::new(&self.0), values.len())?, Loader::new(&self.0));
        let data = loader.upload(values)?;
        self.0.lanes.aside(|lane| {
            let transform = || transforms.dif(&lane.stream, data).and_then(|()| lane.stream.wait());
            transform().and_then(|()| lane.stream.download(values, data))?;
            (0..repeats).map(|_| Ok(timed(transform)?.1)).collect()
        })
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    work().map(|output| (output, start.elapsed()))
}
