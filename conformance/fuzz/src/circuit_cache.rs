//! The cache of a compiled circuit.
//!
//! An input is one byte followed by a file. If the byte is even, the file's size and checksum are
//! corrected first, so that the input gets past those checks.

use std::fs;

use ff::{Field, PrimeField};
use proofbay_groth16::{CompileError, CompiledCircuit, Fr};
use proofbay_lanes::convert::{from_abi, to_abi};
use proofbay_plugin_api::Matrix;
use xxhash_rust::xxh3::xxh3_128;

use crate::{Outcome, resize_to_sections, scratch_file, small};

const MAGIC_BYTES: usize = 20;
const CHECKSUM_BYTES: usize = 16;

/// The caches of circuits with one, two and 40 instances.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |blocks| {
        let path = scratch_file("circuit", b"");
        CompiledCircuit::cached(&path, || Ok(small::circuit(blocks))).expect("it is compiled");
        [vec![0], fs::read(path).expect("the cache is written")].concat()
    };
    [1, 2, 40].map(seed).into()
}

/// Reads a cache, and checks what the ABI promises to backends about a circuit.
pub fn run(input: &[u8]) -> Outcome {
    let (mode, file) = input.split_first().ok_or("the input is empty")?;
    let file = if mode % 2 == 0 { repaired(file).ok_or("it has no header")? } else { file.into() };
    let refuse = || Err(CompileError::Refused("the cache is not used".into()));
    let compiled = CompiledCircuit::cached(&scratch_file("circuit", &file), refuse)?;

    let circuit = compiled.view();
    for row in 0..circuit.rows as usize {
        for (variable, _) in Matrix::ALL.into_iter().flat_map(|matrix| compiled.row(row, matrix)) {
            assert!(variable < circuit.variables as usize);
        }
    }
    assert!(circuit.coefficients.starts_with(&[to_abi(Fr::ONE), to_abi(-Fr::ONE)]));
    for &coefficient in circuit.coefficients {
        // A number stays the same through conversion to bytes and back only if it is fully reduced.
        let reduced = Fr::from_repr_vartime(from_abi(coefficient).to_repr());
        assert!(reduced.is_some_and(|value| value != Fr::ZERO && to_abi(value) == coefficient));
    }
    compiled.fingerprint();
    compiled.unused_variables();
    Ok(())
}

fn repaired(file: &[u8]) -> Option<Vec<u8>> {
    let mut buffer = file.get(MAGIC_BYTES + CHECKSUM_BYTES..)?.to_vec();
    resize_to_sections(&mut buffer);
    Some([&file[..MAGIC_BYTES], &xxh3_128(&buffer).to_le_bytes(), &buffer].concat())
}
