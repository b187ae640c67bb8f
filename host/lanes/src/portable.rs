//! The portable twin, on blst. It has one lane, since copying eight elements about costs more than it gains.

use crate::{Field, Lanes};

/// One element.
#[derive(Clone, Copy)]
pub struct Portable<F>(F);

impl<F: Field> Portable<F> {
    #[inline(always)]
    fn made_by(write: impl FnOnce(&mut F)) -> Self {
        let mut result = Self(F::zeroed());
        write(&mut result.0);
        result
    }
}

impl<F: Field> Lanes for Portable<F> {
    type Element = F;
    const WIDTH: usize = 1;

    #[inline(always)]
    fn load<'a>(element: impl Fn(usize) -> &'a F) -> Self {
        Self(*element(0))
    }

    #[inline(always)]
    fn store<T: ?Sized>(&self, owner: &mut T, place: impl Fn(&mut T, usize) -> &mut F) {
        *place(owner, 0) = self.0;
    }

    #[inline(always)]
    fn plus(&self, other: &Self) -> Self {
        let mut sum = *self;
        sum.0.add(&other.0);
        sum
    }

    #[inline(always)]
    fn minus(&self, other: &Self) -> Self {
        Self::made_by(|difference| difference.set_difference(&self.0, &other.0))
    }

    #[inline(always)]
    fn times(&self, other: &Self) -> Self {
        Self::made_by(|product| product.set_product(&self.0, &other.0))
    }

    #[inline(always)]
    fn squared(&self) -> Self {
        Self::made_by(|square| square.set_square(&self.0))
    }

    #[inline(always)]
    fn negated_where(&self, mask: u8) -> Self {
        let zero = F::zeroed();
        // The mask is random, so a branch would be mispredicted half of the time.
        let (a, b) =
            std::hint::select_unpredictable(mask & 1 == 1, (&zero, &self.0), (&self.0, &zero));
        Self::made_by(|result| result.set_difference(a, b))
    }

    #[inline(always)]
    fn cooley_tukey(x: &mut Self, y: &mut Self, twiddle: &Self) {
        let product = y.times(twiddle);
        y.0.set_difference(&x.0, &product.0);
        x.0.add(&product.0);
    }

    #[inline(always)]
    fn gentleman_sande(x: &mut Self, y: &mut Self, twiddle: &Self) {
        let difference = x.minus(y);
        x.0.add(&y.0);
        y.0.set_product(&difference.0, &twiddle.0);
    }
}
