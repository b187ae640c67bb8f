//! The prover's interface to what is to be proved, which keeps it independent of Filecoin.

use std::io;

use crate::{Fr, PackedWitness};

/// A claim that takes one proof for each of its partitions, all under one circuit.
pub trait Statement: Send + Sync {
    /// The number of partitions: at least 1.
    fn partitions(&self) -> usize;

    /// A partition's public inputs, without the constant 1, derived from the claim alone.
    fn public_inputs(&self, partition: usize) -> Vec<Fr>;

    /// Fails if [`Statement::witness`] would refuse this partition, without storing a witness.
    fn check(&self, partition: usize) -> Result<(), WitnessError>;

    /// A partition's witness. It overwrites `reusable`, an earlier witness, if that has the same
    /// size, which saves allocating and faulting in new memory.
    fn witness(
        &self,
        partition: usize,
        reusable: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError>;
}

/// Why a witness could not be generated.
#[derive(Debug, thiserror::Error)]
pub enum WitnessError {
    /// The prover's data does not satisfy the statement. The text says where.
    #[error("{0}")]
    Refused(String),
    /// Its shared memory could not be allocated.
    #[error("cannot get memory for a witness: {0}")]
    Memory(#[from] io::Error),
}
