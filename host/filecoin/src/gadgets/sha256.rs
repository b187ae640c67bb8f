//! The witness of bellperson's SHA-256 gadget, computed on 32-bit words and not bit by bit.
//!
//! In the gadget, each bit is a constant, a variable or a negated variable, and the variables that
//! an operation allocates depend on the kinds of its operands. A [`Word`] records the kinds of its
//! 32 bits in two masks.

use std::ops::Not;

use ff::PrimeField;
use proofbay_groth16::{Fr, WitnessWriter};
use sha2::{Digest, Sha256};

use super::decompose;

/// FIPS 180-4, 5.3.3: the first 32 bits of the fractions of the square roots of the first primes.
const IV: [u32; 8] = fractions_of_roots(2);
/// FIPS 180-4, 4.2.2: the first 32 bits of the fractions of the cube roots of the first primes.
const ROUND_CONSTANTS: [u32; 64] = fractions_of_roots(3);

const fn fractions_of_roots<const N: usize>(degree: u32) -> [u32; N] {
    let mut fractions = [0; N];
    let mut found = 0;
    let mut candidate = 2u128;
    while found < N {
        let mut divisor = 2;
        while !candidate.is_multiple_of(divisor) {
            divisor += 1;
        }
        if divisor == candidate {
            // The root times 2³², found bit by bit.
            let mut root = 0u128;
            let mut bit = 1 << 35;
            while bit > 0 {
                if (root | bit).pow(degree) <= candidate << (32 * degree) {
                    root |= bit;
                }
                bit >>= 1;
            }
            fractions[found] = root as u32;
            found += 1;
        }
        candidate += 1;
    }
    fractions
}

/// 32 of the gadget's bits. A constant 1 counts as the negation of a constant 0.
#[derive(Clone, Copy)]
pub(crate) struct Word {
    /// The bits before negation: the variables' values, and 0 for constants.
    raw: u32,
    negated: u32,
    variable: u32,
}

impl Word {
    pub(crate) const fn constant(value: u32) -> Self {
        Self { raw: 0, negated: value, variable: 0 }
    }

    /// A word whose 32 bits are all variables, none of them negated.
    pub(crate) const fn variable(value: u32) -> Self {
        Self { raw: value, negated: 0, variable: !0 }
    }

    fn value(self) -> u32 {
        self.raw ^ self.negated
    }

    fn map(self, f: impl Fn(u32) -> u32) -> Self {
        Self { raw: f(self.raw), negated: f(self.negated), variable: f(self.variable) }
    }

    fn rotr(self, by: u32) -> Self {
        self.map(|bits| bits.rotate_right(by))
    }

    fn shr(self, by: u32) -> Self {
        self.map(|bits| bits >> by)
    }

    /// XORs two words. A variable is allocated only at the positions where both bits are variables.
    /// Its value is the XOR of the two values before negation, as in `Boolean::xor`.
    #[inline]
    fn xor(self, writer: &mut WitnessWriter, other: Self) -> Self {
        let raw = self.raw ^ other.raw;
        let mut fresh = self.variable & other.variable;
        while fresh != 0 {
            let start = fresh.trailing_zeros();
            let run = (fresh >> start).trailing_ones();
            writer.bits((raw >> start).into(), run);
            fresh &= (u64::MAX << (start + run)) as u32;
        }
        Self {
            raw,
            negated: self.negated ^ other.negated,
            variable: self.variable | other.variable,
        }
    }

    /// One of SHA-256's four σ and Σ functions.
    #[inline]
    fn sigma(self, writer: &mut WitnessWriter, first: u32, second: u32, third: Self) -> Self {
        self.rotr(first).xor(writer, self.rotr(second)).xor(writer, third)
    }

    fn bit(self, index: u32) -> Bit {
        let Self { raw, negated, variable } = self.map(|bits| bits >> index & 1);
        if variable == 1 {
            Bit::Variable { raw: raw == 1, negated: negated == 1 }
        } else {
            Bit::Constant(negated == 1)
        }
    }

    /// A word from its bits, least significant first.
    fn from_bits(mut bit: impl FnMut(u32) -> Bit) -> Self {
        (0..32).fold(Self::constant(0), |word, index| {
            let (raw, negated, variable) = match bit(index) {
                Bit::Constant(value) => (false, value, false),
                Bit::Variable { raw, negated } => (raw, negated, true),
            };
            let set = |bits: u32, bit: bool| bits | u32::from(bit) << index;
            Self {
                raw: set(word.raw, raw),
                negated: set(word.negated, negated),
                variable: set(word.variable, variable),
            }
        })
    }
}

/// One bit, for the first rounds of a hash, whose words mix constant and variable bits.
#[derive(Clone, Copy)]
enum Bit {
    Constant(bool),
    Variable { raw: bool, negated: bool },
}

impl Not for Bit {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(!value),
            Self::Variable { raw, negated } => Self::Variable { raw, negated: !negated },
        }
    }
}

impl Bit {
    fn value(self) -> bool {
        match self {
            Self::Constant(value) => value,
            Self::Variable { raw, negated } => raw != negated,
        }
    }

    fn allocate(writer: &mut WitnessWriter, value: bool) -> Self {
        writer.bit(value);
        Self::Variable { raw: value, negated: false }
    }

    fn and(self, writer: &mut WitnessWriter, other: Self) -> Self {
        match (self, other) {
            (Self::Constant(false), _) | (_, Self::Constant(false)) => Self::Constant(false),
            (Self::Constant(true), bit) | (bit, Self::Constant(true)) => bit,
            _ => Self::allocate(writer, self.value() && other.value()),
        }
    }
}

#[inline]
fn choose(writer: &mut WitnessWriter, e: Word, f: Word, g: Word) -> Word {
    let value = e.value() & f.value() | !e.value() & g.value();
    if e.variable & f.variable & g.variable == !0 {
        writer.bits(value.into(), 32);
        return Word::variable(value);
    }
    Word::from_bits(|i| match (e.bit(i), f.bit(i), g.bit(i)) {
        (Bit::Constant(false), _, g) => g,
        (e, Bit::Constant(false), g) => (!e).and(writer, g),
        (e, f, Bit::Constant(false)) => e.and(writer, f),
        (e, f, Bit::Constant(true)) => !e.and(writer, !f),
        (e, Bit::Constant(true), g) => !(!e).and(writer, !g),
        _ => Bit::allocate(writer, value >> i & 1 == 1),
    })
}

/// SHA-256's Maj function. At each position where all three bits are variables, the gadget
/// allocates the majority and then b ∧ c.
#[inline]
fn majority(writer: &mut WitnessWriter, a: Word, b: Word, c: Word) -> Word {
    let both = b.value() & c.value();
    let value = both | a.value() & (b.value() | c.value());
    if a.variable & b.variable & c.variable == !0 {
        writer.bits(spread(value) | spread(both) << 1, 64);
        return Word::variable(value);
    }
    Word::from_bits(|i| match (a.bit(i), b.bit(i), c.bit(i)) {
        (Bit::Constant(false), x, y)
        | (x, Bit::Constant(false), y)
        | (x, y, Bit::Constant(false)) => x.and(writer, y),
        (Bit::Constant(true), x, y) | (x, Bit::Constant(true), y) | (x, y, Bit::Constant(true)) => {
            !(!x).and(writer, !y)
        }
        (_, b, c) => {
            let majority = Bit::allocate(writer, value >> i & 1 == 1);
            b.and(writer, c);
            majority
        }
    })
}

/// Moves bit i to bit 2i.
fn spread(bits: u32) -> u64 {
    [16, 8, 4, 2, 1]
        .into_iter()
        .fold(bits.into(), |bits, by| (bits | bits << by) & (u64::MAX / ((1 << by) + 1)))
}

/// The operands of a pending `UInt32::addmany`.
#[derive(Clone, Copy)]
struct Sum {
    total: u64,
    operands: u32,
    variable: bool,
}

impl Sum {
    fn of<const N: usize>(words: [Word; N]) -> Self {
        words.into_iter().fold(Self { total: 0, operands: 0, variable: false }, Self::plus)
    }

    fn plus(self, word: Word) -> Self {
        Self {
            total: self.total + u64::from(word.value()),
            operands: self.operands + 1,
            variable: self.variable || word.variable != 0,
        }
    }

    /// Allocates the bits of the sum: as many as the largest possible sum of this many operands
    /// needs. Allocates nothing if all operands are constant.
    #[inline]
    fn finish(self, writer: &mut WitnessWriter) -> Word {
        if !self.variable {
            return Word::constant(self.total as u32);
        }
        writer.bits(self.total, 32 + self.operands.next_power_of_two().ilog2());
        Word::variable(self.total as u32)
    }
}

fn compress(writer: &mut WitnessWriter, state: [Word; 8], block: &[Word; 16]) -> [Word; 8] {
    let mut w = [Word::constant(0); 64];
    w[..16].copy_from_slice(block);
    for i in 16..64 {
        let s0 = w[i - 15].sigma(writer, 7, 18, w[i - 15].shr(3));
        let s1 = w[i - 2].sigma(writer, 17, 19, w[i - 2].shr(10));
        w[i] = Sum::of([w[i - 16], s0, w[i - 7], s1]).finish(writer);
    }

    // The gadget adds up a round's new a and e only when the next round needs them.
    let [_, mut b, mut c, mut d, _, mut f, mut g, mut h] = state;
    let mut next_a = Sum::of([]);
    let mut next_e = Sum::of([]);
    for (round, (w, k)) in w.into_iter().zip(ROUND_CONSTANTS).enumerate() {
        let e = if round == 0 { state[4] } else { next_e.finish(writer) };
        let s1 = e.sigma(writer, 6, 11, e.rotr(25));
        let t1 = Sum::of([h, s1, choose(writer, e, f, g), Word::constant(k), w]);
        let a = if round == 0 { state[0] } else { next_a.finish(writer) };
        let s0 = a.sigma(writer, 2, 13, a.rotr(22));
        (next_a, next_e) = (t1.plus(s0).plus(majority(writer, a, b, c)), t1.plus(d));
        (b, c, d, f, g, h) = (a, b, c, e, f, g);
    }
    let last = [
        next_a,
        Sum::of([b]),
        Sum::of([c]),
        Sum::of([d]),
        next_e,
        Sum::of([f]),
        Sum::of([g]),
        Sum::of([h]),
    ];
    std::array::from_fn(|i| last[i].plus(state[i]).finish(writer))
}

/// Hashes `message`, and allocates the digest's low 254 bits as a number.
pub(crate) fn hash(
    writer: &mut WitnessWriter,
    message: impl ExactSizeIterator<Item = [Word; 8]>,
) -> Fr {
    let mut digest =
        if writer.is_scratch() { plain_digest(message) } else { digest(writer, message) };
    digest[31] &= 0x3f;
    writer.scalar(Fr::from_repr_vartime(digest).expect("254 bits fit in the field"))
}

fn plain_digest(message: impl Iterator<Item = [Word; 8]>) -> [u8; 32] {
    let bytes = message.map(|words| words.map(|word| word.value().to_be_bytes()));
    bytes
        .fold(Sha256::new(), |hash, bytes| hash.chain_update(bytes.as_flattened()))
        .finalize()
        .into()
}

fn digest(
    writer: &mut WitnessWriter,
    message: impl ExactSizeIterator<Item = [Word; 8]>,
) -> [u8; 32] {
    let length = 8 * message.len();
    let zeros = (length + 2).next_multiple_of(16) - length - 2;
    let padding =
        [1 << 31].into_iter().chain(std::iter::repeat_n(0, zeros)).chain([32 * length as u32]);
    let mut state = IV.map(Word::constant);
    let mut block = [Word::constant(0); 16];
    for (index, word) in message.flatten().chain(padding.map(Word::constant)).enumerate() {
        block[index % 16] = word;
        if index % 16 == 15 {
            state = compress(writer, state, &block);
        }
    }
    std::array::from_fn(|i| state[i / 4].value().to_be_bytes()[i % 4])
}

/// The words of a number whose 255 bits are variables. The top bit of its last byte is a constant.
pub(crate) fn words(bytes: [u8; 32]) -> [Word; 8] {
    let mut words =
        std::array::from_fn(|i| Word::variable(u32::from_be_bytes(bytes.as_chunks().0[i])));
    words[7].variable = !0x80;
    words
}

/// The hash of a node of the data tree.
pub(crate) fn hash_pair(writer: &mut WitnessWriter, children: [Fr; 2]) -> Fr {
    let message = children.map(|child| words(decompose(writer, child)));
    hash(writer, message.into_iter())
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn a_scratch_writer_gets_the_gadgets_hash() {
        for parts in 1..40 {
            let rng = &mut ChaCha8Rng::seed_from_u64(parts);
            let mut word = |_| [Word::constant, Word::variable][rng.gen_range(0..2)](rng.r#gen());
            let message = Vec::from_iter((0..parts).map(|_| std::array::from_fn(&mut word)));
            let [fast, simple] = [WitnessWriter::scratch(), WitnessWriter::default()]
                .map(|mut writer| hash(&mut writer, message.iter().copied()));
            assert_eq!(fast, simple, "{parts} parts");
        }
    }
}
