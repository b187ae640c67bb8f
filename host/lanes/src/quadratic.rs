//! Fp2 = Fp\[u\]/(u² + 1), over any lanes of Fp.

use crate::Lanes;

/// Elements c₀ + c₁·u.
#[derive(Clone, Copy)]
pub struct Quadratic<L>(L, L);

impl<L: Lanes<Element = [u64; 6]>> Lanes for Quadratic<L> {
    type Element = [[u64; 6]; 2];
    const WIDTH: usize = L::WIDTH;

    #[inline(always)]
    fn load<'a>(element: impl Fn(usize) -> &'a Self::Element) -> Self {
        Self(L::load(|lane| &element(lane)[0]), L::load(|lane| &element(lane)[1]))
    }

    #[inline(always)]
    fn store<T: ?Sized>(&self, owner: &mut T, place: impl Fn(&mut T, usize) -> &mut Self::Element) {
        self.0.store(owner, |owner, lane| &mut place(owner, lane)[0]);
        self.1.store(owner, |owner, lane| &mut place(owner, lane)[1]);
    }

    #[inline(always)]
    fn plus(&self, other: &Self) -> Self {
        Self(self.0.plus(&other.0), self.1.plus(&other.1))
    }

    #[inline(always)]
    fn minus(&self, other: &Self) -> Self {
        Self(self.0.minus(&other.0), self.1.minus(&other.1))
    }

    /// Uses four multiplications and two reductions. That is faster than Karatsuba's method, which
    /// needs three multiplications, three reductions and five additions.
    #[inline(always)]
    fn times(&self, other: &Self) -> Self {
        let (ours, negated) = ([&self.0, &self.1], other.1.negated_where(u8::MAX));
        Self(
            L::two_products(ours, [&other.0, &negated]),
            L::two_products(ours, [&other.1, &other.0]),
        )
    }

    #[inline(always)]
    fn squared(&self) -> Self {
        let mixed = self.0.times(&self.1);
        Self(self.0.plus(&self.1).times(&self.0.minus(&self.1)), mixed.plus(&mixed))
    }

    #[inline(always)]
    fn negated_where(&self, mask: u8) -> Self {
        Self(self.0.negated_where(mask), self.1.negated_where(mask))
    }
}
