//! NTT butterflies over curve points. Several calls run concurrently, so that one call's copies overlap
//! another call's kernel.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use ff::Field as _;
use group::Group;
use proofbay_backend_common::{Curve, Field, Fr};
use proofbay_plugin_api::{Result, Scalar};

use crate::driver::kernels::{Butterflies, Kernels};
use crate::driver::{Buffer, Gpu, Grid, PinnedBuffer, Stream};
use crate::lock::lock;

const LANES: usize = 6;
/// The most butterflies in one launch.
const BATCH: usize = 1 << 17;

/// The lanes on which calls run. The first call creates all of them, so no later call allocates memory.
pub(crate) struct Lanes<P: Curve> {
    lanes: Mutex<Option<Made<P>>>,
    calls: AtomicUsize,
}

type Made<P> = Arc<[Mutex<Lane<P>>]>;

impl<P: Curve> Default for Lanes<P> {
    fn default() -> Self {
        Self { lanes: Mutex::default(), calls: AtomicUsize::default() }
    }
}

/// A stream with room for one batch: x, then y, then the twiddles.
struct Lane<P: Curve> {
    stream: Stream,
    staging: PinnedBuffer,
    memory: Buffer,
    beta: P::Field,
}

impl<P: Kernels> Lanes<P> {
    pub(crate) fn apply(
        &self,
        gpu: &Arc<Gpu>,
        x: &mut [P],
        y: &mut [P],
        twiddles: &[Scalar],
    ) -> Result<()> {
        gpu.bind()?;
        let lanes = {
            let mut made = lock(&self.lanes);
            let make = || (0..LANES).map(|_| Lane::new(gpu).map(Mutex::new)).collect();
            let lanes = made.take().map_or_else(make, Ok)?;
            made.insert(lanes).clone()
        };
        let mut batches = x.chunks_mut(BATCH).zip(y.chunks_mut(BATCH)).zip(twiddles.chunks(BATCH));
        batches.try_for_each(|((x, y), twiddles)| {
            let turn = self.calls.fetch_add(1, Ordering::Relaxed);
            lock(&lanes[turn % LANES]).run(x, y, twiddles)
        })
    }
}

impl<P: Kernels> Lane<P> {
    const BYTES: usize = BATCH * (2 * size_of::<P>() + size_of::<Scalar>());

    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        // Multiplying a point by z² multiplies its x by a cube root of unity, beta. Find beta from the
        // generator.
        let z_squared = Fr::from(0xd201_0000_0001_0000).square();
        let [point, multiple] =
            [Fr::ONE, z_squared].map(|k| P::from_group(P::Group::generator() * k));
        let mut beta = P::Field::zeroed();
        beta.set_inverse(point.xy().0);
        beta.multiply(multiple.xy().0);
        Ok(Self {
            stream: Stream::new(gpu, false)?,
            staging: PinnedBuffer::new(gpu, Self::BYTES)?,
            memory: Buffer::new(gpu, Self::BYTES)?,
            beta,
        })
    }

    fn run(&mut self, x: &mut [P], y: &mut [P], twiddles: &[Scalar]) -> Result<()> {
        let half = size_of_val(x);
        let parts = [0..half, half..2 * half, 2 * half..2 * half + size_of_val(twiddles)];
        let staging = &mut self.staging.bytes()[..parts[2].end];
        for (part, bytes) in
            parts.clone().into_iter().zip([cast_slice(x), cast_slice(y), cast_slice(twiddles)])
        {
            staging[part].copy_from_slice(bytes);
        }
        let memory = self.memory.span::<u8>();
        self.stream.upload(memory, staging, || ())?;
        let [x_part, y_part, twiddles_part] = parts.map(|part| memory.slice(part));
        let args = Butterflies {
            beta: self.beta,
            x: x_part.cast().ptr,
            y: y_part.cast().ptr,
            twiddles: twiddles_part.cast().ptr,
            count: x.len() as u32,
        };
        self.stream.launch(P::BUTTERFLIES, Grid::Threads(x.len()), &args)?;
        self.stream.download(&mut staging[..2 * half], memory)?;
        cast_slice_mut(x).copy_from_slice(&staging[..half]);
        cast_slice_mut(y).copy_from_slice(&staging[half..2 * half]);
        Ok(())
    }
}
