//! The two ways to a witness: proofbay's own generators, and upstream's circuits.

use proofbay_groth16::{Fr, WitnessWriter};

use crate::CircuitId;

/// What each kind of proof implements. Its circuit is a prefix and a number of equal blocks.
///
/// `prefix` and `block` write the witness. They compute every hash that the circuit constrains, so
/// they also check the request, and their errors say where it is damaged.
pub(crate) trait WitnessGenerator: Send + Sync {
    fn circuit(&self) -> CircuitId;
    fn partitions(&self) -> usize;
    fn blocks(&self) -> usize;
    fn public_inputs(&self, partition: usize) -> Vec<Fr>;
    fn prefix(&self, partition: usize, writer: &mut WitnessWriter) -> Result<(), String>;
    fn block(
        &self,
        partition: usize,
        block: usize,
        writer: &mut WitnessWriter,
    ) -> Result<(), String>;

    /// What is wrong with each damaged sector, if the request has several sectors.
    fn damaged_sectors(&self) -> Option<String> {
        None
    }
}

/// Takes one of upstream's circuits, whose type depends on the kind of proof and the sector size.
pub trait CircuitVisitor {
    /// The result of a visit.
    type Output;

    /// Consumes the circuit.
    fn visit(self, circuit: impl bellperson::Circuit<Fr> + Send) -> Self::Output;
}
