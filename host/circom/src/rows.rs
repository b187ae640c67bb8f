//! From snarkjs's order of a domain's points to the ABI's.
//!
//! snarkjs derives its roots of unity from the generator 5, and the ABI from 7. Each root is an odd power of
//! the other, so both list the same points in different orders. Permuting the rows and the points of H into
//! the ABI's order therefore leaves every polynomial unchanged.

use proofbay_groth16::Fr;
use proofbay_groth16::powers::root_of_unity;

/// The e for which 5^((r − 1)/2³²) = 7^(e·(r − 1)/2³²): snarkjs's root of the order 2³² is the ABI's root to
/// the power e. The same e relates the roots of every smaller order.
const EXPONENT: usize = 0xe25f_4955;

/// A domain of `n` points, a power of two.
#[derive(Clone, Copy)]
pub(crate) struct Domain {
    pub(crate) n: usize,
}

impl Domain {
    /// The row of the compiled circuit that holds the constraint with this index in the `.r1cs` or `.zkey`.
    pub(crate) fn row(self, constraint: usize) -> usize {
        (constraint * EXPONENT) & (self.n - 1)
    }

    /// The position in a backend's H of the point with this `index` in a `.zkey`'s H. On both sides, point k
    /// belongs to the (2k + 1)-th power of that side's root of unity of the order 2n.
    pub(crate) fn h_position(self, index: usize) -> usize {
        (((2 * index + 1) * EXPONENT) & (2 * self.n - 1)) / 2
    }

    /// snarkjs's root of unity of the order 2n.
    pub(crate) fn coset_root(self) -> Fr {
        ff::Field::pow_vartime(&root_of_unity(2 * self.n), [EXPONENT as u64])
    }
}

#[cfg(test)]
mod tests {
    use ff::Field;

    use super::*;

    #[test]
    fn the_exponent_gives_snarkjss_roots() {
        let r_minus_one = num_bigint::BigUint::from_bytes_le(&(-Fr::ONE).to_bytes_le());
        for bits in 0..=30 {
            let domain = Domain { n: 1 << bits };
            let from_five =
                Fr::from(5).pow_vartime((&r_minus_one >> (bits + 1u32)).to_u64_digits());
            assert_eq!(domain.coset_root(), from_five);

            let index = 0x1234_5677 % domain.n;
            let power = |root: Fr, exponent: usize| root.pow_vartime([exponent as u64]);
            let ours = root_of_unity(2 * domain.n);
            assert_eq!(power(from_five, 2 * index), power(ours, 2 * domain.row(index)));
            assert_eq!(
                power(from_five, 2 * index + 1),
                power(ours, 2 * domain.h_position(index) + 1)
            );
        }
    }
}
