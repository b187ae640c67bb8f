//! The byte offsets in bellperson's key files.
//!
//! A `.vk` file holds α in G1, β in G1 and G2, γ in G2, δ in G1 and G2, and the list IC. A
//! `.params` file holds the same, followed by the lists H, L, A, B in G1 and B in G2. A list is a
//! big-endian `u32` count, followed by uncompressed points. Files from a ceremony carry more bytes
//! after the last list.

use proofbay_plugin_api::{Circuit, G1, G2};

/// The bytes before the list IC.
pub(crate) const HEAD_BYTES: u64 = 3 * (size_of::<G1>() + size_of::<G2>()) as u64;

/// One list of points.
#[derive(Clone, Copy)]
pub(crate) struct List {
    pub(crate) name: &'static str,
    pub(crate) count: usize,
    /// The file offset of the list's first point. The list's count is in the four bytes before
    /// that.
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl List {
    const fn single<P>(name: &'static str, start: u64) -> Self {
        Self { name, count: 1, start, end: start + size_of::<P>() as u64 }
    }

    pub(crate) fn count_offset(&self) -> u64 {
        self.start - 4
    }

    pub(crate) fn bytes(&self) -> usize {
        (self.end - self.start) as usize
    }
}

/// The lists that a key must have to fit a given circuit.
pub(crate) struct Layout {
    pub(crate) ic: List,
    pub(crate) h: List,
    pub(crate) l: List,
    pub(crate) a: List,
    pub(crate) b_g1: List,
    pub(crate) b_g2: List,
}

impl Layout {
    pub(crate) const ALPHA: List = List::single::<G1>("alpha", 0);
    pub(crate) const BETA: List = List::single::<G2>("beta", 2 * size_of::<G1>() as u64);

    pub(crate) fn of(circuit: &Circuit<'_>) -> Self {
        let mut end = HEAD_BYTES;
        let mut list = |name, count: usize, point_bytes: usize| {
            let start = end + 4;
            end = start + (count * point_bytes) as u64;
            List { name, count, start, end }
        };
        Self {
            ic: list("input", circuit.inputs as usize, size_of::<G1>()),
            h: list("H", circuit.domain_size() - 1, size_of::<G1>()),
            l: list("L", (circuit.variables - circuit.inputs) as usize, size_of::<G1>()),
            a: list("A", circuit.in_a.count(), size_of::<G1>()),
            b_g1: list("B (G1)", circuit.in_b.count(), size_of::<G1>()),
            b_g2: list("B (G2)", circuit.in_b.count(), size_of::<G2>()),
        }
    }

    pub(crate) fn lists(&self) -> [List; 6] {
        [self.ic, self.h, self.l, self.a, self.b_g1, self.b_g2]
    }

    pub(crate) fn file_bytes(&self) -> u64 {
        self.b_g2.end
    }
}
