//! Collects the values of one block of a circuit, in the order in which it allocates them.

use proofbay_plugin_api::Scalar;

use crate::Fr;
use crate::convert::to_abi;

/// Receives the values of one block of a circuit, in the order of the circuit's `alloc` and
/// `alloc_input` calls.
#[derive(Default)]
pub struct WitnessWriter {
    pub(super) inputs: Vec<Scalar>,
    /// The number of private variables so far.
    pub(super) privates: usize,
    /// A bitmap of the private variables that are the bit 1. Words past its end are zero.
    pub(super) ones: Vec<u64>,
    /// A bitmap, like `ones`, of the private variables that are stored as field elements in
    /// `values`.
    pub(super) wide: Vec<u64>,
    pub(super) values: Vec<Scalar>,
    is_scratch: bool,
}

/// How many variables of each sort a block allocates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BlockSize {
    pub(super) inputs: usize,
    pub(super) privates: usize,
    /// The private variables that are not bits.
    pub(super) values: usize,
}

/// A block's size, and which of its private variables are not bits.
pub struct BlockShape {
    pub(super) size: BlockSize,
    pub(super) wide: Vec<u64>,
}

impl BlockShape {
    /// The block's size.
    pub fn size(&self) -> BlockSize {
        self.size
    }

    pub(super) fn is_of(&self, writer: &WitnessWriter) -> bool {
        self.size == writer.size() && self.wide == writer.wide
    }
}

impl WitnessWriter {
    /// A writer whose values nobody reads. A gadget may skip its variables, if it has a faster way to its
    /// result.
    pub fn scratch() -> Self {
        Self { is_scratch: true, ..Self::default() }
    }

    /// Whether this writer comes from [`Self::scratch`].
    pub fn is_scratch(&self) -> bool {
        self.is_scratch
    }

    /// An empty writer with room for a block of this size.
    pub(super) fn with_room(BlockSize { inputs, privates, values }: BlockSize) -> Self {
        Self {
            inputs: Vec::with_capacity(inputs),
            privates: 0,
            ones: Vec::with_capacity(privates / 64 + 2),
            wide: Vec::with_capacity(privates / 64 + 1),
            values: Vec::with_capacity(values),
            is_scratch: false,
        }
    }

    /// How much the writer has received.
    pub fn size(&self) -> BlockSize {
        BlockSize { inputs: self.inputs.len(), privates: self.privates, values: self.values.len() }
    }

    /// The shape of what the writer has received.
    pub fn shape(&self) -> BlockShape {
        BlockShape { size: self.size(), wide: self.wide.clone() }
    }

    /// Empties the writer and keeps its memory.
    pub fn clear(&mut self) {
        self.inputs.clear();
        self.privates = 0;
        self.ones.clear();
        self.wide.clear();
        self.values.clear();
    }

    /// Allocates a public input, and returns `value`.
    pub fn input(&mut self, value: Fr) -> Fr {
        self.inputs.push(to_abi(value));
        value
    }

    /// Allocates a private variable of any value, and returns `value`.
    #[inline]
    pub fn scalar(&mut self, value: Fr) -> Fr {
        let word = self.privates / 64;
        self.wide.resize(word + 1, 0);
        self.wide[word] |= 1 << (self.privates % 64);
        self.values.push(to_abi(value));
        self.privates += 1;
        value
    }

    /// As [`Self::scalar`] for each of `values`.
    #[inline]
    pub fn scalars(&mut self, values: impl ExactSizeIterator<Item = Fr>) {
        let before = self.values.len();
        self.values.extend(values.map(to_abi));
        let end = self.privates + self.values.len() - before;
        self.wide.resize(end.div_ceil(64), 0);
        while self.privates < end {
            let count = (end - self.privates).min(64 - self.privates % 64);
            self.wide[self.privates / 64] |= u64::MAX >> (64 - count) << (self.privates % 64);
            self.privates += count;
        }
    }

    /// Allocates the low `count` bits of `word`, at most 64, least significant first.
    #[inline]
    pub fn bits(&mut self, word: u64, count: u32) {
        let bits = (u128::from(word) & ((1 << count) - 1)) << (self.privates % 64);
        let first = self.privates / 64;
        self.ones.resize(first + 2, 0);
        self.ones[first] |= bits as u64;
        self.ones[first + 1] = (bits >> 64) as u64;
        self.privates += count as usize;
    }

    /// Allocates one bit.
    #[inline]
    pub fn bit(&mut self, bit: bool) {
        self.bits(bit.into(), 1);
    }
}
