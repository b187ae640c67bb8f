//! Single kernels, on data that is already on the card, for `backends/cuda/bench`.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use blstrs::G1Projective;
use proofbay_backend_common::{Curve, Domain};
use proofbay_plugin_api::abi::{MsmKernel, MsmRun};
use proofbay_plugin_api::{Call, FixedBase, G1, Priority, Result, Scalar};

use crate::card::Cuda;
use crate::lone_msm;
use crate::phases::ntt::Ntt;

pub struct Card(Cuda);

impl Card {
    pub fn open(given: &[(&str, &str)]) -> Result<Self> {
        Cuda::open_with(given).map(Self)
    }

    pub fn multiply(&self, scalars: &[Scalar], products: &mut [G1]) -> Result<()> {
        self.0.multiply_g1(scalars, products)
    }

    /// Computes the MSM `repeats` times, and returns the sum and the duration of each run.
    pub fn msm(
        &self,
        points: &[G1],
        scalars: &[Scalar],
        repeats: usize,
    ) -> Result<Vec<(G1Projective, Duration)>> {
        let never = AtomicBool::new(false);
        let call = Call::new(Priority::NORMAL, &never, &|_| ());
        let mut runs = vec![MsmRun::default(); repeats];
        lone_msm::run(&self.0, MsmKernel::BASE, (points, scalars), &mut runs, &call)?;
        let result =
            |run: &MsmRun| (run.sum.to_affine().into(), Duration::from_nanos(run.nanoseconds));
        Ok(runs.iter().map(result).collect())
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
