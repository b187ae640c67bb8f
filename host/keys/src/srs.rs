//! SnarkPack's inner-product SRS, in bellperson's format.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use bellperson::groth16::aggregate::{GenericSRS, setup_fake_srs};
use blstrs::Bls12;
use group::GroupEncoding;
use proofbay_groth16::Aggregator;
use rand::{CryptoRng, RngCore};
use rayon::prelude::*;

use crate::{KeyDamage, KeyError};

/// The contents of a development SRS file for up to `proofs` proofs, a power of two.
pub fn development_srs(proofs: usize, rng: &mut (impl RngCore + CryptoRng)) -> Vec<u8> {
    let mut bytes = Vec::new();
    setup_fake_srs::<Bls12, _>(rng, proofs)
        .write(&mut bytes)
        .expect("writing to a Vec cannot fail");
    bytes
}

/// Reads as much of an SRS file as an aggregate of `proofs` proofs needs.
pub fn read_srs(path: &Path, proofs: usize) -> Result<Aggregator, KeyError> {
    let wanted = Aggregator::powers_needed(proofs);
    let read = || -> Result<_, KeyDamage> {
        let mut file = BufReader::new(File::open(path)?);
        Ok(GenericSRS::<Bls12> {
            g_alpha_powers: read_powers(&mut file, wanted)?,
            g_beta_powers: read_powers(&mut file, wanted)?,
            h_alpha_powers: read_powers(&mut file, wanted)?,
            h_beta_powers: read_powers(&mut file, wanted)?,
        })
    };
    Ok(Aggregator::new(&read().map_err(|damage| damage.in_file(path))?, proofs))
}

/// The first `wanted` points of a list: a big-endian `u32` count, then compressed points.
fn read_powers<P: GroupEncoding + Send>(
    file: &mut BufReader<File>,
    wanted: usize,
) -> Result<Vec<P>, KeyDamage> {
    let size = size_of::<P::Repr>();
    let mut count = [0; 4];
    file.read_exact(&mut count)?;
    let count = u32::from_be_bytes(count) as usize;
    if count < wanted {
        return Err(KeyDamage::Count { query: "SRS", found: count, expected: wanted });
    }
    let start = file.stream_position()?;
    let mut bytes = vec![0; wanted * size];
    file.read_exact(&mut bytes)?;
    file.seek(io::SeekFrom::Start(start + (count * size) as u64))?;
    let decode = |(index, bytes): (usize, &[u8])| {
        let mut encoding = P::Repr::default();
        encoding.as_mut().copy_from_slice(bytes);
        let offset = start + (index * size) as u64;
        P::from_bytes(&encoding).into_option().ok_or(KeyDamage::Point {
            query: "SRS",
            index,
            offset,
        })
    };
    bytes.par_chunks(size).enumerate().map(decode).collect()
}
