//! Keys in bellperson's formats: `.params`, `.vk` and the SRS.
//!
//! An input is one byte followed by a file. The byte chooses a [`Role`] for the file.

use std::sync::LazyLock;

use bellperson::groth16::Parameters;
use blstrs::{Bls12, G1Affine, G2Affine};
use ff::Field;
use group::prime::PrimeCurveAffine;
use proofbay_groth16::{Fr, Proof};
use proofbay_keys::{KeyFile, development_srs, read_srs, read_verifier};
use proofbay_lanes::convert::Point;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::small::{CIRCUIT, Key, QUIET};
use crate::{Outcome, scratch_file};

/// What an input's file is read as.
#[derive(Clone, Copy)]
pub enum Role {
    /// A `.params` that also serves as its own `.vk`.
    ParamsAlone,
    /// A `.params`, read together with a valid `.vk`.
    Params,
    /// A `.vk`, read together with a valid `.params`.
    VerifyingKey,
    /// An SRS.
    Srs,
}

const ROLES: [Role; 4] = [Role::ParamsAlone, Role::Params, Role::VerifyingKey, Role::Srs];
const SRS_PROOFS: usize = 2;

static KEY: LazyLock<Key> = LazyLock::new(Key::new);

/// A valid file for each role.
pub fn seeds() -> Vec<Vec<u8>> {
    let srs = development_srs(SRS_PROOFS, &mut ChaCha8Rng::seed_from_u64(1));
    let file = |role| match role {
        Role::ParamsAlone | Role::Params => &KEY.params,
        Role::VerifyingKey => &KEY.vk,
        Role::Srs => &srs,
    };
    ROLES.map(|role| [&[role as u8], &file(role)[..]].concat()).into()
}

/// Reads the file in its role.
pub fn run(input: &[u8]) -> Outcome {
    let (&role, file) = input.split_first().ok_or("the input is empty")?;
    match ROLES[usize::from(role) % ROLES.len()] {
        Role::ParamsAlone => read_points(file, file),
        Role::Params => read_points(file, &KEY.vk),
        Role::VerifyingKey => read_points(&KEY.params, file).and(verify(file)),
        Role::Srs => Ok(read_srs(&scratch_file("srs", file), SRS_PROOFS).map(drop)?),
    }
}

/// Reads a key. If proofbay accepts it, the points must equal those that bellperson reads from the same
/// file.
fn read_points(params: &[u8], vk: &[u8]) -> Outcome {
    let params_path = scratch_file("params", params);
    let vk_path = scratch_file("vk", vk);
    let length_check = KeyFile::check_length(&params_path, &vk_path);
    let file = KeyFile::open(&params_path, &vk_path, &CIRCUIT)?;
    length_check.expect("a key that opens has the right length");
    let key = file.decode(true, QUIET)?;
    assert!(key.fits(&CIRCUIT.view()));

    // The host uses a key only if it can read the verifying key as well as the points.
    read_verifier(&vk_path)?;
    let theirs = Parameters::<Bls12>::read(params, false).expect("bellperson takes it too");
    let ours = key.view();
    assert_same(&[ours.alpha], &[theirs.vk.alpha_g1]);
    assert_same(&[ours.beta], &[theirs.vk.beta_g2]);
    assert_same(&ours.h, &theirs.h);
    assert_same(&ours.l, &theirs.l);
    assert_same(&ours.a, &theirs.a);
    assert_same(&ours.b, &theirs.b_g2);
    Ok(())
}

fn assert_same<P: Point + PartialEq>(ours: &[P], theirs: &[P::Affine]) {
    assert!(theirs.iter().map(P::from_affine).eq(ours.iter().copied()));
}

/// Verifies an arbitrary proof. Either verdict is acceptable, because the fuzzer chooses the key.
fn verify(vk: &[u8]) -> Outcome {
    let verifier = read_verifier(&scratch_file("vk", vk))?;
    let g1 = G1Affine::generator();
    let proof = verifier.rerandomise(&Proof { a: g1, b: G2Affine::generator(), c: g1 });
    verifier.verify(&proof, &vec![Fr::ONE; verifier.inputs() - 1]);
    Ok(())
}
