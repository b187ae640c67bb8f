//! Prepared keys, whose format is in `docs/reference/keys.md`.
//!
//! An input is one byte followed by a file, without the padding that follows the file's header. If the
//! byte is even, the file's length field and both checksums are corrected first, so that the input gets
//! past those checks.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use proofbay_keys::{Derivation, KeyFile, KeyForm, PreparedKey, prepare};
use xxhash_rust::xxh3::xxh3_64;

use crate::small::{Blstrs, CIRCUIT, Key, QUIET};
use crate::{Outcome, resize_to_sections, scratch_file, scratch_path};

// Offsets in a file.
const LENGTH: usize = 184;
const BODY_CHECKSUM: usize = 200;
const HEADER_CHECKSUM: usize = 208;
const HEADER_END: usize = 216;
const BODY: usize = 4096;

static VK_PATH: LazyLock<PathBuf> = LazyLock::new(|| scratch_file("vk", &Key::new().vk));

/// The plain and the derived file of one key.
pub fn seeds() -> Vec<Vec<u8>> {
    let Key { params, trapdoor, .. } = Key::new();
    let source = KeyFile::open(&scratch_file("params", &params), &VK_PATH, &CIRCUIT);
    let source = source.expect("the key is sound");
    let path = scratch_path("seed.prepared");
    let seed = |derivation| {
        prepare(&source, &CIRCUIT, derivation, None, &path, QUIET).expect("the key is sound");
        let file = fs::read(&path).expect("the prepared file is written");
        [&[0], &file[..HEADER_END], &file[BODY..]].concat()
    };
    [Derivation::None, Derivation::Trapdoor(trapdoor, &Blstrs)].map(seed).into()
}

/// Loads the key twice, by mapping and by copying. Both must fail, or both must give a key that a backend
/// can load.
pub fn run(input: &[u8]) -> Outcome {
    let (mode, rest) = input.split_first().ok_or("the input is empty")?;
    let (header, body) = rest.split_at(rest.len().min(HEADER_END));
    let mut file = header.to_vec();
    let mut body = body.to_vec();
    if !body.is_empty() {
        file.resize(BODY, 0);
        if mode % 2 == 0 {
            repair(&mut file, &mut body);
        }
        file.extend(body);
    }

    let prepared = PreparedKey::open(&scratch_file("prepared", &file), &VK_PATH)?;
    // SAFETY: nothing writes to the file until this function has returned.
    let mapped = unsafe { prepared.map(&CIRCUIT, QUIET) };
    let copied = prepared.read(&CIRCUIT, QUIET);
    assert_eq!(mapped.is_ok(), copied.is_ok());
    for key in [mapped?, copied?] {
        assert!(key.fits(&CIRCUIT.view()));
        assert_eq!(key.l_density().is_some(), key.form() == KeyForm::Derived);
        assert_eq!(key.buffer().size(), (file.len() - BODY) as u64);
    }
    Ok(())
}

fn repair(header: &mut [u8], body: &mut Vec<u8>) {
    let set = |header: &mut [u8], offset: usize, value: u64| {
        header[offset..][..8].copy_from_slice(&value.to_le_bytes());
    };
    resize_to_sections(body);
    set(header, LENGTH, (BODY + body.len()) as u64);
    // The body's checksum is a hash of its blocks' hashes, and this body is shorter than one block.
    set(header, BODY_CHECKSUM, xxh3_64(&xxh3_64(body).to_le_bytes()));
    let checksum = xxh3_64(&header[..HEADER_CHECKSUM]);
    set(header, HEADER_CHECKSUM, checksum);
}
