//! Tests of the real binary, on sectors that upstream seals. filecoin-proofs-api verifies the
//! proofs.

mod circom;
mod commands;
mod commit1;
mod daemon;
mod development_keys;
mod doctor;
mod outputs;
mod params;
mod plan;
mod powers;
mod prepared;
mod samples;
mod sandbox;
mod snarkjs;
