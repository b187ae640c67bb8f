//! The scalars of the H query, by the steps that [`Domain`] describes.

use ff::Field;
use proofbay_backend_common::{Domain, Fr, bit_products, scalar};
use proofbay_plugin_api::{Result, Scalar};

use crate::arena::Arena;
use crate::driver::{Grid, Kernel, Ptr, Span, Stream};
use crate::kernels::{
    DIFFERENTIATE, EXPAND_TABLE, FINISH_QUOTIENT, MOVE_TO_COSET, MULTIPLY, NTT_DIF, NTT_DIT,
    NttPass, Pointwise, SCALED_SUM, SplitTable, TILE_BITS,
};
use crate::tables::Loader;

/// How the twiddles are kept.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Twiddles {
    /// In one table, of half a column.
    #[default]
    Whole,
    /// As products of two small tables. At 2²⁷ that costs only the last pass of three.
    Split,
}

/// A domain with its tables on the card. Keys of one size share it.
pub(crate) struct NttTables {
    domain: Domain,
    twiddles: SplitTable,
    coset: SplitTable,
    /// `coset`, times the domain's `product_weight`.
    weighted_coset: SplitTable,
    memory: Arena,
}

impl NttTables {
    pub(crate) fn load(mut loader: Loader<'_>, size: usize, form: Twiddles) -> Result<Self> {
        let domain = Domain::new(size);
        let factors = &domain.twiddle_factors;
        let twiddles = match form {
            Twiddles::Split => {
                split_table(&mut loader, Fr::ONE, factors.split_at(factors.len() * 5 / 8))?
            }
            Twiddles::Whole => {
                let whole = loader.arena.alloc(size / 2)?;
                let split = split_table(&mut loader, Fr::ONE, halves(factors))?;
                loader.run(|stream| {
                    pointwise(stream, EXPAND_TABLE, whole, Ptr::NULL, split, Fr::ZERO)
                })?;
                SplitTable { low: whole.ptr, high: Ptr::NULL, low_bits: factors.len() as u64 }
            }
        };
        let coset = split_table(&mut loader, Fr::ONE, halves(&domain.coset_factors))?;
        let weighted_coset =
            split_table(&mut loader, domain.product_weight, halves(&domain.coset_factors))?;
        Ok(Self { domain, twiddles, coset, weighted_coset, memory: loader.arena })
    }

    /// The memory that [`Self::load`] takes.
    pub(crate) fn bytes(size: usize, form: Twiddles) -> usize {
        Self::load(Loader::measuring(), size, form).map_or(0, |ntt| ntt.memory.measured())
    }

    /// Queues steps 1 to 3, whose result is in `a`. Then `b` is free.
    pub(crate) fn multiply(&self, stream: &Stream, [a, b]: [Span<Scalar>; 2]) -> Result<()> {
        for x in [a, b] {
            self.dif(stream, x)?;
            pointwise(
                stream,
                MOVE_TO_COSET,
                x,
                Ptr::NULL,
                self.coset,
                self.domain.first_coset_factor,
            )?;
            self.dit(stream, x)?;
        }
        pointwise(stream, MULTIPLY, a, b.ptr, self.coset, Fr::ZERO)?;
        self.dif(stream, a)
    }

    /// Queues steps 4 and 5, which leave the quotient's coefficients in `a`, in bit-reversed order.
    pub(crate) fn finish(&self, stream: &Stream, [a, c]: [Span<Scalar>; 2]) -> Result<()> {
        self.dif(stream, c)?;
        pointwise(stream, FINISH_QUOTIENT, a, c.ptr, self.weighted_coset, self.domain.c_weight)
    }

    /// Queues D(x) without its weight, for rows at negated indices.
    pub(crate) fn differentiate(&self, stream: &Stream, x: Span<Scalar>) -> Result<()> {
        self.dif(stream, x)?;
        pointwise(stream, DIFFERENTIATE, x, Ptr::NULL, self.coset, Fr::ZERO)?;
        self.dit(stream, x)
    }

    /// Queues adding `y` to `x`, and giving the sum the weight that [`Self::differentiate`] left out.
    pub(crate) fn add_derivatives(&self, stream: &Stream, [x, y]: [Span<Scalar>; 2]) -> Result<()> {
        pointwise(stream, SCALED_SUM, x, y.ptr, self.coset, self.domain.derivative_weight())
    }

    pub(crate) fn dif(&self, stream: &Stream, x: Span<Scalar>) -> Result<()> {
        self.passes(x).iter().rev().try_for_each(|pass| self.launch(stream, NTT_DIF, pass))
    }

    fn dit(&self, stream: &Stream, x: Span<Scalar>) -> Result<()> {
        self.passes(x).iter().try_for_each(|pass| self.launch(stream, NTT_DIT, pass))
    }

    fn launch(
        &self,
        stream: &Stream,
        [plain, split]: [Kernel<NttPass>; 2],
        pass: &NttPass,
    ) -> Result<()> {
        // The stage on index bit b has a twiddle for each value of the bits above b.
        let twiddle_bits = (self.domain.log_size - pass.low_bit).saturating_sub(1);
        let kernel = if u64::from(twiddle_bits) <= self.twiddles.low_bits { plain } else { split };
        stream.launch(kernel, Grid::Blocks(1 << (self.domain.log_size - pass.tile_bits)), pass)
    }

    /// The kernel launches of one NTT, from the lowest index bits up. The first does `TILE_BITS`
    /// stages. The others share the rest evenly, at most `TILE_BITS - 1` each, so that a tile has
    /// at least two adjacent columns and reads whole DRAM sectors.
    fn passes(&self, x: Span<Scalar>) -> Vec<NttPass> {
        let bits = self.domain.log_size;
        let tile_bits = self.domain.log_size.min(TILE_BITS);
        let pass = |low_bit, stages| NttPass {
            data: x.ptr,
            twiddles: self.twiddles,
            low_bit,
            stages,
            tile_bits,
        };
        let mut passes = vec![pass(0, tile_bits)];
        let mut done = tile_bits;
        for left in (1..=(bits - tile_bits).div_ceil(TILE_BITS - 1)).rev() {
            done += passes.push_mut(pass(done, (bits - done).div_ceil(left))).stages;
        }
        passes
    }
}

fn halves(factors: &[Fr]) -> (&[Fr], &[Fr]) {
    factors.split_at(factors.len() / 2)
}

/// The [`bit_products`] of all the factors, as one table for the `low` ones and one for the `high`.
fn split_table(
    loader: &mut Loader<'_>,
    scale: Fr,
    (low, high): (&[Fr], &[Fr]),
) -> Result<SplitTable> {
    let mut table = |scale, factors| {
        loader.upload(&bit_products(scale, factors).into_iter().map(scalar).collect::<Vec<_>>())
    };
    Ok(SplitTable {
        low: table(Fr::ONE, low)?.ptr,
        high: table(scale, high)?.ptr,
        low_bits: low.len() as u64,
    })
}

fn pointwise(
    stream: &Stream,
    kernel: Kernel<Pointwise>,
    x: Span<Scalar>,
    y: Ptr<Scalar>,
    table: SplitTable,
    constant: Fr,
) -> Result<()> {
    stream.launch(
        kernel,
        Grid::Threads(x.len),
        &Pointwise { constant: scalar(constant), table, x: x.ptr, y, count: x.len as u32 },
    )
}
