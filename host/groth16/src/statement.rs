//! The interface through which the prover gets witnesses and public inputs. It keeps the prover
//! independent of Filecoin.

use std::io;

use crate::{BegunWitness, Fr, PackedWitness};

/// A claim that needs one proof for each of its partitions, all under one circuit.
pub trait Statement: Send + Sync {
    /// The number of partitions: at least 1.
    fn partitions(&self) -> usize;

    /// A partition's public inputs, without the constant 1, derived from the claim alone.
    fn public_inputs(&self, partition: usize) -> Vec<Fr>;

    /// Fails if [`Statement::witness`] would refuse this partition, without storing a witness.
    fn check(&self, partition: usize) -> Result<(), WitnessError>;

    /// Generates a partition's witness. If `reusable`, an earlier witness, has the same size, its
    /// memory is overwritten, which saves allocating and faulting in new memory.
    ///
    /// This can be called more than once for the same partition, because a job can start over.
    fn witness(
        &self,
        partition: usize,
        reusable: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError>;

    /// A second way to generate the witnesses, if one takes so long that an idle device should start on its
    /// first values.
    fn in_two_steps(&self) -> Option<&dyn TwoStepGenerator> {
        None
    }
}

/// Generates the witness that [`Statement::witness`] would, in two steps. A backend reads the witness during
/// the second.
pub trait TwoStepGenerator {
    /// Lays a partition's witness out, which is quick.
    fn begin(
        &self,
        partition: usize,
        reusable: Option<PackedWitness>,
    ) -> Result<BegunWitness, WitnessError>;

    /// Writes the values of the witness that [`Self::begin`] has returned for that partition.
    fn finish(&self, partition: usize, begun: BegunWitness) -> Result<PackedWitness, WitnessError>;
}

/// A witness that has been made already is a statement of one partition.
impl Statement for PackedWitness {
    fn partitions(&self) -> usize {
        1
    }

    fn public_inputs(&self, _: usize) -> Vec<Fr> {
        PackedWitness::public_inputs(self)
    }

    fn check(&self, _: usize) -> Result<(), WitnessError> {
        Ok(())
    }

    fn witness(&self, _: usize, _: Option<PackedWitness>) -> Result<PackedWitness, WitnessError> {
        Ok(self.clone())
    }
}

/// Why a witness could not be generated.
#[derive(Debug, thiserror::Error)]
pub enum WitnessError {
    /// The prover's data does not satisfy the statement. The text says where.
    #[error("{0}")]
    Refused(String),
    /// The witness's shared memory could not be allocated.
    #[error("cannot get memory for a witness: {0}")]
    Memory(#[from] io::Error),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::WitnessWriter;

    fn with_input(input: u64, reusable: Option<PackedWitness>) -> PackedWitness {
        let mut writer = WitnessWriter::default();
        writer.input(input.into());
        PackedWitness::from_writers(&writer, 0, |_, _| Ok(()), reusable).unwrap()
    }

    #[test]
    fn a_made_witness_is_given_again_even_after_its_memory_was_offered_for_reuse() {
        let statement = with_input(7, None);
        let other = with_input(8, Some(statement.witness(0, None).unwrap()));
        assert_eq!(other.public_inputs(), [Fr::from(8)]);
        assert_eq!(statement.witness(0, None).unwrap().public_inputs(), [Fr::from(7)]);
    }
}
