//! Computes the scalars of the H query, in as many columns as the workspace holds. A column is one scalar for
//! each point of the domain.
//!
//! With three columns, the matrices are evaluated once. With two, the result builds up in the first column,
//! and each further polynomial passes through the second. If even two do not fit, the second column overlaps
//! the end of the first, and that end is parked in host memory meanwhile. So a column and a half are enough.

use proofbay_plugin_api::{Basis, Matrix, Result, Scalar};

use super::Prover;
use crate::driver::Span;
use crate::driver::kernels::Output;
use crate::lock::lock;
use crate::memory::arena::Arena;
use crate::memory::requirements::{ALIGNED_SCALARS, most_parked};
use crate::memory::track::Track;
use crate::phases::quotient::{Combination, Transform};
use crate::phases::witness::{DeviceWitness, least_slab, scalar_bytes};

/// The slab for a witness's values should hold at least a column's length divided by this number, because
/// each refill of the slab costs kernel launches.
const SLAB_SHARE: usize = 32;

struct Columns<'a, 'key> {
    prover: &'a Prover<'a, 'key>,
    track: Track<'a>,
    witness: &'a DeviceWitness<'a>,
    first: Span<Scalar>,
    second: Span<Scalar>,
    /// How many elements at the end of `first` overlap the start of `second`.
    parked: usize,
    /// The buffer for uploading the witness's values that are not on the card.
    slab: Span<Scalar>,
}

impl Prover<'_, '_> {
    /// Computes the scalars of the H query for `witness`. The result is the only allocation that stays in
    /// `arena`.
    pub(super) fn quotient(
        &self,
        track: Track<'_>,
        arena: &mut Arena,
        witness: &DeviceWitness<'_>,
    ) -> Result<Span<Scalar>> {
        let circuit = &self.key.host.circuit;
        let n = circuit.domain_size();
        let room = |arena: &Arena| {
            arena.remaining() / size_of::<Scalar>() / ALIGNED_SCALARS * ALIGNED_SCALARS
        };
        let missing = witness.host.values.len() - witness.values_on_card();
        let slab =
            if missing > 0 { missing.min(least_slab(circuit).max(n / SLAB_SHARE)) } else { 0 };
        let lacking = (2 * n + slab).saturating_sub(room(arena));
        // With `presize=off`, overlapping columns are one allocation, which cannot be shortened before the
        // MSM. So they overlap as far as possible, to leave the MSM the most memory.
        let wanted = if lacking == 0 || track.owner.is_preallocated() { lacking } else { n };
        let parked = wanted.next_multiple_of(ALIGNED_SCALARS).min(most_parked(n));

        let both = arena.alloc::<Scalar>(if parked == 0 { n } else { 2 * n - parked })?;
        let mut rest = arena.scope();
        let first = both.slice(0..n);
        let second = if parked == 0 { rest.alloc(n)? } else { both.slice(n - parked..both.len) };
        let slab = rest.alloc(missing.min(room(&rest)))?;
        let third = (rest.remaining() >= scalar_bytes(n)).then(|| rest.alloc(n)).transpose()?;
        let columns = Columns { prover: self, track, witness, first, second, parked, slab };
        match (self.key.basis, third) {
            (Basis::Plain, Some(third)) => columns.plain_in_three(third),
            (Basis::Plain, None) => columns.plain(),
            (Basis::Derived(_), Some(third)) => columns.derived_in_three(third),
            (Basis::Derived(_), None) => columns.derived(),
            (Basis::Coset, _) => columns.coset(),
        }?;
        arena.shorten_last(scalar_bytes(both.len) - scalar_bytes(n));
        Ok(first)
    }
}

impl Columns<'_, '_> {
    fn plain_in_three(&self, c: Span<Scalar>) -> Result<()> {
        let Self { first: a, second: b, .. } = *self;
        let (ntt, stream) = (&self.prover.key.ntt, self.track.compute);
        self.evaluate_all([Some(a), Some(b), Some(c)], Output::NegateC)?;
        self.phase("ntt", || {
            [a, b].into_iter().try_for_each(|x| ntt.transform(stream, Transform::ToCoset, x))?;
            ntt.combine(stream, Combination::Multiply, [a, b], 0..a.len)?;
            [a, c]
                .into_iter()
                .try_for_each(|x| ntt.transform(stream, Transform::Interpolate, x))?;
            ntt.combine(stream, Combination::Finish, [a, c], 0..a.len)
        })
    }

    fn derived_in_three(&self, spare: Span<Scalar>) -> Result<()> {
        let Self { first: a, second: b, .. } = *self;
        self.evaluate_all([Some(a), Some(b), None], Output::NegateAll)?;
        self.phase("ntt", || self.prover.key.ntt.derive(self.track.compute, [a, b, spare]))
    }

    fn plain(&self) -> Result<()> {
        let make = |matrix, transform, x| {
            self.evaluate(matrix, Output::NegateC, x)?;
            self.transform(transform, x)
        };
        let n = self.first.len;
        make(Matrix::A, Transform::ToCoset, self.first)?;
        self.combine(Combination::Multiply, n, |x| make(Matrix::B, Transform::ToCoset, x))?;
        self.transform(Transform::Interpolate, self.first)?;
        self.combine(Combination::Finish, n, |x| make(Matrix::C, Transform::Interpolate, x))
    }

    fn derived(&self) -> Result<()> {
        let term = |differentiated, factor, x| {
            self.evaluate(differentiated, Output::NegateAll, x)?;
            self.transform(Transform::Differentiate, x)?;
            self.evaluate(factor, Output::MultiplyInto, x)
        };
        term(Matrix::B, Matrix::A, self.first)?;
        let rows = self.prover.key.host.circuit.rows as usize;
        self.combine(Combination::Add, rows, |x| term(Matrix::A, Matrix::B, x))
    }

    /// A coset key has no matrix C, so c is computed as Az∘Bz.
    fn coset(&self) -> Result<()> {
        let make = |matrix, factor: Option<Matrix>, x| {
            self.evaluate(matrix, Output::NegateC, x)?;
            factor.map_or(Ok(()), |factor| self.evaluate(factor, Output::MultiplyInto, x))?;
            self.transform(Transform::ToOddRoots, x)
        };
        let n = self.first.len;
        make(Matrix::A, None, self.first)?;
        self.combine(Combination::Multiply, n, |x| make(Matrix::B, None, x))?;
        self.combine(Combination::Subtract, n, |x| make(Matrix::A, Some(Matrix::B), x))
    }

    /// Calls `make` to fill the second column, and combines its first `count` elements into the first column.
    /// If the columns overlap, the end of the first is parked in host memory meanwhile.
    fn combine(
        &self,
        combination: Combination,
        count: usize,
        make: impl FnOnce(Span<Scalar>) -> Result<()>,
    ) -> Result<()> {
        let Self { first, second, track, .. } = *self;
        let combine = |range| {
            self.phase("ntt", || {
                self.prover.key.ntt.combine(track.compute, combination, [first, second], range)
            })
        };
        let end = (first.len - self.parked).min(count)..count;
        if end.is_empty() {
            return make(second).and_then(|()| combine(0..count));
        }
        let mut parked = lock(&track.owner.parked);
        if parked.len() < end.len() {
            *parked = bytemuck::zeroed_vec(end.len());
        }
        let parked = &mut parked[..end.len()];
        self.phase("park", || track.compute.download(parked, first.slice(end.clone())))?;
        make(second)?;
        combine(0..end.start)?;
        // Restore the end of the first column. It overwrites the start of the second, which has now been
        // used.
        self.phase("park", || track.upload(first.slice(end.clone()), parked))?;
        combine(end)
    }

    fn evaluate(&self, matrix: Matrix, output: Output, x: Span<Scalar>) -> Result<()> {
        self.evaluate_all(Matrix::ALL.map(|it| (it == matrix).then_some(x)), output)
    }

    fn evaluate_all(&self, products: [Option<Span<Scalar>>; 3], output: Output) -> Result<()> {
        let key = self.prover.key;
        self.phase("matrices", || {
            key.tables.matrices.evaluate(
                self.track,
                &key.host.circuit,
                (self.witness, self.slab),
                products,
                output,
            )
        })
    }

    fn transform(&self, transform: Transform, x: Span<Scalar>) -> Result<()> {
        self.phase("ntt", || self.prover.key.ntt.transform(self.track.compute, transform, x))
    }

    fn phase(&self, name: &str, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.track
            .phase(self.prover.call, name, || queue().and_then(|()| self.track.compute.wait()))
    }
}
