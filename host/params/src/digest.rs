//! Comparing a file with the digest that a manifest gives for it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use proofbay_filecoin::Listing;

use crate::{BLOCK_BYTES, CheckError, Event};

/// Fails unless `folder` holds the file of `listing`, with the listed digest.
pub fn check(
    folder: &Path,
    listing: &Listing,
    on_event: &mut dyn FnMut(Event),
) -> Result<(), CheckError> {
    match has_digest(&folder.join(&listing.name), &listing.digest, on_event) {
        Ok(true) => Ok(()),
        Ok(false) => Err(CheckError::WrongDigest),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(CheckError::Missing),
        Err(error) => Err(CheckError::Io(error)),
    }
}

/// Whether the file's BLAKE2b-512 begins with the hex digits `digest`.
pub(crate) fn has_digest(
    path: &Path,
    digest: &str,
    on_event: &mut dyn FnMut(Event),
) -> io::Result<bool> {
    let file = File::open(path)?;
    let total = file.metadata()?.len();
    let mut reader = BufReader::with_capacity(BLOCK_BYTES as usize, file);
    let mut state = blake2b_simd::State::new();
    while !reader.fill_buf()?.is_empty() {
        state.update(reader.buffer());
        reader.consume(reader.buffer().len());
        on_event(Event::Hashing { done: state.count() as u64, total });
    }
    Ok(state.finalize().to_hex().starts_with(&digest.to_lowercase()))
}
