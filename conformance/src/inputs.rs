//! `--save-inputs`: writing what a case passes to the backend, for the backend's author to replay.
//!
//! The inputs are written before each call, and replace those of the previous call. So the folder ends up
//! with the inputs of the last call, even if that call crashes or hangs.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use bytemuck::{bytes_of, cast_slice};
use proofbay_groth16::{PackedWitness, WholeFile};
use proofbay_keys::KeyMaterial;

static SAVED: Mutex<Option<Saved>> = Mutex::new(None);

struct Saved {
    folder: PathBuf,
    /// The files of the last call.
    files: Vec<PathBuf>,
}

/// From now on, this process writes each call's inputs into `folder`, which must exist.
pub fn save_into(folder: PathBuf) {
    *SAVED.lock().unwrap_or_else(PoisonError::into_inner) =
        Some(Saved { folder, files: Vec::new() });
}

/// Saves each array as `NAME.bin`. This does nothing unless [`save_into`] has been called.
pub(crate) fn save<'a>(
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a [u8])>,
) -> Result<()> {
    let mut saved = SAVED.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(Saved { folder, files }) = &mut *saved else { return Ok(()) };
    files.drain(..).try_for_each(std::fs::remove_file)?;
    for (name, bytes) in arrays {
        let path = folder.join(format!("{}.bin", name.as_ref()));
        WholeFile::write(&path, bytes).with_context(|| format!("cannot write {path:?}"))?;
        files.push(path);
    }
    Ok(())
}

/// Saves the arguments of a `prove`, each under the name of its member in `proofbay.h`.
pub(crate) fn save_proof(key: &KeyMaterial, witnesses: &[&PackedWitness]) -> Result<()> {
    let circuit = key.circuit.view();
    let points = key.points.view();
    let counts = [circuit.rows, circuit.inputs, circuit.variables];
    let mut sets =
        vec![("circuit.in_a".into(), circuit.in_a), ("circuit.in_b".into(), circuit.in_b)];
    sets.extend(key.points.l_density().map(|set| (String::from("in_l"), set)));
    let mut arrays = Vec::from(
        [
            ("circuit.rows_inputs_variables", cast_slice(&counts)),
            ("circuit.templates", cast_slice(circuit.templates.as_slice())),
            ("circuit.instances", cast_slice(circuit.instances.as_slice())),
            ("circuit.imports", cast_slice(circuit.imports.as_slice())),
            ("circuit.offsets", cast_slice(circuit.offsets.as_slice())),
            ("circuit.terms", cast_slice(circuit.terms.as_slice())),
            ("circuit.coefficients", cast_slice(circuit.coefficients.as_slice())),
            ("points.alpha", bytes_of(&points.alpha)),
            ("points.beta", bytes_of(&points.beta)),
            ("points.h", cast_slice(points.h.as_slice())),
            ("points.l", cast_slice(points.l.as_slice())),
            ("points.a", cast_slice(points.a.as_slice())),
            ("points.b", cast_slice(points.b.as_slice())),
        ]
        .map(|(name, bytes)| (String::from(name), bytes)),
    );
    for (index, witness) in witnesses.iter().map(|witness| witness.view()).enumerate() {
        arrays.push((format!("witness{index}.ones"), cast_slice(witness.ones.as_slice())));
        arrays.push((format!("witness{index}.values"), cast_slice(witness.values.as_slice())));
        sets.push((format!("witness{index}.wide"), witness.wide));
    }
    for (name, set) in sets {
        arrays.push((format!("{name}.words"), cast_slice(set.words.as_slice())));
        arrays.push((format!("{name}.ranks"), cast_slice(set.ranks.as_slice())));
    }
    save(arrays)
}
