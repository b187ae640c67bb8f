//! The real binary, on sectors that upstream seals, with filecoin-proofs-api's verifier as judge.

mod commands;
mod daemon;
mod doctor;
mod params;
mod sandbox;
