//! What is to be proved, seen without Filecoin.

use std::io;

use crate::{Fr, PackedWitness};

/// A claim that takes one proof for each of its partitions, all under one circuit.
pub trait Statement: Send + Sync {
    /// The number of partitions: at least 1.
    fn partitions(&self) -> usize;

    /// A partition's public inputs, without the constant 1, derived from the claim alone.
    fn public_inputs(&self, partition: usize) -> Vec<Fr>;

    /// Fails if [`Statement::witness`] would refuse this partition, but keeps nothing.
    fn check(&self, partition: usize) -> Result<(), WitnessError>;

    /// A partition's witness, in the memory of a `spent` one if that fits.
    fn witness(
        &self,
        partition: usize,
        spent: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError>;
}

/// Why there is no witness.
#[derive(Debug, thiserror::Error)]
pub enum WitnessError {
    /// The evidence does not support the claim. The text says where.
    #[error("{0}")]
    Refused(String),
    /// There is no room for it.
    #[error("cannot get memory for a witness: {0}")]
    Memory(#[from] io::Error),
}
