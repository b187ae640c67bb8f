//! Keys, witnesses and proofs of the sample circuits, through the CPU backend. The tests of the `proofbay`
//! binary check the same things on real circuits, against snarkjs.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;

use blstrs::{G1Affine, G1Projective};
use group::Group;
use proofbay_backend_cpu::Cpu;
use proofbay_groth16::{Fr, from_backend};
use proofbay_keys::{Conversion, KeyForm, KeyForms, KeyReader, ReadOptions};
use proofbay_plugin_api::{
    Backend, Basis, Call, CosetKey, Level, Loading, Logger, Options, Priority, RSlice, RStr,
    Settings,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use tempfile::TempDir;

use crate::container::Sections;
use crate::json::JsonPoint;
use crate::*;

pub(crate) static CPU: LazyLock<Cpu> = LazyLock::new(|| {
    extern "C" fn log(_: Level, _: RStr<'_>) {}
    Cpu::open(&Settings {
        ordinal: 0,
        threads: 2,
        options: Options(RSlice::EMPTY),
        logger: Logger(log),
    })
    .unwrap()
});

const BITS: Sample = Sample { shape: SampleShape::Bits, log_rows: 8 };
const TINY: Sample = Sample { shape: SampleShape::Dense, log_rows: 3 };

struct Files {
    _folder: TempDir,
    r1cs: PathBuf,
    zkey: PathBuf,
}

impl Files {
    fn of(sample: Sample) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [r1cs, zkey] = ["c.r1cs", "c.zkey"].map(|name| folder.path().join(name));
        sample.write_r1cs(fs::File::create(&r1cs).unwrap()).unwrap();
        setup(&r1cs, &zkey, &*CPU, &|_, _| ()).unwrap();
        Self { _folder: folder, r1cs, zkey }
    }

    fn key(&self) -> Key {
        Key::open(&self.zkey).unwrap()
    }

    fn whole_key(&self) -> Key {
        self.key().with_r1cs(&self.r1cs).unwrap()
    }
}

type Outcome = Result<(KeyForm, PublicFile, ProofFile), Box<dyn std::error::Error>>;

/// Proves a witness. Returns the form of the key that was used, the public signals, and the backend's proof,
/// which has not been re-randomised.
pub(crate) fn prove(key: &Key, forms: KeyForms, witness: &[u8]) -> Outcome {
    let witness = key.witness(witness)?;
    let mut options = ReadOptions::default();
    options.forms = forms;
    let (material, _) = key.read(key.compile()?, options)?;
    let circuit = material.circuit.view();
    assert!(material.points.fits(&circuit));
    let view =
        proofbay_plugin_api::Key { circuit, points: material.points.view(), file: RSlice::EMPTY };
    let loaded = match material.points.basis(&circuit) {
        Basis::Coset => CPU.load_coset_key(CosetKey { key: view }, &Loading::default()),
        basis => CPU.load_key_with(view, basis.l_density(), &Loading::default()),
    }?;
    let never = AtomicBool::new(false);
    let proofs =
        CPU.prove(&loaded, &[witness.view()], &Call::new(Priority::NORMAL, &never, &|_| ()))?;
    let proof = from_backend(&proofs[0]).ok_or("the proof's points are not in their groups")?;
    Ok((material.points.form(), PublicFile(witness.public_inputs()), ProofFile(proof)))
}

#[test]
fn every_form_of_a_key_gives_one_proof_and_that_verifies() {
    for sample in [BITS, TINY, Sample { log_rows: 2, ..BITS }] {
        let files = Files::of(sample);
        let witness = sample.witness(1);
        let (form, public, proof) = prove(&files.key(), KeyForms::ALL, &witness).unwrap();
        assert_eq!(form, KeyForm::Coset);
        files.key().verifying_key().verify(&public, &proof).unwrap();

        for conversion in [Conversion::None, Conversion::Plain(&*CPU), Conversion::Derived(&*CPU)] {
            let key =
                if let Conversion::None = conversion { files.key() } else { files.whole_key() };
            assert_eq!(key.prepare(conversion, &|_, _| ()).unwrap(), (conversion.form(), true));
            assert_eq!(key.prepare(conversion, &|_, _| ()).unwrap(), (conversion.form(), false));
            for key in [files.key(), files.whole_key()] {
                let proved = prove(&key, KeyForms::ALL, &witness).unwrap();
                assert_eq!(proved, (conversion.form(), public.clone(), proof.clone()));
            }
        }
        let kept = files.key().prepare(Conversion::None, &|_, _| ()).unwrap();
        assert_eq!(kept, (KeyForm::Derived, false));
    }
}

#[test]
fn a_backend_without_the_extension_is_told_to_prepare_and_then_proves() {
    let files = Files::of(TINY);
    let plain_only = KeyForms { best: KeyForm::Prepared, has_coset: false };
    let error = prove(&files.key(), plain_only, &TINY.witness(0)).unwrap_err().to_string();
    assert!(error.contains("proofbay circom prepare"), "{error}");
    assert!(files.key().check_for(plain_only).is_err());
    files.whole_key().prepare(Conversion::Plain(&*CPU), &|_, _| ()).unwrap();
    assert_eq!(prove(&files.key(), plain_only, &TINY.witness(0)).unwrap().0, KeyForm::Prepared);
}

#[test]
fn a_prepared_file_that_is_damaged_or_of_an_earlier_key_is_passed_over_and_replaced() {
    let files = Files::of(TINY);
    let prepare = || files.whole_key().prepare(Conversion::Derived(&*CPU), &|_, _| ()).unwrap();
    let assert_passed_over = || {
        let (form, public, proof) = prove(&files.key(), KeyForms::ALL, &TINY.witness(0)).unwrap();
        files.key().verifying_key().verify(&public, &proof).unwrap();
        assert_eq!((form, prepare()), (KeyForm::Coset, (KeyForm::Derived, true)));
    };
    prepare();
    let path = files.key().prepared_path().to_owned();
    let sound = fs::read(&path).unwrap();
    // Flip a bit in the header, among the points, and in the circuit.
    for place in [30, 4400, sound.len() - 200] {
        let mut damaged = sound.clone();
        damaged[place] ^= 1;
        fs::write(&path, damaged).unwrap();
        assert_passed_over();
    }
    fs::write(&path, &sound[..sound.len() - 1]).unwrap();
    assert_passed_over();
    fs::remove_file(&files.zkey).unwrap();
    setup(&files.r1cs, &files.zkey, &*CPU, &|_, _| ()).unwrap();
    assert_passed_over();
}

#[test]
fn only_the_r1cs_names_the_first_constraint_that_a_false_witness_fails() {
    let sample = Sample { log_rows: 6, ..TINY };
    let files = Files::of(sample);
    let mut witness = sample.witness(0);
    // Constraint 37 defines wire 40, and constraint 38 reads it. So both fail, and 37 is the first.
    let start = witness.len() - 32 * (64 - 40);
    witness[start] ^= 1;
    let (_, public, proof) = prove(&files.key(), KeyForms::ALL, &witness).unwrap();
    assert_eq!(files.key().verifying_key().verify(&public, &proof), Err(VerifyError::Invalid));

    let diagnose = |key: Key, bytes: &[u8]| {
        key.diagnose(&key.compile().unwrap(), &key.witness(bytes).unwrap())
    };
    assert_eq!(diagnose(files.key(), &witness), Diagnosis::Unknown);
    assert_eq!(diagnose(files.whole_key(), &witness), Diagnosis::Unsatisfied(37));
    assert_eq!(diagnose(files.whole_key(), &sample.witness(0)), Diagnosis::Sound);
}

/// Where a section's data begins.
fn start_of(bytes: &[u8], id: u32) -> usize {
    Sections::read(&bytes, bytes.first_chunk().unwrap(), 1..=2).unwrap().get(id).unwrap().start
        as usize
}

#[test]
fn each_damage_gets_its_cause() {
    let files = Files::of(TINY);
    let [zkey, r1cs, wtns] =
        [fs::read(&files.zkey).unwrap(), fs::read(&files.r1cs).unwrap(), TINY.witness(0)];
    let huge = u32::MAX.to_le_bytes();
    /// A valid file, a section's id, an offset in that section, the bytes to write there, and the expected
    /// cause.
    type Case<'a> = (&'a [u8], u32, usize, &'a [u8], &'a str);
    let cases: [Case<'_>; 16] = [
        (&zkey, 1, 0, &[2], "it is a PLONK key"),
        (&zkey, 2, 4, &0x3c20_8c16_d87c_fd47_u64.to_le_bytes(), "BN254"),
        (&zkey, 2, 88, &huge, "its header implies"),
        (&zkey, 2, 96, &[0, 0, 0, 128], "its header implies"),
        (&zkey, 2, 100, &[1, 2, 3], "its alpha is not a point"),
        (&zkey, 4, 0, &huge, "entries that it claims"),
        (&zkey, 4, 12, &huge, "entry 0 of its matrices is out of range"),
        (&zkey, 5, 0, &[0; 96], "point 0 of its query A does not fit"),
        (&zkey, 9, 96, &[1, 2, 3], "point 1 of its query H is not on the curve"),
        (&r1cs, 1, 36, &huge, "its header implies"),
        (&r1cs, 1, 60, &huge, "fewer constraints"),
        (&r1cs, 2, 4, &[200], "constraint 0 uses wire 200"),
        (&r1cs, 2, 8, &[9], "the two differ in constraint 0"),
        (&wtns, 1, 4, &0x43e1_f593_f000_0001_u64.to_le_bytes(), "--prime bls12381"),
        (&wtns, 2, 0, &[2], "first value is not 1"),
        (&wtns, 2, 3 * 32 + 31, &[255], "wire 3 is not below the prime"),
    ];
    for (sound, id, offset, bytes, cause) in cases {
        let mut damaged = sound.to_vec();
        damaged[start_of(sound, id) + offset..][..bytes.len()].copy_from_slice(bytes);
        let [zkey, r1cs, wtns] =
            [&zkey, &r1cs, &wtns].map(|file| if file == sound { &damaged } else { file });
        let error = prove_from(&files, [zkey, r1cs, wtns]).expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
    let with_gates =
        [&r1cs[..8], &[4, 0, 0, 0], &r1cs[12..], &container::section(5, &[1, 0, 0, 0])].concat();
    for (files_bytes, cause) in [
        ([&wtns[..], &r1cs, &wtns], "it is a .wtns"),
        ([&zkey[..zkey.len() - 1], &r1cs, &wtns], "cut short"),
        ([&zkey, &with_gates, &wtns], "custom gates"),
        ([&zkey, &r1cs, &BITS.witness(0)], "it has 256 values, and the circuit has 8 wires"),
        ([&zkey, &r1cs, &[]], "it is empty"),
    ] {
        let error = prove_from(&files, files_bytes).expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn prove_from(files: &Files, [zkey, r1cs, wtns]: [&[u8]; 3]) -> Outcome {
    fs::write(&files.zkey, zkey)?;
    fs::write(&files.r1cs, r1cs)?;
    prove(&Key::open(&files.zkey)?.with_r1cs(&files.r1cs)?, KeyForms::ALL, wtns)
}

#[test]
fn random_damage_never_panics() {
    let files = Files::of(TINY);
    let sound = [fs::read(&files.zkey).unwrap(), fs::read(&files.r1cs).unwrap(), TINY.witness(0)];
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let refused = (0..300).filter(|round| {
        let mut damaged = sound.clone();
        let file = &mut damaged[round % 3];
        let place = rng.gen_range(0..file.len().min(200));
        file[place] ^= 1 << rng.gen_range(0..8);
        prove_from(&files, damaged.each_ref().map(|file| &file[..])).is_err()
    });
    assert!(refused.count() > 150);
}

#[test]
fn a_key_with_sections_beyond_4_gib_proves() {
    use std::os::unix::fs::FileExt;
    let files = Files::of(TINY);
    let sound = fs::read(&files.zkey).unwrap();
    // An unknown section comes first. It is a hole in the file, and takes no room on the disk.
    let gap = 5 << 30;
    let file = fs::File::create(&files.zkey).unwrap();
    file.write_all_at(
        &[container::file_head(b"zkey", 1, 11), container::section_head(99, gap)].concat(),
        0,
    )
    .unwrap();
    file.write_all_at(&sound[12..], 24 + gap).unwrap();
    let (_, public, proof) = prove(&files.key(), KeyForms::ALL, &TINY.witness(0)).unwrap();
    files.key().verifying_key().verify(&public, &proof).unwrap();
}

#[test]
fn setup_replaces_no_key_and_an_overwritten_key_is_noticed() {
    let files = Files::of(TINY);
    let before = fs::read(&files.zkey).unwrap();
    assert!(setup(&files.r1cs, &files.zkey, &*CPU, &|_, _| ()).is_err());
    assert_eq!(fs::read(&files.zkey).unwrap(), before);
    let key = files.key();
    assert!(key.is_development() && key.require_production().is_err());
    fs::write(&files.zkey, [&before[..], &[0]].concat()).unwrap();
    assert!(matches!(key.compile().err().unwrap().damage, Damage::Changed));
}

#[test]
fn json_goes_both_ways_and_refuses_what_snarkjs_lets_through() {
    let files = Files::of(TINY);
    let (_, public, proof) = prove(&files.key(), KeyForms::ALL, &TINY.witness(0)).unwrap();
    let key = files.key().verifying_key().clone();
    let saved =
        |json: serde_json::Value| format!("\u{feff}{json:#}").replace('\n', "\r\n").into_bytes();
    assert_eq!(VerifyingKey::parse(&saved(key.to_json())).unwrap(), key);
    assert_eq!(PublicFile::parse(&saved(public.to_json())).unwrap(), public);
    assert_eq!(ProofFile::parse(&saved(proof.to_json())).unwrap(), proof);

    let longer = PublicFile([&public.0[..], &[Fr::from(0)]].concat());
    assert_eq!(key.verify(&longer, &proof), Err(VerifyError::Count { found: 2, expected: 1 }));
    let r = num_bigint::BigUint::from_bytes_le(&Fr::char());
    for signal in [json!(r.to_string()), json!("-1"), json!(1e30), json!(""), json!("1_0")] {
        assert!(PublicFile::parse(&saved(json!([signal]))).is_err(), "{signal}");
    }

    // Find a point outside the subgroup. The curve has far more points than the subgroup, so a small x will
    // do.
    let outside = (0..=u8::MAX).find_map(|x| {
        let encoding = std::array::from_fn(|index| {
            if index == 0 {
                0x80
            } else if index == 47 {
                x
            } else {
                0
            }
        });
        G1Affine::from_compressed_unchecked(&encoding)
            .into_option()
            .filter(|it| !bool::from(it.is_torsion_free()))
    });
    let generator = G1Affine::from(G1Projective::generator()).to_json();
    let p = num_bigint::BigUint::from_bytes_le(bytemuck::bytes_of(&proofbay_lanes::modulus::<6>()));
    let unreduced =
        (generator[1].as_str().unwrap().parse::<num_bigint::BigUint>().unwrap() + p).to_string();
    for (point, cause) in [
        (outside.unwrap().to_json(), "is not in the subgroup"),
        (json!(["1", "1", "1"]), "is not on the curve"),
        (json!(["0", "0", "1"]), "is not on the curve"),
        (json!(["0", "1", "0"]), "is not a finite point"),
        (json!([generator[0], unreduced, "1"]), "pi_a"),
    ] {
        let mut json = proof.to_json();
        json["pi_a"] = point;
        let error = ProofFile::parse(&saved(json)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
