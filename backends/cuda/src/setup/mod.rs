//! The extensions with which the host makes keys: development keys, and derived ones.

pub(crate) mod butterflies;
pub(crate) mod fixed_base;
