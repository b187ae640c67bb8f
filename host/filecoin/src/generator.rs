//! The traits behind the two ways to make a witness: with proofbay's own generators, and with
//! upstream's circuits.

use proofbay_groth16::{Fr, WitnessWriter};

use crate::CircuitId;

/// The witness generator that each kind of proof implements. Its circuit consists of a prefix,
/// followed by a number of blocks of the same shape.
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

    /// For a request with several sectors, a message that names every damaged sector. `None` if no
    /// sector is damaged, or if this kind of proof has no list of sectors.
    fn damaged_sectors(&self) -> Option<String> {
        None
    }
}

/// A callback that receives one of upstream's circuits. It is a trait and not a closure because the
/// circuit's type depends on the kind of proof and the sector size.
pub trait CircuitVisitor {
    /// The result of a visit.
    type Output;

    /// Consumes the circuit.
    fn visit(self, circuit: impl bellperson::Circuit<Fr> + Send) -> Self::Output;
}
