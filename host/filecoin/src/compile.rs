//! What upstream defines for each circuit: its constraints, its partitions and the name of its key.

use std::path::Path;

use proofbay_groth16::{CompileError, CompiledCircuit};

use crate::{CircuitId, Kind, porep, post, snap};

impl CircuitId {
    /// Compiles upstream's circuit, or reads the compiled circuit from the folder `cache`.
    pub fn compile(self, cache: Option<&Path>) -> Result<CompiledCircuit, CompileError> {
        let compile = || {
            let builder = match self.kind {
                Kind::PoRep => porep::record(self.size),
                Kind::Snap => snap::record(self.size),
                Kind::WindowPoSt | Kind::WinningPoSt => post::record(self),
            };
            builder?.link()
        };
        match cache {
            Some(folder) => {
                CompiledCircuit::cached(&folder.join(self.file_stem() + ".circuit"), compile)
            }
            None => compile(),
        }
    }

    /// The number of partitions in one proof. For a PoRep this is the number of the interactive
    /// proof types.
    pub fn partitions(self) -> usize {
        match self.kind {
            Kind::PoRep => porep::seal_proof(1, self.size).partitions().into(),
            Kind::Snap => snap::params(self.size).partition_count,
            Kind::WindowPoSt | Kind::WinningPoSt => 1,
        }
    }

    /// Upstream's name for the circuit's key files, which changes whenever the circuit does.
    pub(crate) fn file_stem(self) -> String {
        let identifier = match self.kind {
            Kind::PoRep => porep::seal_proof(0, self.size).circuit_identifier(),
            Kind::Snap => Ok(snap::identifier(self.size)),
            Kind::WindowPoSt => post::post_proof(post::WINDOW_V1, self.size).circuit_identifier(),
            Kind::WinningPoSt => post::post_proof(post::WINNING, self.size).circuit_identifier(),
        };
        let identifier = identifier.expect("upstream knows its own circuits");
        format!("v{}-{identifier}", storage_proofs_core::parameter_cache::VERSION)
    }
}

#[cfg(test)]
mod tests {
    use storage_proofs_core::parameter_cache::PARAMETERS;

    use super::*;

    #[test]
    fn every_circuit_has_its_own_files_in_upstreams_manifest() {
        let stems: std::collections::BTreeSet<_> =
            CircuitId::all().map(CircuitId::file_stem).collect();
        assert_eq!(stems.len(), 20);
        for circuit in CircuitId::all() {
            assert_eq!(circuit.to_string().to_uppercase().parse::<CircuitId>().unwrap(), circuit);
            for extension in [".params", ".vk"] {
                assert_eq!(
                    PARAMETERS[&(circuit.file_stem() + extension)].sector_size,
                    circuit.size.bytes()
                );
            }
        }
    }
}
