//! Long vectors in huge pages.

/// A vector of `count` zero scalars, backed by huge pages if it is long and the kernel has them.
pub(crate) fn zeros(count: usize) -> Vec<[u64; 4]> {
    let mut scalars = vec![[0; 4]; count];
    proofbay_lanes::prefer_huge_pages(&mut scalars);
    scalars
}
