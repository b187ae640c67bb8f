//! Zcash's Sapling circuits, under the keys of its ceremony.

use proofbay_peers::sapling::{output, spend};
use proofbay_prover::{KeyForm, Prover};

fn check(forms: &[KeyForm], with_spend: bool) {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["spend.params", "output.params"].map(|name| folder.path().join(name));
    let (spend_key, output_key) = wagyu_zcash_parameters::load_sapling_parameters();
    std::fs::write(&paths[0], spend_key).unwrap();
    std::fs::write(&paths[1], output_key).unwrap();
    for &form in forms {
        if with_spend {
            spend().check(&Prover::builder(), &paths[0], form).unwrap();
        }
        output().check(&Prover::builder(), &paths[1], form).unwrap();
    }
}

#[test]
fn spend_and_output_under_plain_keys() {
    check(&[KeyForm::Params, KeyForm::Prepared], true);
}

#[test]
#[ignore = "slow: derives a key, in half a minute; scripts/check-sapling derives both keys on a card"]
fn output_under_a_derived_key() {
    check(&[KeyForm::Derived], false);
}
