//! The portable implementation of [`Lanes`], on blst. It has a single lane, so an element is its
//! own vector. Emulating eight lanes would cost more in copying than it gains.

use crate::{Field, Lanes};

impl<F: Field> Lanes for F {
    type Element = F;
    const WIDTH: usize = 1;

    #[inline(always)]
    fn load<'a>(element: impl Fn(usize) -> &'a F) -> Self {
        *element(0)
    }

    #[inline(always)]
    fn store<T: ?Sized>(&self, owner: &mut T, place: impl Fn(&mut T, usize) -> &mut F) {
        *place(owner, 0) = *self;
    }

    #[inline(always)]
    fn plus(&self, other: &Self) -> Self {
        let mut sum = *self;
        sum.add(other);
        sum
    }

    #[inline(always)]
    fn minus(&self, other: &Self) -> Self {
        F::difference(self, other)
    }

    #[inline(always)]
    fn times(&self, other: &Self) -> Self {
        F::product(self, other)
    }

    #[inline(always)]
    fn multiply_by(&mut self, other: &Self) {
        self.multiply(other);
    }

    #[inline(always)]
    fn squared(&self) -> Self {
        F::square_of(self)
    }

    #[inline(always)]
    fn negated_where(&self, mask: u8) -> Self {
        let zero = F::zeroed();
        // The mask is random, so a branch would be mispredicted half of the time.
        let (a, b) = std::hint::select_unpredictable(mask & 1 == 1, (&zero, self), (self, &zero));
        F::difference(a, b)
    }

    #[inline(always)]
    fn cooley_tukey(x: &mut Self, y: &mut Self, twiddle: &Self) {
        let product = y.times(twiddle);
        y.set_difference(x, &product);
        x.add(&product);
    }

    #[inline(always)]
    fn gentleman_sande(x: &mut Self, y: &mut Self, twiddle: &Self) {
        let difference = x.minus(y);
        x.add(y);
        y.set_product(&difference, twiddle);
    }
}
