//! Libraries with the C ABI.

use proofbay_backend_common::{Curve, Fr};
use proofbay_plugin_api::G1;
use proofbay_runtime::{Library, OpenDevice};

use crate::c_library::c_library;
use crate::conformance::{only, run_on};

const QUICK: [&str; 8] = [
    "rows::1",
    "rows::33",
    "circuit::empty_b_query",
    "circuit::templates_with_imports",
    "batch::mixed_packing",
    "capability::cancel",
    "behaviour::unknown_options",
    "loading::cancelled",
];

#[test]
fn each_level_and_each_age_of_table_gives_the_right_proofs() {
    for variant in ["example", "prover", "older", "newer", "ntt_only"] {
        let cases = [&QUICK[..], &["prepared::beside_plain"]].concat();
        let (passed, output) = run_on(&c_library(variant), &only(&cases), &[]);
        let counts = if variant == "prover" {
            "8 passed; 0 failed; 1 ignored"
        } else {
            "9 passed; 0 failed"
        };
        assert!(passed && output.contains(counts), "{variant}: {output}");
    }
}

#[test]
fn kernels_take_coset_keys_and_a_prover_does_through_the_extension() {
    let cases = only(&["rows::1", "coset::false_witness", "coset::without_c"]);
    for (variant, counts) in
        [("example", "3 passed"), ("coset_prover", "3 passed"), ("prover", "1 passed")]
    {
        let (passed, output) = run_on(&c_library(variant), &cases, &[]);
        assert!(passed && output.contains(counts), "{variant}: {output}");
    }
}

#[test]
fn members_past_a_tables_size_are_not_used_and_two_libraries_stay_apart() {
    let [older, newer, prover] =
        ["older", "newer", "prover"].map(|name| Library::load(&c_library(name)).unwrap());
    let open = |library| OpenDevice::open(library, 0, 1, &[]).unwrap();
    let facts = |device: &OpenDevice| {
        (device.memory().unwrap().free_bytes, device.kernels().map(|it| it.has("ntt")))
    };
    let devices = [&prover, &older, &newer].map(open);
    assert_eq!(
        devices.map(|device| facts(&device)),
        [(12345, None), (0, Some(false)), (12345, Some(true))]
    );
    assert_eq!(prover.description().options[0].choices, ["red", "blue"]);
}

#[test]
fn each_broken_table_gets_its_own_message() {
    for (variant, cause) in [
        ("null", "proofbay_c_backend returns null"),
        ("size_0", "its proofbay_backend has the size 0"),
        ("size_huge", "its proofbay_kernels has the size 18446744073709551615"),
        ("overstated", "`keep_g1` is no function, so a table's size may be overstated"),
        ("major_2", "version 2 of the ABI, and this host speaks 1.x"),
        ("no_open", "its function `open` is null"),
        ("no_drop", "only one of keep_g1 and drop_g1"),
        ("no_kernels", "neither an MSM nor an NTT"),
        ("both_levels", "exactly one of"),
    ] {
        let message = Library::load(&c_library(variant)).err().expect(variant).to_string();
        assert!(message.contains(cause) && message.contains(&format!("{variant}.so")), "{message}");
    }
}

#[test]
fn a_faulty_kernel_is_named_with_its_smallest_failing_size() {
    for (variant, case, cause) in [
        ("bad_point", "rows::33", "msm_g1 gave a point that is not on the curve"),
        ("unwritten", "rows::33", "msm_g1 gave a point that is not on the curve"),
        ("silent", "rows::33", "msm_g1 failed, and gave no reason"),
        ("from_777", "kernel::msm_g1", "msm_g1: the smallest failing size is 777,"),
        ("planted", "kernel::ntt", "2^9: the transform is wrong\n  expected values[0] = 0x"),
        ("unreduced", "kernel::msm_g1", "coordinates are not fully reduced"),
        ("unreduced", "kernel::reduced_ntt", "at the size 2^5, values[1] is not fully reduced"),
        ("stale", "kernel::reused_addresses", "keep_g1 of other bases at the same address"),
        ("race", "devices::at_once", "while other handles were proving"),
    ] {
        let (passed, output) = run_on(&c_library(variant), &format!("--exact {case}"), &[]);
        assert!(!passed && output.contains(cause), "{variant}: {output}");
    }
}

#[test]
fn the_host_checks_a_listed_value_and_passes_the_listed_spelling() {
    let library = Library::load(&c_library("prover")).unwrap();
    let complete = |value: &str| library.complete_options(&[("Colour".into(), value.into())]);
    OpenDevice::open(&library, 0, 1, &complete("BLUE").unwrap()).unwrap();
    let message = complete("green").unwrap_err().to_string();
    assert!(
        message.ends_with("no value \"green\" for its option colour; it takes red, blue"),
        "{message}"
    );
}

#[test]
fn a_failure_shows_both_values_and_saves_inputs_that_give_the_expected_one() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!("--exact kernel::msm_g1 --save-inputs {}", folder.path().display());
    let (_, output) = run_on(&c_library("from_777"), &arguments, &[]);
    let [bases, scalars] =
        ["bases.bin", "scalars.bin"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
    assert_eq!([bases.len(), scalars.len()], [777 * 96, 777 * 32]);
    let term = |(base, scalar): (&[u8], &[u8])| {
        bytemuck::pod_read_unaligned::<G1>(base).to_affine()
            * Fr::from_bytes_le(scalar.try_into().unwrap()).unwrap()
    };
    let sum = G1::from_group(bases.chunks(96).zip(scalars.chunks(32)).map(term).sum());
    let expected = format!("expected sum = 0x{:016x}{:016x}", sum.x[5], sum.x[4]);
    assert!(output.contains(&expected) && output.contains("got      sum = 0x"), "{output}");

    let (passed, output) = run_on(&c_library("example"), &arguments, &[]);
    assert!(!passed && output.contains("is not empty"), "{output}");
}

#[test]
#[ignore = "slow: MSMs of millions of terms"]
fn a_tail_that_is_lost_after_a_large_chunk_is_caught() {
    for group in ["g1", "g2"] {
        let arguments = format!("--exact kernel::long_msm_{group}");
        let (passed, output) = run_on(&c_library(&format!("tail_{group}")), &arguments, &[]);
        assert!(!passed && output.contains("it fails at the size"), "{output}");
    }
}

#[test]
#[ignore = "slow: the whole list on one thread, twice"]
fn the_example_passes_and_only_the_kernel_cases_catch_their_bugs() {
    let arguments = "--test-threads 2 --skip porep-2k --skip snap-2k --skip rows::1048576";
    let (passed, output) = run_on(&c_library("example"), arguments, &[]);
    assert!(passed, "{output}");
    let (_, output) = run_on(&c_library("planted"), arguments, &[]);
    let mut failed = Vec::from_iter(
        output.lines().filter_map(|line| line.strip_prefix("---- ")?.split(' ').next()),
    );
    failed.sort();
    assert_eq!(
        failed,
        ["kernel::keep_g1", "kernel::msm_g1", "kernel::msm_g2", "kernel::ntt"],
        "{output}"
    );
}
