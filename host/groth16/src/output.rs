//! Protects existing files from output paths that a user names. An output may replace only an empty
//! file, or an earlier output of the same kind. So a mistyped path cannot destroy a key.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::{Aggregator, PROOF_BYTES, Proof};

/// How many bytes of an existing file are read to recognise its kind.
const HEAD_BYTES: u64 = 4 << 20;

/// A kind of file that a command writes.
#[derive(Clone, Copy, Debug)]
pub struct OutputKind {
    /// How error messages name this kind, such as "a proof".
    pub name: &'static str,
    /// Whether a file is of this kind. It gets the file's first 4 MiB, without a byte-order mark.
    pub recognises: fn(&[u8]) -> bool,
}

impl OutputKind {
    /// One proof, several in a row, or an aggregate.
    pub const PROOF: Self = Self {
        name: "a proof",
        recognises: |bytes| {
            bytes.chunks(PROOF_BYTES).all(|proof| Proof::read(proof).is_ok())
                || Aggregator::is_aggregate(bytes)
        },
    };
}

/// Fails if an output of `kind`, written to `path`, would replace a file of another kind.
pub fn check_replaceable(path: &Path, kind: OutputKind) -> io::Result<()> {
    // Only a non-empty regular file has contents to lose. Any other problem with the path is
    // reported later, by the code that writes the output.
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        return Ok(());
    }
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    // An editor may have added a byte-order mark to a text file.
    let without_mark = head.strip_prefix("\u{feff}".as_bytes()).filter(|rest| !rest.is_empty());
    if (kind.recognises)(without_mark.unwrap_or(&head)) {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::AlreadyExists,
        format!(
            "the file that is there is not {}, so it is kept; choose another path, or delete that file",
            kind.name
        ),
    ))
}

#[cfg(test)]
mod tests {
    use bellperson::groth16::aggregate::setup_fake_srs;
    use blstrs::{Bls12, G1Projective, G2Projective};
    use group::Group;
    use rand::rngs::OsRng;

    use super::*;
    use crate::WholeFile;

    fn proof() -> Proof {
        let g1 = || G1Projective::random(OsRng).into();
        Proof { a: g1(), b: G2Projective::random(OsRng).into(), c: g1() }
    }

    #[test]
    fn a_proof_replaces_only_proofs_an_aggregate_or_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let is_replaceable = |contents: &[u8]| {
            std::fs::write(&file, contents).unwrap();
            check_replaceable(file.path(), OutputKind::PROOF).is_ok()
        };
        let srs = setup_fake_srs::<Bls12, _>(&mut OsRng, 2);
        let mut srs_file = Vec::new();
        srs.write(&mut srs_file).unwrap();
        assert!(!is_replaceable(&srs_file));
        let aggregator = Aggregator::new(&srs, 2);
        let aggregate = aggregator.aggregate(b"", &[proof(), proof()]).unwrap();
        let mut one = Vec::new();
        proof().write(&mut one).unwrap();

        for own in [&[][..], &one, &one.repeat(10), &aggregate] {
            assert!(is_replaceable(own), "{} bytes", own.len());
        }
        for foreign in [&[b'x'; PROOF_BYTES][..], &[0; 1 << 16], &one[..100], "\u{feff}".as_bytes()]
        {
            assert!(!is_replaceable(foreign), "{} bytes", foreign.len());
        }
    }

    #[test]
    fn a_file_that_appears_during_the_work_is_kept_too() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("proof");
        let output = WholeFile::create_output(&path, OutputKind::PROOF).unwrap();
        std::fs::write(&path, "notes").unwrap();
        assert_eq!(output.finish(b"proof").unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(std::fs::read(&path).unwrap(), b"notes");
    }
}
