//! Reading a proving key and its verifying key for the engine.

use std::path::{Path, PathBuf};

use proofbay_engine::ReadOptions;
use proofbay_groth16::{
    CompiledCircuit, KeyDamage, KeyError, KeyFile, PreparedDamage, PreparedError, PreparedKey,
    ProvingKey, Verifier,
};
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
    let path = absolute(params)?;
    Ok((KeyMaterial { circuit, points: points?, path }, verifier?))
}

/// A prepared key's points. `path` is the one that it was opened at.
pub(crate) fn read_prepared(
    key: &PreparedKey,
    path: &Path,
    circuit: &CompiledCircuit,
    options: ReadOptions<'_>,
) -> Result<ProvingKey, PreparedError> {
    if key.form() > options.best_form {
        Err(PreparedDamage::Derived.in_file(path))
    } else if options.may_map() {
        // SAFETY: only the engine sets that option, and only where workers alone read the points, or
        // the program has promised that the file does not change.
        unsafe { key.map(circuit, options.progress) }
    } else {
        key.read(circuit, options.progress)
    }
}

/// A backend that reads the file itself may do so from another working folder.
pub(crate) fn absolute(params: &Path) -> Result<PathBuf, KeyError> {
    std::path::absolute(params).map_err(|error| KeyDamage::from(error).in_file(params))
}
