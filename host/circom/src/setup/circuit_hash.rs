//! The hash that identifies a circuit throughout its ceremony.
//!
//! It is the BLAKE2b-512 of the key's points before any contribution, uncompressed and with zeros for
//! infinity. The header's six points come first. IC, H, L, A, B in G1 and B in G2 follow, each after its
//! count as a big-endian `u32`.

use std::array;

use blstrs::G1Projective;
use group::UncompressedEncoding;
use num_bigint::BigUint;
use proofbay_keys::Element;
use proofbay_lanes::convert::Point;
use proofbay_lanes::modulus;
use proofbay_plugin_api::G1;
use rayon::prelude::*;

use super::{PIECE, pieces};
use crate::FileError;
use crate::curve::is_infinity;
use crate::ptau::{Ptau, TAU_G1};
use crate::zkey::HeaderPoints;

/// snarkjs hashes H in whole chunks of this many points. So for a domain of n points that is larger than one
/// chunk, it hashes n points, although the count before them says n − 1.
const H_RUN: usize = 1 << 14;
/// How many points one parallel task converts to affine form, with one shared inversion.
const TASK: usize = 1 << 10;

pub(super) struct CircuitHash(blake2b_simd::State);

impl CircuitHash {
    pub(super) fn new(header: &HeaderPoints) -> Self {
        let mut hash = Self(blake2b_simd::State::new());
        hash.points(&[header.alpha, header.beta_g1]);
        hash.points(&[header.beta, header.gamma]);
        hash.points(&[header.delta_g1]);
        hash.points(&[header.delta]);
        hash
    }

    pub(super) fn query<P: Point>(&mut self, points: &[P]) {
        self.0.update(&(points.len() as u32).to_be_bytes());
        self.points(points);
    }

    /// Hashes H for a domain of `n` points, in bellman's form τⁱ·(τⁿ − 1) and not in the `.zkey`'s coset
    /// form.
    pub(super) fn h(&mut self, ptau: &Ptau, n: usize) -> Result<(), FileError> {
        self.0.update(&(n as u32 - 1).to_be_bytes());
        let hashed = if n > H_RUN { n } else { n - 1 };
        let in_file = hashed.min(TAU_G1.count(ptau.power) - n);
        for range in pieces(in_file) {
            let high = ptau.powers(TAU_G1, n + range.start..n + range.end)?;
            let low = ptau.powers(TAU_G1, range)?;
            let tasks = high.par_chunks(TASK).zip(low.par_chunks(TASK));
            let differences = tasks.flat_map_iter(|(high, low)| {
                let pairs = high.iter().zip(low);
                let sums = pairs.map(|(high, low)| high.lift() - low.to_affine());
                G1::normalise(&Vec::<G1Projective>::from_iter(sums))
            });
            self.points(&differences.collect::<Vec<_>>());
        }
        if in_file < hashed {
            let low = ptau.powers(TAU_G1, n - 1..n)?[0];
            self.points(&[add_as_snarkjs(ptau.past_tau_g1()?, low.negated())]);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> [u8; 64] {
        *self.0.finalize().as_array()
    }

    fn points<P: Point>(&mut self, points: &[P]) {
        for piece in points.chunks(PIECE) {
            let mut bytes = vec![0; size_of_val(piece)];
            let slots = bytes.par_chunks_mut(size_of::<P>()).zip(piece);
            slots.filter(|(_, point)| !is_infinity(*point)).for_each(|(slot, point)| {
                slot.copy_from_slice(point.to_affine().to_uncompressed().as_ref());
            });
            self.0.update(&bytes);
        }
    }
}

/// Adds two points exactly as snarkjs does, even though `first` is not on the curve and its coordinates may
/// exceed the prime.
///
/// If a large circuit uses all the powers of a `.ptau`, the extra point of H (see [`H_RUN`]) needs a power
/// that the file lacks. snarkjs then reads the bytes that follow the section as that power. The result
/// depends on the addition formula, mmadd-2007-bl, and on how each operation in Montgomery form treats a
/// number that is not reduced.
fn add_as_snarkjs(first: G1, second: G1) -> G1 {
    let number = |words: [u64; 6]| BigUint::from_bytes_le(bytemuck::bytes_of(&words));
    let (p, radix) = (&number(modulus::<6>()), &(BigUint::from(1u8) << 384));
    let minus_inverse = radix - p.modinv(radix).expect("the prime is odd");
    let reduce_once = |a: BigUint| if &a >= p { (a - p) % radix } else { a };
    let twice = |a: &BigUint| reduce_once(a + a);
    let subtract =
        |a: &BigUint, b: &BigUint| if a >= b { a - b } else { (a + p + radix - b) % radix };
    let multiply = |a: &BigUint, b: &BigUint| {
        reduce_once((a * b + a * b * &minus_inverse % radix * p) / radix)
    };

    let [x1, y1, x2, y2] = [first.x, first.y, second.x, second.y].map(number);
    let (h, r) = (subtract(&x2, &x1), twice(&subtract(&y2, &y1)));
    let i = twice(&twice(&multiply(&h, &h)));
    let (j, v) = (multiply(&h, &i), multiply(&x1, &i));
    let x = subtract(&subtract(&multiply(&r, &r), &j), &twice(&v));
    let y = subtract(&multiply(&subtract(&v, &x), &r), &twice(&multiply(&y1, &j)));
    let words = |a: BigUint| {
        let mut digits = (a % p).to_u64_digits().into_iter();
        array::from_fn(|_| digits.next().unwrap_or(0))
    };
    G1::normalise(&[G1::from_jacobian([x, y, twice(&h)].map(words))])[0]
}

#[cfg(test)]
mod tests {
    use blstrs::{G1Affine, G2Affine};
    use group::prime::PrimeCurveAffine;
    use proofbay_groth16::Fr;
    use proofbay_plugin_api::G2;

    use super::*;
    use crate::container::section_head;

    /// The first and last eight bytes of snarkjs 0.7.6's results when it subtracts 1, 2, 3 and 4 times the
    /// generator.
    const FROM_SNARKJS: [&str; 4] = [
        "078c45b954450b007d58507674994f1c",
        "01648f969f5f2258cb2252f21c332ae7",
        "05fa6d1324d6a2788825dc5944f6c08a",
        "10cb40753b4ad3d0194e1977402721e4",
    ];

    #[test]
    fn the_bytes_after_the_last_power_subtract_as_in_snarkjs() {
        let generator = G2::from_affine(&G2Affine::generator());
        let bytes = [&section_head(3, 192 << 15), bytemuck::bytes_of(&generator)].concat();
        let first = bytemuck::pod_read_unaligned(&bytes[..size_of::<G1>()]);
        for (k, expected) in (1..).zip(FROM_SNARKJS) {
            let second = G1::from_affine(&(G1Affine::generator() * -Fr::from(k)).into());
            let sum = add_as_snarkjs(first, second).to_affine().to_uncompressed();
            let word = |at: usize| u64::from_be_bytes(sum[at..at + 8].try_into().unwrap());
            assert_eq!(format!("{:016x}{:016x}", word(0), word(88)), expected);
        }
    }
}
