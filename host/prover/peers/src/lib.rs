//! Circuits for testing and timing proofbay's library against bellman and arkworks.

pub mod mimc;
pub mod sapling;
