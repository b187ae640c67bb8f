//! `KeyPaths`, the files of any circuit's key: making the key, preparing it, and choosing which file to
//! load.

use std::fs;
use std::sync::Arc;

use proofbay_groth16::{CompiledCircuit, Progress, from_backend};
use proofbay_keys::{KeyForm, KeyPaths, KeyReader, ReadError, ReadOptions};
use proofbay_plugin_api::{Butterflies, Call, Loading, Priority};
use tempfile::TempDir;

use crate::cpu;
use crate::keys::circuit;

const QUIET: Progress<'_> = &|_, _| ();

fn new_key() -> (TempDir, KeyPaths, CompiledCircuit) {
    let folder = TempDir::new().unwrap();
    let paths = KeyPaths {
        vk: folder.path().join("key.vk"),
        ..KeyPaths::of_params(folder.path().join("key.params"))
    };
    let compiled = circuit(1).compile().unwrap();
    paths.setup(&compiled, &cpu().fixed_base().unwrap(), QUIET).unwrap().unwrap();
    (folder, paths, compiled)
}

/// Reads the key for a backend that accepts forms up to `best_form`, and proves under it. Returns the
/// form that was loaded.
fn served(paths: &KeyPaths, best_form: KeyForm) -> Result<KeyForm, ReadError> {
    let mut options = ReadOptions::default();
    options.forms.best = best_form;
    let (material, verifier) = paths.read(circuit(1).compile().unwrap(), options)?;
    let form = material.points.form();
    let key = cpu().load_key(Arc::new(material), Loading::default()).unwrap();
    let witness = circuit(1).witness().unwrap();
    let never = false.into();
    let proofs = key.prove(&[&witness], &Call::new(Priority::NORMAL, &never, &|_| ())).unwrap();
    assert!(verifier.verify(&from_backend(&proofs[0]).unwrap(), &witness.public_inputs()));
    Ok(form)
}

#[test]
fn the_best_form_that_the_backend_takes_serves() {
    let (_folder, paths, compiled) = new_key();
    let device = cpu();
    let butterflies = device.butterflies().unwrap();
    assert_eq!(served(&paths, KeyForm::Derived).unwrap(), KeyForm::Params);
    let ways =
        [(None, KeyForm::Prepared), (Some(&butterflies as &dyn Butterflies), KeyForm::Derived)];
    for (butterflies, form) in ways {
        assert_eq!(paths.ensure_prepared(&compiled, butterflies, QUIET).unwrap(), (form, true));
        assert_eq!(paths.ensure_prepared(&compiled, None, QUIET).unwrap(), (form, false));
        assert_eq!(served(&paths, KeyForm::Derived).unwrap(), form);
        assert_eq!(served(&paths, KeyForm::Params).unwrap(), KeyForm::Params);
    }
    assert_eq!(served(&paths, KeyForm::Prepared).unwrap(), KeyForm::Params);

    fs::remove_file(&paths.params).unwrap();
    assert_eq!(served(&paths, KeyForm::Derived).unwrap(), KeyForm::Derived);
    assert!(matches!(served(&paths, KeyForm::Prepared), Err(ReadError::Prepared(_))));
    assert!(paths.check(KeyForm::Derived).is_ok() && paths.check(KeyForm::Prepared).is_err());
}

#[test]
fn a_damaged_prepared_file_gives_way_to_the_params_if_there_is_room_for_a_copy() {
    let (_folder, paths, compiled) = new_key();
    paths.ensure_prepared(&compiled, None, QUIET).unwrap();
    let mut bytes = fs::read(&paths.prepared).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&paths.prepared, bytes).unwrap();
    assert_eq!(served(&paths, KeyForm::Derived).unwrap(), KeyForm::Params);

    let mut options = ReadOptions::default();
    options.may_copy = false;
    assert!(matches!(paths.read(compiled, options), Err(ReadError::NotMappable)));
}
