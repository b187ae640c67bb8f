//! The NTT of one domain: its twiddles on the card, and its passes.

use ff::Field;
use proofbay_backend_common::{Domain, Fr};
use proofbay_plugin_api::{Result, Scalar};

use crate::driver::kernels::{
    EXPAND_TABLE, MAKE_MATRICES, MakeMatrices, NTT_DIF, NTT_DIT, NttPass, Pointwise, STORE_FACTORS,
    STORED_STAGES, SplitTable, StepMatrix, StoredFactor, TENSOR_WARPS, TILE_BITS, WARP_TILE_BITS,
};
use crate::driver::{Grid, Ptr, Span, Stream};
use crate::memory::loader::Loader;
use crate::options::Twiddles;

/// How many stages of a pass run on the tensor cores. A pass that uses them must have at least this many.
const TENSOR_STAGES: u32 = 4;
/// Roughly the fewest blocks that a pass on the tensor cores should have. With fewer, its last blocks would
/// leave much of the card idle.
const TENSOR_BLOCKS: u32 = 2048;

#[derive(Clone, Copy)]
enum Direction {
    Dif,
    Dit,
}

pub(crate) struct Ntt {
    log_size: u32,
    twiddles: SplitTable,
    stored: Span<StoredFactor>,
    /// The tensor cores' matrices for DIF and for DIT. `None` if the passes do not use the tensor cores.
    matrices: Option<[Ptr<StepMatrix>; 2]>,
    /// The number of stages in each pass, from the lowest index bits up.
    stages: Vec<u32>,
}

impl Ntt {
    pub(crate) fn load(loader: &mut Loader<'_>, domain: &Domain, form: Twiddles) -> Result<Self> {
        let (log_size, factors) = (domain.log_size, &domain.twiddle_factors);
        let half = (1 << log_size) / 2;
        let split = SplitTable::load(loader, Fr::ONE, factors, factors.len() * 5 / 8)?;
        let count = if form <= Twiddles::Stored { half >> (TILE_BITS - STORED_STAGES) } else { 0 };
        let stored = loader.arena.alloc::<StoredFactor>(count)?;
        let firsts = Span { ptr: stored.cast().ptr, len: stored.len };
        loader.run(|stream| Pointwise::on(firsts, split).launch(stream, STORE_FACTORS))?;
        let twiddles = if form == Twiddles::Split {
            split
        } else {
            let whole = loader.arena.alloc(half)?;
            loader.run(|stream| Pointwise::on(whole, split).launch(stream, EXPAND_TABLE))?;
            SplitTable { low: whole.ptr, high: Ptr::NULL, low_bits: factors.len() as u64 }
        };

        let short = stages(log_size, STORED_STAGES);
        let has_matrices = form == Twiddles::Tensor
            && short.len() > 1
            && short.iter().all(|&it| it >= TENSOR_STAGES);
        if !has_matrices {
            // A tile must have two adjacent columns, so that it reads whole DRAM sectors.
            return Ok(Self {
                log_size,
                twiddles,
                stored,
                matrices: None,
                stages: stages(log_size, TILE_BITS - 1),
            });
        }
        let count = 4 << short[2..].iter().sum::<u32>();
        let mut make = |is_dif: bool| {
            let matrices = loader.arena.alloc(count)?.ptr;
            let args = MakeMatrices { twiddles, matrices, is_dif: is_dif.into() };
            loader
                .run(|stream| stream.launch(MAKE_MATRICES, Grid::Blocks(count), &args))
                .map(|()| matrices)
        };
        Ok(Self {
            log_size,
            twiddles,
            stored,
            matrices: Some([make(true)?, make(false)?]),
            stages: short,
        })
    }

    /// Queues the transform from natural order to bit-reversed order.
    pub(crate) fn dif(&self, stream: &Stream, x: Span<Scalar>) -> Result<()> {
        self.run(stream, Direction::Dif, self.passes(x))
    }

    /// Queues the transpose of [`Self::dif`], which goes from bit-reversed order to natural order.
    pub(super) fn dit(&self, stream: &Stream, x: Span<Scalar>) -> Result<()> {
        self.run(stream, Direction::Dit, self.passes(x))
    }

    /// Queues computing D(`source`)∘`factors` + `addends` into `target`, where D = X·d/dX. The rows of
    /// `source` and `factors` are stored at negated indices. `factors` and `addends` can each be null.
    pub(super) fn derivative(
        &self,
        stream: &Stream,
        source: Ptr<Scalar>,
        target: Span<Scalar>,
        [factors, addends]: [Ptr<Scalar>; 2],
    ) -> Result<()> {
        let (mut dif, mut dit) = (self.passes(target), self.passes(target));
        let top = dit.len() - 1;
        dif[top].source = source;
        dit[0].differentiates = 1;
        (dit[top].factors, dit[top].addends) = (factors, addends);
        self.run(stream, Direction::Dif, dif)?;
        self.run(stream, Direction::Dit, dit)
    }

    fn run(&self, stream: &Stream, direction: Direction, mut passes: Vec<NttPass>) -> Result<()> {
        let [plain, stored, tensor] = [NTT_DIF, NTT_DIT][direction as usize];
        if let Direction::Dif = direction {
            passes.reverse();
        }
        passes.into_iter().try_for_each(|pass| match self.matrices.filter(|_| pass.low_bit > 0) {
            Some(matrices) => {
                let rounds = (pass.domain_size >> WARP_TILE_BITS) / TENSOR_WARPS;
                // A block's tiles must all have the same twiddles.
                let most = (1 << (pass.low_bit + pass.stages - WARP_TILE_BITS)) / TENSOR_WARPS;
                let tiles = (rounds / TENSOR_BLOCKS).max(2).min(most);
                let pass = NttPass { matrices: matrices[direction as usize], tiles, ..pass };
                stream.launch(tensor, Grid::Blocks((rounds / tiles) as usize), &pass)
            }
            None => {
                let kernel = if pass.stored_stages > 0 { stored } else { plain };
                let kernel = kernel.with_threads((1u32 << pass.tile_bits).div_ceil(4));
                stream.launch(kernel, Grid::Blocks(1 << (self.log_size - pass.tile_bits)), &pass)
            }
        })
    }

    /// The launches of one NTT, from the lowest index bits up.
    fn passes(&self, x: Span<Scalar>) -> Vec<NttPass> {
        let tile_bits = self.stages[0];
        // The stage on index bit b has a twiddle for each value of the bits above b.
        let low_table = SplitTable { high: Ptr::NULL, ..self.twiddles };
        let needs_high = |low_bit| u64::from(self.log_size - low_bit) > self.twiddles.low_bits + 1;
        let stored_stages =
            if self.stored.len > 0 && tile_bits == TILE_BITS { STORED_STAGES } else { 0 };
        let pass = |done: &mut u32, &stages: &u32| {
            let low_bit = std::mem::replace(done, *done + stages);
            Some(NttPass {
                source: x.ptr,
                target: x.ptr,
                twiddles: if needs_high(low_bit) { self.twiddles } else { low_table },
                stored: self.stored.ptr,
                matrices: Ptr::NULL,
                factors: Ptr::NULL,
                addends: Ptr::NULL,
                differentiates: 0,
                stored_stages: stored_stages.min(stages),
                low_bit,
                stages,
                tile_bits,
                domain_size: x.len as u32,
                tiles: 0,
            })
        };
        self.stages.iter().scan(0, pass).collect()
    }
}

/// The number of stages in each pass. The first pass does all the stages that fit in a tile. The other passes
/// share the remaining stages evenly, with at most `most` each.
fn stages(log_size: u32, most: u32) -> Vec<u32> {
    let mut stages = vec![log_size.min(TILE_BITS)];
    let mut left = log_size - stages[0];
    for passes in (1..=left.div_ceil(most)).rev() {
        left -= *stages.push_mut(left.div_ceil(passes));
    }
    stages
}
