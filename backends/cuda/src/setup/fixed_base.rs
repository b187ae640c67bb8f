//! Multiples of a generator, as sums of one table entry for each digit.

use std::sync::{Arc, Mutex, PoisonError};

use ff::Field;
use group::Group;
use proofbay_backend_common::{Fr, scalar};
use proofbay_plugin_api::{Result, Scalar};

use crate::driver::kernels::{FixedBase, Kernels};
use crate::driver::{Buffer, Gpu, Grid, Span};
use crate::memory::arena::Arena;
use crate::memory::priority_stream::PriorityStream;
use crate::memory::streams::Streams;

/// The window width of the small table, which the host computes. That table serves small calls, and the card
/// uses it to compute the large table.
const SMALL_WIDTH: u32 = 4;
const LARGE_WIDTH: u32 = 16;
/// A call with this many scalars is probably one of many, so the large table is worth building.
const LARGE_CALL: usize = 1 << 16;
/// The most scalars in one launch.
const CHUNK: usize = 1 << 20;

/// A group's generator, with the widest table that has been needed so far.
#[derive(Default)]
pub(crate) struct Generator<P> {
    table: Mutex<Option<Table<P>>>,
}

struct Table<P> {
    points: Span<P>,
    width: u32,
    _memory: Buffer,
}

impl<P: Kernels> Generator<P> {
    pub(crate) fn multiply(
        &self,
        gpu: &Arc<Gpu>,
        streams: &Streams,
        scalars: &[Scalar],
        products: &mut [P],
    ) -> Result<()> {
        let mut cached = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let large = scalars.len() >= LARGE_CALL;
        scalars.chunks(CHUNK).zip(products.chunks_mut(CHUNK)).try_for_each(|(scalars, products)| {
            streams.run_setup(|stream| {
                let table = cached.take().map_or_else(|| Table::small(gpu, stream), Ok)?;
                let table = cached.insert(if large && table.width < LARGE_WIDTH {
                    table.widened(gpu, stream)?
                } else {
                    table
                });
                let mut arena = Arena::allocating(gpu);
                let on_card = arena.alloc(products.len())?;
                table.multiply(gpu, stream, scalars, on_card)?;
                stream.compute.download(products, on_card)
            })
        })
    }
}

impl<P: Kernels> Table<P> {
    fn empty(gpu: &Arc<Gpu>, width: u32) -> Result<Self> {
        let memory = Buffer::new(gpu, (256 / width as usize * size_of::<P>()) << width)?;
        Ok(Self { points: memory.span(), width, _memory: memory })
    }

    fn small(gpu: &Arc<Gpu>, stream: &mut PriorityStream) -> Result<Self> {
        let table = Self::empty(gpu, SMALL_WIDTH)?;
        let points: Vec<_> = multiples(P::Group::identity(), P::Group::generator(), SMALL_WIDTH)
            .map(P::from_group)
            .collect();
        stream.only_track().upload(table.points, &points).map(|()| table)
    }

    fn widened(&self, gpu: &Arc<Gpu>, stream: &mut PriorityStream) -> Result<Self> {
        let table = Self::empty(gpu, LARGE_WIDTH)?;
        let scalars: Vec<_> = multiples(Fr::ZERO, Fr::ONE, LARGE_WIDTH).map(scalar).collect();
        self.multiply(gpu, stream, &scalars, table.points).map(|()| table)
    }

    fn multiply(
        &self,
        gpu: &Arc<Gpu>,
        stream: &mut PriorityStream,
        scalars: &[Scalar],
        products: Span<P>,
    ) -> Result<()> {
        let mut arena = Arena::allocating(gpu);
        let on_card = arena.alloc(scalars.len())?;
        stream.only_track().upload(on_card, scalars)?;
        let args = FixedBase {
            table: self.points.ptr,
            scalars: on_card.ptr,
            products: products.ptr,
            count: scalars.len() as u32,
            width: self.width,
        };
        stream.compute.launch(P::FIXED_BASE, Grid::Threads(scalars.len()), &args)?;
        stream.compute.wait()
    }
}

/// The entries of a table: d·2^(w·`width`)·`one`, for each window w and, within a window, for each digit d.
fn multiples<T: Copy + std::ops::Add<Output = T>>(
    zero: T,
    one: T,
    width: u32,
) -> impl Iterator<Item = T> {
    let bases = std::iter::successors(Some(one), |&base| Some(base + base))
        .take(256)
        .step_by(width as usize);
    bases.flat_map(move |base| {
        std::iter::successors(Some(zero), move |&multiple| Some(multiple + base)).take(1 << width)
    })
}
