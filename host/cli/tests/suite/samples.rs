//! `proofbay sample` gives the same request, whatever it finds on the machine.

use std::fs;

use crate::sandbox::{PROOFBAY, Sandbox};

/// A PoRep request, made with these variables and with the sandbox's own cache.
fn sample(sandbox: &Sandbox, flags: &str, variables: &[(&str, &str)]) -> Vec<u8> {
    let mut command = sandbox.command(PROOFBAY, &format!("sample porep-2k --out - {flags}"));
    command.env("PROOFBAY_CACHE", sandbox.path("cache")).envs(variables.iter().copied());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{variables:?}: {output:?}");
    output.stdout
}

#[test]
fn a_damaged_cache_of_the_graph_is_made_again() {
    // Upstream has a digest to check the graph of the default proof type against, but none for type 15's
    // graph.
    for flags in ["", "--registered-proof 15"] {
        let sandbox = Sandbox::with_keys("");
        let expected = sample(&sandbox, flags, &[]);
        let cache =
            sandbox.path("cache/parents").read_dir().unwrap().next().unwrap().unwrap().path();
        let sound = fs::read(&cache).unwrap();
        let half = &sound[..sound.len() / 2];
        let interrupted = [half, &vec![0; half.len()]].concat();
        for damaged in [&interrupted[..], half, &[]] {
            fs::write(&cache, damaged).unwrap();
            assert!(sample(&sandbox, flags, &[]) == expected);
            assert!(fs::read(&cache).unwrap() == sound);
        }
    }
}

#[test]
fn a_sealers_settings_change_nothing() {
    let sandbox = Sandbox::with_keys("");
    let expected = sample(&sandbox, "", &[]);
    for variable in [
        ("FIL_PROOFS_USE_MULTICORE_SDR", ""),
        ("fil_proofs_verify_cache", "perhaps"),
        ("FIL_PROOFS_SDR_PARENTS_CACHE_SIZE", "0"),
        ("FIL_PROOFS_PARENT_CACHE", "sealer"),
    ] {
        assert!(sample(&sandbox, "", &[variable]) == expected, "{variable:?}");
    }
    fs::write(sandbox.path("rust-fil-proofs.config.toml"), "not TOML").unwrap();
    assert!(sample(&sandbox, "", &[]) == expected && !sandbox.path("sealer").exists());
}
