//! Cases for error classes, option checking, stray output and memory leaks.

use anyhow::{Context, Result, bail, ensure};
use proofbay_plugin_api::ErrorClass;
use proofbay_runtime::OpenDevice;

use super::resources::memory_given_back;
use super::{Case, SILENT_CASE, Subject, TestCircuit, prove};

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("behaviour::error_classes", error_classes),
        Case::new("behaviour::unknown_options", unknown_options),
        Case::new("behaviour::every_switch", every_switch),
        Case::new(SILENT_CASE, open_load_and_prove),
        Case::new("behaviour::memory_given_back", memory_given_back),
    ]
}

fn error_classes(subject: &Subject) -> Result<()> {
    let past_the_last = subject.library.devices()?.len() as u32;
    match OpenDevice::open(&subject.library, past_the_last, 1, &subject.options) {
        Err(error) if error.class == ErrorClass::BAD_INPUT && !error.message.is_empty() => {}
        Err(error) => {
            bail!("a device that does not exist must be bad input, and is {:?}", error.to_string())
        }
        Ok(_) => bail!("device {past_the_last} does not exist, and it opened"),
    }

    // An unsatisfying witness may give any proof, but the device must still work afterwards.
    let device = subject.open()?;
    let test_circuit = TestCircuit::new(1500, subject.seed, &device)?;
    let key = test_circuit.load(&device)?;
    if let Err(error) = prove(&key, &[&test_circuit.circuit.clone().spoiled().witness()?]) {
        ensure!(
            error.class == ErrorClass::BAD_INPUT,
            "an unsatisfied circuit gave {:?}",
            error.to_string()
        );
    }
    test_circuit.prove_and_compare(&key).context("after an unsatisfied circuit")
}

/// The host checks option names and listed values against the backend's list of options, so that list
/// must be well formed. If an option accepts more values than it lists, the host cannot check them, and
/// the backend itself must refuse a wrong value.
fn unknown_options(subject: &Subject) -> Result<()> {
    let specs = &subject.library.description().options;
    for (index, spec) in specs.iter().enumerate() {
        let name = spec.name.as_str();
        let is_repeated = specs[..index].iter().any(|other| other.name == name);
        ensure!(
            !name.is_empty() && name == name.to_lowercase() && !is_repeated,
            "the name {name:?} is not unique and in lower case"
        );
        if spec.choices.is_empty() {
            continue;
        }
        ensure!(
            spec.choices.contains(&spec.default),
            "the default of {name} is not among its choices"
        );
        if spec.lists_every_value() {
            continue;
        }
        match subject.open_with(&[(name.into(), "no such value".into())])? {
            Err(error) if error.class == ErrorClass::BAD_INPUT && error.message.contains(name) => {}
            Err(error) => bail!(
                "a wrong {name} must be bad input that names it, and is {:?}",
                error.to_string()
            ),
            Ok(_) => bail!("the option {name} took the value \"no such value\""),
        }
    }
    Ok(())
}

fn every_switch(subject: &Subject) -> Result<()> {
    let test_circuit = TestCircuit::new(1500, subject.seed, &*subject.open()?)?;
    for spec in &subject.library.description().options {
        for choice in &spec.choices {
            let check =
                || {
                    test_circuit.prove_and_compare(&test_circuit.load(
                        &subject.open_with(&[(spec.name.to_string(), choice.to_string())])??,
                    )?)
                };
            check().with_context(|| format!("with {}={choice}", spec.name))?;
        }
    }
    Ok(())
}

fn open_load_and_prove(subject: &Subject) -> Result<()> {
    let device = subject.open()?;
    let test_circuit = TestCircuit::new(1500, subject.seed, &device)?;
    test_circuit.prove_and_compare(&test_circuit.load(&device)?)
}
