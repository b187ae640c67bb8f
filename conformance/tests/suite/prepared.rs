//! Prepared keys: making them in every way, resuming after a failure, and refusing damaged files.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use proofbay_conformance::{Shape, Spec, Synthetic, Values};
use proofbay_groth16::layout::lay_out;
use proofbay_groth16::{CompiledCircuit, Progress};
use proofbay_keys::{
    Derivation, KeyFile, PrepareError, PreparedError, PreparedKey, Trapdoor, prepare, setup,
    setup_prepared,
};
use proofbay_plugin_api::{Butterflies, Error, ErrorClass, G1, Scalar};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use crate::cpu;

const QUIET: Progress<'_> = &|_, _| ();

fn synthetic(rows: usize, blocks: usize) -> Synthetic {
    Synthetic::new(Spec { rows, blocks, shape: Shape::Short, values: Values::Mixed }, 1, 1)
}

/// A development key in a folder.
struct Key {
    circuit: CompiledCircuit,
    folder: TempDir,
}

impl Key {
    fn new(circuit: &Synthetic, seed: u64) -> (Self, Trapdoor) {
        let key = Self { circuit: circuit.compile().unwrap(), folder: TempDir::new().unwrap() };
        let file = File::create_new(key.path("params")).unwrap();
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (vk, trapdoor) =
            setup(&key.circuit, &cpu().fixed_base().unwrap(), rng, &file, QUIET).unwrap();
        fs::write(key.path("vk"), vk).unwrap();
        (key, trapdoor)
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.folder.path().join("key").with_extension(extension)
    }

    /// Prepares the key, and returns the bytes of the prepared file.
    fn prepare(&self, how: Derivation<'_>, digest: Option<&str>) -> Result<Vec<u8>, PrepareError> {
        let source = KeyFile::open(&self.path("params"), &self.path("vk"), &self.circuit)?;
        prepare(&source, &self.circuit, how, digest, &self.path("prepared"), QUIET)?;
        Ok(fs::read(self.path("prepared")).unwrap())
    }

    fn prepare_by(&self, trapdoor: Trapdoor) -> Vec<u8> {
        self.prepare(Derivation::Trapdoor(trapdoor, &cpu().fixed_base().unwrap()), None).unwrap()
    }

    /// Loads the prepared file both by mapping and by copying. Both must succeed, or both must fail.
    fn load(&self, circuit: &CompiledCircuit) -> Result<(), PreparedError> {
        let key = PreparedKey::open(&self.path("prepared"), &self.path("vk"))?;
        // SAFETY: no point of the mapping is read.
        let mapped = unsafe { key.map(circuit, QUIET) };
        let copied = key.read(circuit, QUIET);
        assert_eq!(mapped.is_ok(), copied.is_ok());
        copied.map(drop)
    }

    fn files(&self) -> usize {
        self.folder.path().read_dir().unwrap().count()
    }
}

/// The built-in backend's butterflies, with a hook that runs after each call of two or more butterflies.
/// The hook gets the number of the call and its outputs `x`, and can corrupt them or fail.
struct Meddling<F>(AtomicUsize, F);

impl<F: Fn(usize, &mut [G1]) -> Result<(), Error> + Sync> Butterflies for Meddling<F> {
    fn apply(&self, x: &mut [G1], y: &mut [G1], twiddles: &[Scalar]) -> Result<(), Error> {
        cpu().butterflies().unwrap().apply(x, y, twiddles)?;
        if x.len() < 2 { Ok(()) } else { self.1(self.0.fetch_add(1, Ordering::Relaxed), x) }
    }
}

#[test]
fn the_points_and_the_trapdoor_give_the_same_file() {
    for (rows, blocks) in [(1, 0), (2, 0), (64, 0), (65, 0), (120, 3)] {
        let (key, trapdoor) = Key::new(&synthetic(rows, blocks), 1);
        let derived = key.prepare(Derivation::Points(&cpu().butterflies().unwrap()), None).unwrap();
        assert!(derived == key.prepare_by(trapdoor), "{rows} rows");
        assert_eq!(key.files(), 3);

        // A key that is set up without a `.params` gives the same file, except for two header fields: the
        // digest of the `.params`, and so the header's checksum.
        let (path, rng) = (key.path("prepared"), &mut ChaCha8Rng::seed_from_u64(1));
        let vk = setup_prepared(&key.circuit, &cpu().fixed_base().unwrap(), rng, &path, QUIET);
        assert_eq!(vk.unwrap(), fs::read(key.path("vk")).unwrap());
        let mut alone = fs::read(path).unwrap();
        assert_eq!(alone[120..184], [0; 64]);
        for differing in [120..184, 208..216] {
            alone[differing.clone()].copy_from_slice(&derived[differing]);
        }
        assert!(alone == derived, "{rows} rows");
    }
}

/// Pins format 1, in its plain and derived forms, by the checksums of a seeded key. Every later release
/// must still read these files.
#[test]
fn the_format_stays_and_does_not_depend_on_templates() {
    let circuit = synthetic(120, 3);
    let (key, trapdoor) = Key::new(&circuit, 1);
    let files = [key.prepare(Derivation::None, None).unwrap(), key.prepare_by(trapdoor)];
    // The header's checksum covers the body's checksum, so it pins the whole file.
    let checksums = files.map(|bytes| u64::from_le_bytes(bytes[208..216].try_into().unwrap()));
    assert_eq!(checksums, [1217890424416533095, 36898912788521753]);

    let flat = CompiledCircuit::compile(&circuit).unwrap();
    assert!(flat.view().templates.len() < key.circuit.view().templates.len());
    key.load(&flat).unwrap();
}

#[test]
fn a_derivation_that_fails_again_and_again_still_gets_to_its_end() {
    let (key, trapdoor) = Key::new(&synthetic(30, 0), 1);
    let expected = key.prepare_by(trapdoor);
    fs::remove_file(key.path("prepared")).unwrap();
    // This backend fails after nine calls. Nine are enough for any one step of the derivation, but not
    // for two, so each run must resume where the last one stopped.
    let tiring = || {
        Meddling(AtomicUsize::new(0), |call, _: &mut [G1]| match call {
            0..9 => Ok(()),
            _ => Err(Error::new(ErrorClass::DEVICE_LOST, "it has tired")),
        })
    };
    let runs = (1..=5).find(|_| {
        let outcome = key.prepare(Derivation::Points(&tiring()), None);
        assert_eq!(outcome.is_ok(), key.path("prepared").exists());
        if outcome.is_err() {
            assert!(matches!(key.prepare(Derivation::None, None), Err(PrepareError::Begun(_))));
        }
        outcome.is_ok_and(|bytes| bytes == expected)
    });
    assert!(runs >= Some(4) && key.files() == 3, "{runs:?}");
}

#[test]
fn a_wrong_butterfly_another_source_or_a_second_writer_gives_no_file() {
    let (key, _) = Key::new(&synthetic(30, 0), 1);
    for wrong_call in [2, 9, 16, 23] {
        let backend = Meddling(AtomicUsize::new(0), |call, x: &mut [G1]| {
            x.swap(0, usize::from(call == wrong_call));
            Ok(())
        });
        let outcome = key.prepare(Derivation::Points(&backend), None);
        assert!(matches!(outcome, Err(PrepareError::Mismatch)) && key.files() == 2, "{wrong_call}");
    }
    let outcome = key.prepare(Derivation::None, Some("00000000"));
    assert!(matches!(outcome, Err(PrepareError::SourceDigest(_))) && key.files() == 2);

    let partial = File::create(key.path("prepared.partial")).unwrap();
    partial.lock().unwrap();
    assert!(matches!(key.prepare(Derivation::None, None), Err(PrepareError::Busy(_))));
}

#[test]
fn a_file_that_is_damaged_or_not_this_keys_is_refused_by_name() {
    let (key, trapdoor) = Key::new(&synthetic(30, 0), 1);
    let good = key.prepare_by(trapdoor);
    let refusal = |bytes: &[u8], circuit: &CompiledCircuit| {
        fs::write(key.path("prepared"), bytes).unwrap();
        let message = key.load(circuit).unwrap_err().to_string();
        assert!(
            message.contains("key.prepared") && message.contains("params prepare"),
            "{message}"
        );
        message
    };
    for byte in (0..216).chain((4096..good.len()).step_by(37)) {
        let mut flipped = good.clone();
        flipped[byte] ^= 16;
        refusal(&flipped, &key.circuit);
    }
    let (other, trapdoor) = Key::new(&synthetic(30, 0), 2);
    let later = [&good[..16], &[3], &good[17..]].concat();
    for (bytes, cause) in [
        (&good[..good.len() - 1], "bytes of"),
        (&good[..100], "header is damaged"),
        (b"<html>", "no prepared key"),
        (&later, "later release"),
        (&other.prepare_by(trapdoor), "another key"),
    ] {
        assert!(refusal(bytes, &key.circuit).contains(cause), "{cause}");
    }
    assert!(refusal(&good, &synthetic(31, 0).compile().unwrap()).contains("another circuit"));
    key.load(&key.circuit).unwrap();
}

/// Recomputes both checksums of a small prepared file. `docs/reference/keys.md` has the offsets.
fn with_right_checksums(mut file: Vec<u8>) -> Vec<u8> {
    let body = xxh3_64(&xxh3_64(&file[4096..]).to_le_bytes());
    file[200..208].copy_from_slice(&body.to_le_bytes());
    let header = xxh3_64(&file[..208]);
    file[208..216].copy_from_slice(&header.to_le_bytes());
    file
}

#[test]
fn right_checksums_do_not_excuse_sections_that_do_not_fit() {
    let (key, trapdoor) = Key::new(&synthetic(30, 0), 1);
    let plain = key.prepare(Derivation::None, None).unwrap();
    let derived = key.prepare_by(trapdoor);
    let load = |file: Vec<u8>| {
        fs::write(key.path("prepared"), with_right_checksums(file)).unwrap();
        key.load(&key.circuit)
    };
    let assert_refused = |good: &[u8], byte: usize, bits: u8| {
        let mut file = good.to_vec();
        file[byte] ^= bits;
        let message = load(file).unwrap_err().to_string();
        assert!(message.contains("sections do not fit"), "byte {byte}: {message}");
    };
    for good in [&plain, &derived] {
        load(good.clone()).unwrap();
        // Corrupt the flag that marks the derived form, and then each section's length.
        assert_refused(good, 20, 1);
        for section in 0..16 {
            assert_refused(good, 4096 + 8 * section, 1);
            assert_refused(good, 4096 + 8 * section, 96);
            assert_refused(good, 4096 + 8 * section + 7, 128);
        }
    }
    // Corrupt the set of the variables in L, and then that set's ranks.
    let sections = lay_out(bytemuck::pod_read_unaligned(&derived[4096..][..128])).unwrap();
    for section in &sections[5..7] {
        assert_refused(&derived, 4096 + section.start, 1);
    }
}
