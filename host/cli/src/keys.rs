//! Finding a circuit's keys, and getting them ready to prove with.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use proofbay_engine::{Device, KeyMaterial, LoadedKey};
use proofbay_filecoin::{CircuitId, KeyFolder};
use proofbay_groth16::{CompileError, CompiledCircuit, Progress, Verifier};

use crate::progress;

#[derive(clap::Args)]
pub(crate) struct ParamsArgs {
    /// The folder of keys
    #[arg(long, value_name = "DIR", env = "FIL_PROOFS_PARAMETER_CACHE", default_value = KeyFolder::DEFAULT)]
    pub(crate) params: PathBuf,
}

impl ParamsArgs {
    pub(crate) fn folder(&self) -> KeyFolder {
        KeyFolder::new(&self.params)
    }
}

pub(crate) fn compile(circuit: CircuitId) -> Result<CompiledCircuit, CompileError> {
    progress::spinning(format!("compiling {circuit}"), || {
        circuit.compile(proofbay_filecoin::cache_folder().as_deref())
    })
}

/// Reads and checks both of a circuit's keys.
pub(crate) fn read(
    keys: &KeyFolder,
    circuit: CircuitId,
    compiled: CompiledCircuit,
    with_queries: bool,
    progress: Progress<'_>,
) -> Result<(KeyMaterial, Verifier)> {
    let file = keys.open(circuit, &compiled)?;
    let (verifier, points) =
        rayon::join(|| keys.verifier(circuit), || file.decode(with_queries, progress));
    let path = std::path::absolute(keys.params_path(circuit))?;
    Ok((KeyMaterial { circuit: compiled, points: points?, path }, verifier?))
}

/// Reads a circuit's keys and loads the proving key on `device`.
pub(crate) fn load(
    keys: &KeyFolder,
    circuit: CircuitId,
    device: &Arc<Device>,
) -> Result<(LoadedKey, Verifier)> {
    keys.require(circuit)?;
    let (material, verifier) = read(
        keys,
        circuit,
        compile(circuit)?,
        device.needs_queries(),
        &progress::bytes(format!("reading the {circuit} key")),
    )?;
    let key = progress::spinning(format!("loading the {circuit} key"), || {
        device.load_key(Arc::new(material))
    });
    Ok((key.with_context(|| format!("the backend cannot load the {circuit} key"))?, verifier))
}
