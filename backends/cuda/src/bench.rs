//! Single kernels, on data that is already on the card, for `backends/cuda/bench`.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use blstrs::G1Projective;
use proofbay_backend_common::Domain;
use proofbay_plugin_api::{Call, FixedBase, G1, Priority, Result, Scalar};

use crate::card::Cuda;
use crate::memory::arena::Arena;
use crate::memory::host_query::H;
use crate::memory::uploader::Uploader;
use crate::phases::msm::{Msm, MsmConfig, Order};
use crate::phases::ntt::Ntt;

pub struct Card(Cuda);

impl Card {
    pub fn open(given: &[(&str, &str)]) -> Result<Self> {
        Cuda::open_with(given).map(Self)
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
        let mut loader = self.0.loader();
        let config = MsmConfig::new(&self.0.profile, H);
        let never = AtomicBool::new(false);
        let uploader = Uploader::Cached(loader.upload(points)?);
        let scalars = loader.upload(scalars)?;
        let workspace = loader.arena.alloc(config.workspace_bytes::<G1>(points.len())[1])?;
        self.0.streams.run_setup(|stream| {
            let msm = Msm {
                stream: &stream.compute,
                call: &Call::new(Priority::NORMAL, &never, &|_| ()),
                config,
                yields_to: None,
            };
            (0..repeats)
                .map(|_| {
                    timed(|| {
                        msm.quotient_sum(
                            Arena::Bump(workspace),
                            &uploader,
                            points.len(),
                            scalars,
                            Order::BitReversed,
                        )
                    })
                })
                .collect()
        })
    }

    /// Transforms `values` into bit-reversed order, and then times `repeats` more transforms.
    pub fn ntt(&self, values: &mut [Scalar], repeats: usize) -> Result<Vec<Duration>> {
        let mut loader = self.0.loader();
        let ntt = Ntt::load(
            &mut loader,
            &Domain::new(values.len()),
            self.0.profile.twiddles(values.len()),
        )?;
        let data = loader.upload(values)?;
        self.0.streams.run_setup(|stream| {
            let transform = || ntt.dif(&stream.compute, data).and_then(|()| stream.compute.wait());
            transform().and_then(|()| stream.compute.download(values, data))?;
            (0..repeats).map(|_| Ok(timed(transform)?.1)).collect()
        })
    }
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    work().map(|output| (output, start.elapsed()))
}
