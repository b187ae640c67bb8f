//! Checking and decoding uncompressed points.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use group::UncompressedEncoding;
use proofbay_lanes::convert::Point;
use proofbay_lanes::{Lanes, in_lanes, modulus};

type Fp = [u64; 6];

/// Decodes points in place: each element holds an uncompressed encoding before, and the point
/// afterwards. Fails with the index of the first encoding that is not a finite point on the curve.
pub(crate) fn decode_in_place<P: Point>(points: &mut [P]) -> Result<(), usize> {
    let done = in_lanes!(decode_groups::<P::Field, P>(points));
    for (index, point) in points.iter_mut().enumerate().skip(done) {
        *point = decode(bytemuck::bytes_of(point)).ok_or(index)?;
    }
    Ok(())
}

/// Decodes one point with blst. This is the slow path, and the reference for the vectorised one.
fn decode<P: Point>(bytes: &[u8]) -> Option<P> {
    // The top three bits flag a compressed point and infinity.
    if bytes[0] >> 5 != 0 {
        return None;
    }
    let mut encoding = <P::Affine as UncompressedEncoding>::Uncompressed::default();
    encoding.as_mut().copy_from_slice(bytes);
    // blst checks the curve equation here; "unchecked" leaves out only the subgroup.
    P::Affine::from_uncompressed_unchecked(&encoding)
        .into_option()
        .map(|point| P::from_affine(&point))
}

/// The fast path, which decodes `L::WIDTH` points at a time. It stops at the first group that has
/// an unusual or invalid point, and returns the number of points decoded. The caller decodes the
/// rest with [`decode`].
#[inline(always)]
fn decode_groups<L: Lanes<Element = P::Field>, P: Point>(points: &mut [P]) -> usize {
    // The curves are y² = x³ + 4 and y² = x³ + 4 + 4u. A product with R² gives the Montgomery form.
    let [mut b, mut r_squared] = [[P::Field::zeroed()]; 2];
    cast_slice_mut::<_, Fp>(&mut b).fill(montgomery([4, 0, 0, 0, 0, 0]));
    cast_slice_mut::<_, Fp>(&mut r_squared)[0] = montgomery(montgomery([1, 0, 0, 0, 0, 0]));
    let (b, r_squared) = (L::splat(&b[0]), L::splat(&r_squared[0]));

    let mut numbers = vec![P::Field::zeroed(); 2 * L::WIDTH];
    let mut done = 0;
    for group in points.chunks_exact_mut(L::WIDTH) {
        for (number, encoded) in
            numbers.chunks_mut(1).zip(cast_slice::<_, P::Field>(group).chunks(1))
        {
            let big_endian = cast_slice::<_, u64>(encoded).iter().rev();
            cast_slice_mut(number)
                .iter_mut()
                .zip(big_endian)
                .for_each(|(word, &encoded)| *word = u64::from_be(encoded));
        }
        // Require each coordinate's top word to be nonzero and below the modulus's. Apart from
        // unreduced coordinates, this sends a point with a flag bit, or with x = 0, to the slow
        // path.
        let is_usual = |number: &Fp| (1..modulus::<6>()[5]).contains(&number[5]);
        if !cast_slice(&numbers).iter().all(is_usual) {
            break;
        }
        let x = L::load(|lane| &numbers[2 * lane]).times(&r_squared);
        let y = L::load(|lane| &numbers[2 * lane + 1]).times(&r_squared);
        if y.squared().to_array()[..L::WIDTH]
            != x.squared().times(&x).plus(&b).to_array()[..L::WIDTH]
        {
            break;
        }
        let coordinates = cast_slice_mut::<_, P::Field>(group);
        x.store(coordinates, |coordinates, lane| &mut coordinates[2 * lane]);
        y.store(coordinates, |coordinates, lane| &mut coordinates[2 * lane + 1]);
        done += L::WIDTH;
    }
    done
}

fn montgomery(number: Fp) -> Fp {
    let mut element = blst::blst_fp::default();
    // SAFETY: blst reads six words, which is the length of `number`, and writes one element to
    // `element`.
    unsafe { blst::blst_fp_from_uint64(&mut element, number.as_ptr()) };
    element.l
}

#[cfg(test)]
mod tests {
    use blstrs::{G1Projective, G2Projective};
    use group::Curve;
    use proofbay_lanes::Arithmetic;
    use proofbay_plugin_api::{G1, G2};
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn agrees<P: Point + PartialEq, G: Curve<AffineRepr = P::Affine>>(seed: u64) {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let encode = |_| {
            bytemuck::pod_read_unaligned(
                G::random(&mut *rng).to_affine().to_uncompressed().as_ref(),
            )
        };
        let mut points: Vec<P> = (0..27).map(encode).collect();
        let sound = in_lanes!(decode_groups::<P::Field, P>(&mut points.clone()));
        assert!(sound >= 24);

        let victim = bytemuck::bytes_of_mut(&mut points[rng.gen_range(0..27)]);
        match seed % 5 {
            0 => {}
            1 => victim[0] |= 0x20 << rng.gen_range(0..3),
            2 => victim.fill(0),
            3 => victim[rng.gen_range(0..victim.len())] ^= 1 << rng.gen_range(0..8),
            // The same residue, with the modulus added.
            _ => {
                let (last, mut carry) = (victim.last_chunk_mut::<48>().unwrap(), false);
                for (word, added) in last.as_chunks_mut().0.iter_mut().rev().zip(modulus::<6>()) {
                    let sum;
                    (sum, carry) = u64::from_be_bytes(*word).carrying_add(added, carry);
                    *word = sum.to_be_bytes();
                }
            }
        }
        let simple =
            points.iter().zip(0..).map(|(point, i)| decode(bytemuck::bytes_of(point)).ok_or(i));
        let expected: Result<Vec<P>, usize> = simple.collect();
        assert_eq!(expected.is_ok(), seed.is_multiple_of(5));
        assert!(decode_in_place(&mut points).map(|()| points) == expected, "seed {seed}");
    }

    #[test]
    fn lanes_take_and_refuse_what_blst_does() {
        for arithmetic in [Arithmetic::Portable, Arithmetic::usual()] {
            arithmetic.use_on_this_thread();
            (0..25).for_each(agrees::<G1, G1Projective>);
            (0..25).for_each(agrees::<G2, G2Projective>);
        }
    }
}
