//! The quotient h = (a·b − c) / (Xⁿ − 1) in six transforms, and the constants that they need.
//!
//! Both backends use one NTT, DFT(x)ⱼ = Σ xₖ·ωʲᵏ, in two forms. DIF (decimation in frequency) takes
//! natural order to bit-reversed order, and DIT (decimation in time), its transpose, does the
//! opposite. Twiddles are indexed by block, not by position in a block, so both forms and all
//! stages share one table. That gives DIF the Cooley–Tukey butterfly and DIT the Gentleman–Sande
//! one, the reverse of the textbook pairing.
//!
//! No inverse NTT is needed, because the inverse DFT is the DFT with its index negated, divided by n.
//!
//! With g the field's generator, and j the index that sits at a bit-reversed position:
//!
//! 1. DIF takes the rows of a to its coefficients: n·a₋ⱼ.
//! 2. Multiplying by g⁻ʲ, but by g⁻ⁿ at j = 0, moves them to the coset. DIT evaluates there.
//! 3. The same is done for b. DIF takes the product to n³·g⁻²ⁿ·gʲ·qⱼ, where q = a·b mod (Xⁿ − gⁿ).
//! 4. DIF takes the rows of c, stored at negated indices, to n·cⱼ.
//! 5. As a·b = h·(Xⁿ − 1) + c, it follows that q = h·(gⁿ − 1) + c, which gives hⱼ.
//!
//! A [derived key](proofbay_plugin_api::DerivedKey) needs D(a) and D(b) instead, in two transforms
//! each. DIF takes the rows, stored at negated indices, to n·aⱼ. Each is multiplied by the element
//! whose Montgomery form is j, and DIT evaluates the result.
//!
//! A [coset key](proofbay_plugin_api::CosetKey) needs a·b − c at the odd powers of γ, a square root of ω.
//! Steps 1 and 2 with g = 1/γ, for which gⁿ = −1, give each of the three polynomials there, times −n
//! and in reverse order.

use ff::{Field, PrimeField};

use crate::Fr;

/// The constants for a domain of n = 2^`log_size` points.
pub struct Domain {
    /// log₂ n.
    pub log_size: u32,
    /// The factors whose [`bit_products`] are the n/2 twiddles. Block k of any stage uses twiddle
    /// k.
    pub twiddle_factors: Vec<Fr>,
    /// The factors whose [`bit_products`] are the powers g⁻ʲ, in bit-reversed order.
    pub coset_factors: Vec<Fr>,
    /// g⁻ⁿ, the factor for j = 0 in step 2.
    pub first_coset_factor: Fr,
    /// The weight of step 3's result in the quotient: hⱼ = `product_weight`·g⁻ʲ·(the result of step
    /// 3) − `c_weight`·(the result of step 4).
    pub product_weight: Fr,
    /// The weight of step 4's result in the quotient; see `product_weight`.
    pub c_weight: Fr,
    /// For a coset key: the factors whose [`bit_products`] are the powers γʲ, in bit-reversed
    /// order.
    pub odd_factors: Vec<Fr>,
    /// For a coset key: −1/n, by which each power γʲ is multiplied. The factor for j = 0 is +1/n
    /// instead.
    pub odd_weight: Fr,
}

impl Domain {
    /// The domain of `size` points, a power of two.
    pub fn new(size: usize) -> Self {
        let log_size = size.ilog2();
        let inverse = |x: Fr| x.invert().expect("no constant of a domain is zero");
        let reversed_squares = |x: Fr, count: u32| {
            let mut squares: Vec<_> =
                std::iter::successors(Some(x), |x| Some(x.square())).take(count as usize).collect();
            squares.reverse();
            squares
        };
        let gamma = Fr::ROOT_OF_UNITY.pow_vartime([1 << (Fr::S - log_size - 1)]);
        let omega = gamma.square();
        let n = Fr::from(size as u64);
        let g_to_n = Fr::MULTIPLICATIVE_GENERATOR.pow_vartime([size as u64]);
        let c_weight = inverse(n * (g_to_n - Fr::ONE));
        Self {
            log_size,
            twiddle_factors: reversed_squares(omega, log_size.saturating_sub(1)),
            coset_factors: reversed_squares(inverse(Fr::MULTIPLICATIVE_GENERATOR), log_size),
            first_coset_factor: inverse(g_to_n),
            product_weight: c_weight * (g_to_n * inverse(n)).square(),
            c_weight,
            odd_factors: reversed_squares(gamma, log_size),
            odd_weight: -inverse(n),
        }
    }

    /// 2²⁵⁶/n. For a derived key, the result of the two transforms is multiplied by this to give
    /// D(a).
    pub fn derivative_weight(&self) -> Fr {
        Fr::from(2).pow_vartime([u64::from(256 - self.log_size)])
    }

    /// `position` with its `log_size` bits reversed.
    pub fn reverse(&self, position: usize) -> usize {
        position.reverse_bits().checked_shr(usize::BITS - self.log_size).unwrap_or(0)
    }
}

/// The table whose entry k is `scale` times `factors[b]` for each bit b that is set in k.
pub fn bit_products(scale: Fr, factors: &[Fr]) -> Vec<Fr> {
    let mut table = Vec::with_capacity(1 << factors.len());
    table.push(scale);
    for factor in factors {
        (0..table.len()).for_each(|k| table.push(table[k] * factor));
    }
    table
}
