//! Powers of tau, and keys from them. The tests of the `proofbay` binary compare both with snarkjs's.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use blstrs::G1Projective;
use ff::Field;
use proofbay_groth16::{Fr, Progress};
use proofbay_keys::KeyForms;
use proofbay_lanes::convert::{Point, to_abi};
use proofbay_plugin_api::{Result, Scalar};
use tempfile::TempDir;

use super::*;
use crate::ptau::{Ptau, TAU_G1};
use crate::rows::Domain;
use crate::tests::{CPU, prove};
use crate::{Key, Sample, SampleShape};

const QUIET: Progress<'_> = &|_, _| ();

fn cpu() -> Groups<'static> {
    Groups { g1: &*CPU, g2: &*CPU }
}

/// A folder with `first.ptau` and `prepared.ptau`, of 2^3 powers.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let [first, prepared] = ["first.ptau", "prepared.ptau"].map(|name| folder.path(name));
        development_powers(3, &first, &*CPU).unwrap();
        prepare_powers(&first, &prepared, cpu(), QUIET).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn circuit(&self, log_rows: u32) -> (Sample, PathBuf) {
        let (sample, path) = (Sample { shape: SampleShape::Dense, log_rows }, self.path("c.r1cs"));
        sample.write_r1cs(fs::File::create(&path).unwrap()).unwrap();
        (sample, path)
    }

    /// Asserts that `make` fails and leaves no new file, and returns its error message.
    fn refusal<T>(&self, make: impl FnOnce(&Path) -> std::result::Result<T, SetupError>) -> String {
        let files = || fs::read_dir(self.0.path()).unwrap().count();
        let before = files();
        let message = make(&self.path("out")).err().expect("it fails").to_string();
        assert_eq!(files(), before, "{message}");
        message
    }
}

#[test]
fn each_basis_is_the_plain_sum_over_the_powers() {
    let folder = Folder::new();
    let ptau = Ptau::open(&folder.path("prepared.ptau")).unwrap();
    let powers = ptau.powers(TAU_G1, 0..15).unwrap();
    for n in [1, 2, 4, 8, 16] {
        let inverse_root = Domain { n }.coset_root().square().invert().unwrap();
        for (k, found) in ptau.lagrange(TAU_G1, n, 0..n).unwrap().into_iter().enumerate() {
            let term = |(j, power): (usize, &G1)| {
                power.to_affine() * inverse_root.pow_vartime([(j * k) as u64])
            };
            let sum: G1Projective = powers.iter().take(n).enumerate().map(term).sum();
            assert_eq!(found.to_affine() * Fr::from(n as u64), sum, "{k} of {n}");
        }
    }
}

#[test]
fn a_key_proves_whether_or_not_its_circuit_fills_the_powers() {
    let folder = Folder::new();
    for log_rows in [2, 3] {
        let ((sample, r1cs), zkey) =
            (folder.circuit(log_rows), folder.path(&format!("{log_rows}.zkey")));
        let made = setup_from_powers(&r1cs, &folder.path("prepared.ptau"), &zkey, cpu(), QUIET);
        let key = Key::open(zkey).unwrap();
        assert!(key.is_development());
        let (_, public, proof) = prove(&key, KeyForms::ALL, &sample.witness(1)).unwrap();
        made.unwrap().verify(&public, &proof).unwrap();
    }
}

#[test]
fn powers_that_cannot_serve_get_their_cause() {
    let folder = Folder::new();
    let sound = fs::read(folder.path("prepared.ptau")).unwrap();
    let ptau = Ptau::open(&folder.path("prepared.ptau")).unwrap();
    let point =
        |id, index: usize| ptau.section(id).unwrap().start as usize + index * size_of::<G1>();
    let changed =
        |at: usize, bytes: &[u8]| [&sound[..at], bytes, &sound[at + bytes.len()..]].concat();
    let generator = &sound[point(2, 0)..point(2, 1)];
    let bn254 = 0x3c20_8c16_d87c_fd47_u64.to_le_bytes();
    let given = folder.path("given.ptau");
    for (log_rows, bytes, cause, spoils_preparing) in [
        (4, sound.clone(), "has 2^3 powers, and the circuit needs 2^4", false),
        (3, fs::read(folder.path("first.ptau")).unwrap(), "circom prepare-powers", false),
        (3, changed(point(2, 1), generator), "powersoftau contribute", false),
        (3, changed(point(14, 9), generator), "section 14 does not fit section 4", false),
        (3, changed(point(12, 20), b"damage"), "point 20 of section 12", false),
        (3, changed(point(2, 9), &[0; 96]), "point 9 of section 2", true),
        (3, changed(point(1, 0) + 4, &bn254), "BN254", true),
        (3, changed(point(1, 0) + 52, &[31]), "its header implies", true),
        (3, changed(point(1, 0) + 52, &[255; 4]), "it claims", true),
        (3, sound[..sound.len() - 1].into(), "cut short", true),
        (3, b"zkey".into(), "it is a .zkey", true),
    ] {
        let (_, r1cs) = folder.circuit(log_rows);
        fs::write(&given, bytes).unwrap();
        let message = folder.refusal(|out| setup_from_powers(&r1cs, &given, out, cpu(), QUIET));
        assert!(message.contains(cause) && message.contains("given.ptau"), "{message}");
        if spoils_preparing {
            let message = folder.refusal(|out| prepare_powers(&given, out, cpu(), QUIET));
            assert!(message.contains(cause), "{message}");
        }
    }
}

#[test]
fn one_wrong_twiddle_gives_no_file() {
    /// Butterflies that go wrong in one call, whose number is the field. That call's first twiddle is
    /// replaced.
    struct Spoiled(AtomicIsize);
    impl Butterflies<G2> for Spoiled {
        fn apply(&self, x: &mut [G2], y: &mut [G2], twiddles: &[Scalar]) -> Result<()> {
            let mut twiddles = twiddles.to_vec();
            if self.0.fetch_sub(1, Relaxed) == 0 {
                twiddles[0] = to_abi(Fr::from(5));
            }
            CPU.apply(x, y, &twiddles)
        }
    }
    let folder = Folder::new();
    for call in 0..15 {
        let groups = Groups { g2: &Spoiled(call.into()), ..cpu() };
        let message =
            folder.refusal(|out| prepare_powers(&folder.path("first.ptau"), out, groups, QUIET));
        assert!(message.contains("a butterfly is wrong"), "{message}");
    }
}
