//! The two primes of BLS12-381. The number of 64-bit words selects one: four for Fr, and six for
//! Fp.

const R: [u64; 4] =
    [0xffffffff00000001, 0x53bda402fffe5bfe, 0x3339d80809a1d805, 0x73eda753299d7d48];
const P: [u64; 6] = [
    0xb9feffffffffaaab,
    0x1eabfffeb153ffff,
    0x6730d2a0f6b0f624,
    0x64774b84f38512bf,
    0x4b1ba7b6434bacd7,
    0x1a0111ea397fe69a,
];

/// The prime of `W` words, least significant first. Its top bit is clear.
pub const fn modulus<const W: usize>() -> [u64; W] {
    let words: &[u64] = if W == R.len() { &R } else { &P };
    *words.first_chunk().expect("a prime has four words or six")
}
