//! Reading a proving key and its verifying key for the engine.

use std::path::Path;

use proofbay_engine::ReadOptions;
use proofbay_groth16::{CompiledCircuit, KeyDamage, KeyError, KeyFile, Verifier};
use proofbay_runtime::KeyMaterial;

pub(crate) fn read(
    params: &Path,
    vk: &Path,
    circuit: CompiledCircuit,
    options: ReadOptions<'_>,
) -> Result<(KeyMaterial, Verifier), KeyError> {
    let file = KeyFile::open(params, vk, &circuit)?;
    let (verifier, points) =
        rayon::join(|| Verifier::read(vk), || file.decode(options.queries, options.progress));
    // A backend that reads the file itself may do so from another working folder.
    let path =
        std::path::absolute(params).map_err(|error| KeyDamage::from(error).in_file(params))?;
    Ok((KeyMaterial { circuit, points: points?, path }, verifier?))
}
