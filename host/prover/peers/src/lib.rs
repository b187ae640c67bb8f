//! Circuits with which bellman and arkworks judge proofbay's library, and are timed against it.

pub mod mimc;
pub mod sapling;
