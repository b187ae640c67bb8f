//! The scalars of the H query, by the steps that [`Domain`] describes.

use ff::Field;
use proofbay_backend_common::{Domain, Fr, bit_products, scalar};
use proofbay_plugin_api::{Result, Scalar};

use crate::driver::kernels::{
    ADD, EXPAND_TABLE, FINISH_QUOTIENT, MOVE_TO_COSET, MULTIPLY, NTT_DIF, NTT_DIT, NttPass,
    Pointwise, STORE_FACTORS, STORED_STAGES, SUBTRACT_REVERSED, SplitTable, StoredFactor,
    TILE_BITS,
};
use crate::driver::{Grid, Kernel, Ptr, Span, Stream};
use crate::memory::arena::Arena;
use crate::memory::loader::Loader;
use crate::options::Twiddles;

/// A domain with its tables on the card. Keys of one size share it.
pub(crate) struct NttTables {
    domain: Domain,
    twiddles: SplitTable,
    stored: Span<StoredFactor>,
    coset: SplitTable,
    /// `coset`, times the domain's `product_weight`.
    weighted_coset: SplitTable,
    /// For a coset key: γʲ, times the domain's `odd_weight`.
    odd: SplitTable,
    memory: Arena,
}

impl NttTables {
    pub(crate) fn load(mut loader: Loader<'_>, size: usize, form: Twiddles) -> Result<Self> {
        let domain = Domain::new(size);
        let factors = &domain.twiddle_factors;
        let split = split_table(&mut loader, Fr::ONE, factors.split_at(factors.len() * 5 / 8))?;
        let count =
            if form == Twiddles::Stored { (size / 2) >> (TILE_BITS - STORED_STAGES) } else { 0 };
        let stored = loader.arena.alloc::<StoredFactor>(count)?;
        loader.run(|stream| {
            let firsts = Span { ptr: stored.cast().ptr, len: stored.len };
            pointwise(stream, STORE_FACTORS, firsts, Ptr::NULL, split, Fr::ZERO)
        })?;
        let twiddles = match form {
            Twiddles::Split => split,
            Twiddles::Stored | Twiddles::Whole => {
                let whole = loader.arena.alloc(size / 2)?;
                loader.run(|stream| {
                    pointwise(stream, EXPAND_TABLE, whole, Ptr::NULL, split, Fr::ZERO)
                })?;
                SplitTable { low: whole.ptr, high: Ptr::NULL, low_bits: factors.len() as u64 }
            }
        };
        let coset = split_table(&mut loader, Fr::ONE, halves(&domain.coset_factors))?;
        let weighted_coset =
            split_table(&mut loader, domain.product_weight, halves(&domain.coset_factors))?;
        let odd = split_table(&mut loader, domain.odd_weight, halves(&domain.odd_factors))?;
        Ok(Self { domain, twiddles, stored, coset, weighted_coset, odd, memory: loader.arena })
    }

    /// The memory that [`Self::load`] takes.
    pub(crate) fn bytes(size: usize, form: Twiddles) -> usize {
        Self::load(Loader::measuring(), size, form).map_or(0, |ntt| ntt.memory.measured())
    }

    /// Queues steps 1 to 3, whose result is in `a`. Then `b` is free.
    pub(crate) fn multiply(&self, stream: &Stream, [a, b]: [Span<Scalar>; 2]) -> Result<()> {
        for x in [a, b] {
            self.move_to_coset(stream, x, self.coset, self.domain.first_coset_factor)?;
        }
        pointwise(stream, MULTIPLY, a, b.ptr, self.coset, Fr::ZERO)?;
        self.dif(stream, a)
    }

    /// Queues steps 4 and 5, which leave the quotient's coefficients in `a`, in bit-reversed order.
    pub(crate) fn finish(&self, stream: &Stream, [a, c]: [Span<Scalar>; 2]) -> Result<()> {
        self.dif(stream, c)?;
        pointwise(stream, FINISH_QUOTIENT, a, c.ptr, self.weighted_coset, self.domain.c_weight)
    }

    /// For a coset key: queues a·b on the coset into `a`, in reverse order. Then `b` is free.
    pub(crate) fn multiply_on_odd_roots(
        &self,
        stream: &Stream,
        [a, b]: [Span<Scalar>; 2],
    ) -> Result<()> {
        for x in [a, b] {
            self.move_to_coset(stream, x, self.odd, -self.domain.odd_weight)?;
        }
        pointwise(stream, MULTIPLY, a, b.ptr, self.odd, Fr::ZERO)
    }

    /// Queues the rest, which leaves a·b − c in `a`, in natural order.
    pub(crate) fn subtract_on_odd_roots(
        &self,
        stream: &Stream,
        [a, c]: [Span<Scalar>; 2],
    ) -> Result<()> {
        self.move_to_coset(stream, c, self.odd, -self.domain.odd_weight)?;
        pointwise(stream, SUBTRACT_REVERSED, a, c.ptr, self.odd, Fr::ZERO)
    }

    /// Queues steps 1 and 2, with these `factors` for the coefficients, but `first` for j = 0.
    fn move_to_coset(
        &self,
        stream: &Stream,
        x: Span<Scalar>,
        factors: SplitTable,
        first: Fr,
    ) -> Result<()> {
        self.dif(stream, x)?;
        pointwise(stream, MOVE_TO_COSET, x, Ptr::NULL, factors, first)?;
        self.run(stream, NTT_DIT, self.passes(x))
    }

    /// Queues a∘D(b) + b∘D(a) into `a`, for rows at negated indices.
    pub(crate) fn derive(&self, stream: &Stream, [a, b, spare]: [Span<Scalar>; 3]) -> Result<()> {
        self.derivative(stream, b.ptr, spare, [a.ptr, Ptr::NULL])?;
        self.derivative(stream, a.ptr, a, [b.ptr, spare.ptr])
    }

    /// Queues D(x) in place, for rows at negated indices.
    pub(crate) fn differentiate(&self, stream: &Stream, x: Span<Scalar>) -> Result<()> {
        self.derivative(stream, x.ptr, x, [Ptr::NULL; 2])
    }

    /// Queues adding `y` to `x`.
    pub(crate) fn add(&self, stream: &Stream, [x, y]: [Span<Scalar>; 2]) -> Result<()> {
        pointwise(stream, ADD, x, y.ptr, self.coset, Fr::ZERO)
    }

    /// Queues D(`source`)∘`factors` + `addends`. Either of the last two can be null.
    fn derivative(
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
        self.run(stream, NTT_DIF, dif.into_iter().rev())?;
        self.run(stream, NTT_DIT, dit)
    }

    pub(crate) fn dif(&self, stream: &Stream, x: Span<Scalar>) -> Result<()> {
        self.run(stream, NTT_DIF, self.passes(x).into_iter().rev())
    }

    fn run(
        &self,
        stream: &Stream,
        [plain, stored]: [Kernel<NttPass>; 2],
        passes: impl IntoIterator<Item = NttPass>,
    ) -> Result<()> {
        passes.into_iter().try_for_each(|pass| {
            let kernel = if pass.stored_stages > 0 { stored } else { plain };
            let kernel = kernel.with_threads((1u32 << pass.tile_bits).div_ceil(4));
            stream.launch(kernel, Grid::Blocks(1 << (self.domain.log_size - pass.tile_bits)), &pass)
        })
    }

    /// The kernel launches of one NTT, from the lowest index bits up. The first does `TILE_BITS`
    /// stages. The others share the rest evenly, at most `TILE_BITS - 1` each, so that a tile has
    /// at least two adjacent columns and reads whole DRAM sectors.
    fn passes(&self, x: Span<Scalar>) -> Vec<NttPass> {
        let bits = self.domain.log_size;
        let tile_bits = self.domain.log_size.min(TILE_BITS);
        // The stage on index bit b has a twiddle for each value of the bits above b.
        let low_table = SplitTable { high: Ptr::NULL, ..self.twiddles };
        let needs_high = |low_bit| u64::from(bits - low_bit) > self.twiddles.low_bits + 1;
        let stored_stages =
            if self.stored.len > 0 && tile_bits == TILE_BITS { STORED_STAGES } else { 0 };
        let pass = |low_bit, stages| NttPass {
            source: x.ptr,
            target: x.ptr,
            twiddles: if needs_high(low_bit) { self.twiddles } else { low_table },
            stored: self.stored.ptr,
            factors: Ptr::NULL,
            addends: Ptr::NULL,
            differentiates: 0,
            stored_stages: stored_stages.min(stages),
            low_bit,
            stages,
            tile_bits,
            domain_size: x.len as u32,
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
