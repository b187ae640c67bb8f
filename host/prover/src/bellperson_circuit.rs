//! Proving bellperson's circuits.

use std::path::Path;

use bellperson::Circuit;

use crate::{CircuitKey, CompiledCircuit, Error, Fr, PackedWitness, Proof, Prover};

impl Prover {
    /// Compiles a bellperson circuit, and loads its key as [`Self::load_compiled`] does.
    ///
    /// The circuit's values are not asked for, so it can be the blank one that the key was made from.
    pub fn load_key(
        &self,
        circuit: impl Circuit<Fr>,
        params: impl AsRef<Path>,
    ) -> Result<CircuitKey, Error> {
        self.load_compiled(&CompiledCircuit::compile(circuit)?, params)
    }

    /// Proves a bellperson circuit with its values. The circuit is synthesised on the calling thread.
    pub fn prove_circuit(
        &self,
        key: &CircuitKey,
        circuit: impl Circuit<Fr>,
    ) -> Result<Proof, Error> {
        self.prove_synthesised(key, &PackedWitness::from_circuit(circuit, None)?)
    }
}
