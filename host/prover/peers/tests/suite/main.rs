//! The library's adapters. Each library makes the keys, and its own verifier judges the proofs.

mod arkworks;
mod bellman;
mod sapling;
