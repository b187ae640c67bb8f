//! The extensions with which the host makes keys: fixed-base multiplication for development keys, and
//! butterflies for derived keys.

pub(crate) mod butterflies;
pub(crate) mod fixed_base;
