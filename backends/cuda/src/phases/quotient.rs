//! The steps that compute the scalars of the H query. [`Domain`] describes and numbers them.

use std::ops::Range;

use ff::Field;
use proofbay_backend_common::{Domain, Fr, scalar};
use proofbay_plugin_api::{Result, Scalar};

use super::ntt::Ntt;
use crate::driver::kernels::{
    ADD, FINISH_QUOTIENT, MOVE_TO_COSET, MULTIPLY, Pointwise, SUBTRACT, SplitTable,
};
use crate::driver::{Ptr, Span, Stream};
use crate::memory::arena::Arena;
use crate::memory::loader::Loader;
use crate::options::Twiddles;

/// A domain with its tables on the card. Keys with the same domain size share them.
pub(crate) struct NttTables {
    domain: Domain,
    ntt: Ntt,
    coset: SplitTable,
    /// `coset`, times the domain's `product_weight`.
    weighted_coset: SplitTable,
    /// For a coset key: γʲ, times the domain's `odd_weight`.
    odd: SplitTable,
    memory: Arena,
}

/// A transform of one column, in place. A column is one scalar for each point of the domain.
#[derive(Clone, Copy)]
pub(crate) enum Transform {
    /// Steps 1 and 2: from a polynomial's values on the domain to its values on the coset.
    ToCoset,
    /// Steps 1 and 2 for a coset key. They leave the values in descending order.
    ToOddRoots,
    /// The DIF of step 3 or 4.
    Interpolate,
    /// Applies D = X·d/dX to a column whose rows are stored at negated indices.
    Differentiate,
}

/// How a second column is combined into a first, element by element.
#[derive(Clone, Copy)]
pub(crate) enum Combination {
    Multiply,
    Add,
    Subtract,
    /// Step 5, which gives the quotient's coefficients in bit-reversed order.
    Finish,
}

impl NttTables {
    pub(crate) fn load(mut loader: Loader<'_>, size: usize, form: Twiddles) -> Result<Self> {
        let domain = Domain::new(size);
        let ntt = Ntt::load(&mut loader, &domain, form)?;
        let mut table = |scale, factors: &[Fr]| {
            SplitTable::load(&mut loader, scale, factors, factors.len() / 2)
        };
        let coset = table(Fr::ONE, &domain.coset_factors)?;
        let weighted_coset = table(domain.product_weight, &domain.coset_factors)?;
        let odd = table(domain.odd_weight, &domain.odd_factors)?;
        Ok(Self { domain, ntt, coset, weighted_coset, odd, memory: loader.arena })
    }

    /// The memory that [`Self::load`] takes.
    pub(crate) fn bytes(size: usize, form: Twiddles) -> usize {
        Self::load(Loader::estimating(), size, form).map_or(0, |ntt| ntt.memory.estimated())
    }

    /// Queues a transform.
    pub(crate) fn transform(
        &self,
        stream: &Stream,
        transform: Transform,
        x: Span<Scalar>,
    ) -> Result<()> {
        let (factors, first_factor) = match transform {
            Transform::Interpolate => return self.ntt.dif(stream, x),
            Transform::Differentiate => {
                return self.ntt.derivative(stream, x.ptr, x, [Ptr::NULL; 2]);
            }
            Transform::ToCoset => (self.coset, self.domain.first_coset_factor),
            Transform::ToOddRoots => (self.odd, -self.domain.odd_weight),
        };
        self.ntt.dif(stream, x)?;
        Pointwise { constant: scalar(first_factor), ..Pointwise::on(x, factors) }
            .launch(stream, MOVE_TO_COSET)?;
        self.ntt.dit(stream, x)
    }

    /// Queues combining the elements of `y` in `range` into the same elements of `x`.
    pub(crate) fn combine(
        &self,
        stream: &Stream,
        combination: Combination,
        [x, y]: [Span<Scalar>; 2],
        range: Range<usize>,
    ) -> Result<()> {
        let kernel = match combination {
            Combination::Multiply => MULTIPLY,
            Combination::Add => ADD,
            Combination::Subtract => SUBTRACT,
            Combination::Finish => FINISH_QUOTIENT,
        };
        let args = Pointwise {
            constant: scalar(self.domain.c_weight),
            y: y.slice(range.clone()).ptr,
            first: range.start as u32,
            ..Pointwise::on(x.slice(range), self.weighted_coset)
        };
        args.launch(stream, kernel)
    }

    /// Queues computing a∘D(b) + b∘D(a) into `a`. The rows of `a` and `b` are stored at negated indices, and
    /// `spare` is overwritten.
    pub(crate) fn derive(&self, stream: &Stream, [a, b, spare]: [Span<Scalar>; 3]) -> Result<()> {
        self.ntt.derivative(stream, b.ptr, spare, [a.ptr, Ptr::NULL])?;
        self.ntt.derivative(stream, a.ptr, a, [b.ptr, spare.ptr])
    }
}
