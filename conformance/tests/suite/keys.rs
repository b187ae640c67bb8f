//! Key files: exchanging them with bellperson, and refusing damaged ones.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use bellperson::groth16::{Parameters, create_random_proof, generate_random_parameters};
use blstrs::Bls12;
use proofbay_conformance::{Shape, Spec, Synthetic, Values};
use proofbay_groth16::{CompiledCircuit, Verifier, from_backend};
use proofbay_keys::{KeyError, KeyFile, KeyMaterial, ProvingKey, read_verifier, setup};
use proofbay_plugin_api::{Call, Loading, Priority};
use proofbay_runtime::LoadedKey;
use rand::rngs::OsRng;
use tempfile::TempDir;

use crate::cpu;

pub(crate) fn circuit(seed: u64) -> Synthetic {
    Synthetic::new(
        Spec {
            rows: 60 + 37 * seed as usize,
            blocks: seed as usize % 4,
            shape: Shape::Short,
            values: Values::Mixed,
        },
        seed,
        seed,
    )
}

pub(crate) struct Files {
    pub(crate) params: PathBuf,
    pub(crate) vk: PathBuf,
    _folder: TempDir,
}

impl Files {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            params: folder.path().join("key.params"),
            vk: folder.path().join("key.vk"),
            _folder: folder,
        }
    }

    pub(crate) fn ours(circuit: &Synthetic) -> Self {
        let files = Self::new();
        let file = File::create_new(&files.params).unwrap();
        let made = setup(
            &circuit.compile().unwrap(),
            &cpu().fixed_base().unwrap(),
            &mut OsRng,
            &file,
            &|_, _| (),
        );
        fs::write(&files.vk, made.unwrap().0).unwrap();
        files
    }

    fn read(&self, circuit: &CompiledCircuit) -> Result<ProvingKey, KeyError> {
        KeyFile::open(&self.params, &self.vk, circuit)?.decode(true, &|_, _| ())
    }

    pub(crate) fn material(&self, circuit: CompiledCircuit) -> KeyMaterial {
        KeyMaterial { points: self.read(&circuit).unwrap(), circuit, path: self.params.clone() }
    }

    pub(crate) fn verifier(&self) -> Verifier {
        read_verifier(&self.vk).unwrap()
    }

    pub(crate) fn load(&self, circuit: &Synthetic) -> (LoadedKey, Verifier) {
        let material = self.material(circuit.compile().unwrap());
        (cpu().load_key(Arc::new(material), Loading::default()).unwrap(), self.verifier())
    }
}

#[test]
fn bellperson_proves_with_our_key() {
    for circuit in (0..4).map(circuit) {
        let files = Files::ours(&circuit);
        let parameters =
            Parameters::<Bls12>::read(File::open(&files.params).unwrap(), true).unwrap();
        let proof = create_random_proof(&circuit, &parameters, &mut OsRng).unwrap();
        assert!(
            read_verifier(&files.vk)
                .unwrap()
                .verify(&proof, &circuit.witness().unwrap().public_inputs())
        );
    }
}

#[test]
fn we_prove_with_bellpersons_key_even_with_a_ceremonys_tail() {
    for circuit in (0..4).map(circuit) {
        let files = Files::new();
        let mut bytes = Vec::new();
        let parameters = generate_random_parameters::<Bls12, _, _>(&circuit, &mut OsRng).unwrap();
        parameters.write(&mut bytes).unwrap();
        fs::write(&files.params, [&bytes[..], &[0xff; 700]].concat()).unwrap();
        parameters.vk.write(File::create(&files.vk).unwrap()).unwrap();

        let (key, verifier) = files.load(&circuit);
        let witness = circuit.witness().unwrap();
        fs::write(&files.params, "truncated while in use").unwrap();
        let raw =
            key.prove(&[&witness], &Call::new(Priority::NORMAL, &false.into(), &|_| ())).unwrap();
        let proof = verifier.rerandomise(&from_backend(&raw[0]).unwrap());
        let mut inputs = witness.public_inputs();
        assert!(verifier.verify(&proof, &inputs));
        inputs[0] += proofbay_groth16::Fr::from(1);
        assert!(!verifier.verify(&proof, &inputs));
    }
}

#[test]
fn a_damaged_key_is_refused_with_its_path_cause_and_remedy() {
    let files = Files::ours(&circuit(0));
    let compiled = circuit(0).compile().unwrap();
    let whole = fs::read(&files.params).unwrap();
    let flipped = |offset: usize, bit: u8| {
        let mut bytes = whole.clone();
        bytes[offset] ^= bit;
        bytes
    };
    let first_h = fs::read(&files.vk).unwrap().len() + 4;
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (b"<!DOCTYPE html>\n<title>504</title>".to_vec(), "error page"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (whole[..100].to_vec(), "cut short"),
        (flipped(first_h + 96 + 50, 1), "H point 1,"),
        (flipped(first_h, 0x80), "H point 0,"),
        (flipped(whole.len() - 1, 1), "B (G2) point"),
        (flipped(3, 1), "does not match the verifying key"),
        (fs::read(Files::ours(&circuit(1)).params).unwrap(), "another circuit"),
        (fs::read(Files::ours(&circuit(0)).params).unwrap(), "another setup"),
    ] {
        fs::write(&files.params, bytes).unwrap();
        let message = files.read(&compiled).err().expect(cause).to_string();
        assert!(
            message.contains(cause)
                && message.contains("key.params")
                && message.contains("fetch it again"),
            "{message}"
        );
    }
    // No byte of the file goes unchecked.
    for offset in (0..whole.len()).step_by(41) {
        fs::write(&files.params, flipped(offset, 1 << (offset % 8))).unwrap();
        assert!(files.read(&compiled).is_err(), "byte {offset}");
    }
    fs::write(&files.params, &whole).unwrap();
    files.read(&compiled).unwrap();
}

#[test]
fn a_stale_or_damaged_cache_is_rebuilt() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("new/circuit");
    let compiles = || {
        let mut compiled = false;
        let cached =
            CompiledCircuit::cached(&path, || circuit(2).compile().inspect(|_| compiled = true))
                .unwrap();
        assert_eq!(cached.first_violation(&circuit(2).witness().unwrap()), None);
        compiled
    };
    assert_eq!([compiles(), compiles()], [true, false]);
    let whole = fs::read(&path).unwrap();
    let changed =
        |offset: usize| [&whole[..offset], &[whole[offset] ^ 1], &whole[offset + 1..]].concat();
    for damaged in
        [changed(18), changed(whole.len() / 2), whole[..whole.len() - 1].to_vec(), Vec::new()]
    {
        fs::write(&path, damaged).unwrap();
        assert_eq!([compiles(), compiles()], [true, false]);
    }
}
