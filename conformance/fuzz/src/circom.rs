//! The file formats of circom and snarkjs. An input's first byte chooses a format, and the rest of the
//! input is the file.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use proofbay_circom::{
    Generator, Groups, Key, ProofFile, PublicFile, Sample, SampleShape, VerifyingKey,
    development_powers, prepare_powers, setup, setup_from_powers,
};
use proofbay_keys::{KeyReader, ReadOptions};
use serde_json::json;

use crate::small::{Blstrs, QUIET};
use crate::{Outcome, scratch_file, scratch_path};

const SAMPLE: Sample = Sample { shape: SampleShape::Dense, log_rows: 2 };

/// The sample's `.r1cs` and `.zkey`.
static SOUND: LazyLock<[PathBuf; 2]> = LazyLock::new(|| {
    let mut r1cs = Vec::new();
    SAMPLE.write_r1cs(&mut r1cs).expect("a vector takes any bytes");
    let paths = [scratch_file("sound.r1cs", &r1cs), scratch_path("sound.zkey")];
    setup(&paths[0], &paths[1], &Blstrs, QUIET).expect("the sample is sound");
    paths
});

const GROUPS: Groups<'_> = Groups { g1: &Blstrs, g2: &Blstrs };

/// Prepared powers for the sample.
static POWERS: LazyLock<PathBuf> = LazyLock::new(|| {
    let [first, prepared] = ["first.ptau", "sound.ptau"].map(scratch_path);
    development_powers(SAMPLE.log_rows, &first, &Blstrs).expect("the folder takes a file");
    prepare_powers(&first, &prepared, GROUPS, QUIET).expect("the powers are sound");
    prepared
});

static KEY: LazyLock<Key> = LazyLock::new(|| Key::open(&SOUND[1]).expect("the key is sound"));

/// One file of each kind.
pub fn seeds() -> Vec<Vec<u8>> {
    let [r1cs, zkey] = SOUND.each_ref().map(|path| fs::read(path).expect("the file is written"));
    let key = KEY.verifying_key().to_json();
    let proof = json!({
        "pi_a": key["vk_alpha_1"], "pi_b": key["vk_beta_2"], "pi_c": key["IC"][0],
        "protocol": "groth16", "curve": "bls12381",
    });
    let input = json!({"a": [[-1, "0x10"], ["7", true]], "bus": {"x": "0b11", "y": [1]}});
    let texts = [key, proof, json!(["5"]), input].map(|json| json.to_string().into_bytes());
    let files = [zkey, r1cs, SAMPLE.witness(0)].into_iter().chain(texts);
    let files = files.chain([(); 2].map(|()| fs::read(&*POWERS).expect("the file is written")));
    files.zip(0..).map(|(file, kind)| [vec![kind], file].concat()).collect()
}

/// Parses the file. Whatever a parser accepts must be usable by a backend, or must stay the same when it
/// is written and parsed again.
pub fn run(input: &[u8]) -> Outcome {
    let (kind, file) = input.split_first().ok_or("the input is empty")?;
    match kind % 9 {
        0 => {
            let key = Key::open(scratch_file("zkey", file))?;
            key.unused_wires()?;
            let (material, _) = key.read(key.compile()?, ReadOptions::default())?;
            assert!(material.points.fits(&material.circuit.view()));
        }
        1 => {
            let key = Key::open(&SOUND[1])?.with_r1cs(scratch_file("r1cs", file))?;
            key.diagnose(&key.compile()?, &KEY.witness(&SAMPLE.witness(0))?);
        }
        2 => assert_eq!(KEY.witness(file)?.variables(), KEY.wires()),
        3 => {
            let json = VerifyingKey::parse(file)?.to_json();
            assert_eq!(
                VerifyingKey::parse(json.to_string().as_bytes()).ok().map(|it| it.to_json()),
                Some(json)
            );
        }
        4 => {
            let proof = ProofFile::parse(file)?;
            assert_eq!(ProofFile::parse(proof.to_json().to_string().as_bytes()).ok(), Some(proof));
        }
        5 => {
            let public = PublicFile::parse(file)?;
            assert_eq!(
                PublicFile::parse(public.to_json().to_string().as_bytes()).ok(),
                Some(public)
            );
        }
        6 => Generator::check_input(file)?,
        7 => {
            let target = scratch_file("made.ptau", &[]);
            prepare_powers(&scratch_file("ptau", file), &target, GROUPS, QUIET)?;
        }
        _ => {
            let target = scratch_file("made.zkey", &[]);
            let made =
                setup_from_powers(&SOUND[0], &scratch_file("ptau", file), &target, GROUPS, QUIET)?;
            assert_eq!(
                Key::open(target).ok().map(|key| key.verifying_key().to_json()),
                Some(made.to_json())
            );
        }
    }
    Ok(())
}
