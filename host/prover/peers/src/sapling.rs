//! Zcash's Sapling circuits with random notes, proved under the keys from Zcash's ceremony.
//!
//! The public inputs are computed as a verifier does, and not taken from the circuit.

use std::error::Error;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use bellman::Circuit;
use bellman::gadgets::multipack;
use bellman::groth16::{self, VerifyingKey};
use bls12_381::{Bls12, Scalar};
use ff::Field;
use jubjub::{AffinePoint, ExtendedPoint};
use proofbay_prover::{Event, KeyForm, Prover};
use rand::Rng;
use sapling_crypto::circuit::{Output, Spend, ValueCommitmentOpening};
use sapling_crypto::constants::{
    VALUE_COMMITMENT_RANDOMNESS_GENERATOR, VALUE_COMMITMENT_VALUE_GENERATOR,
};
use sapling_crypto::keys::ExpandedSpendingKey;
use sapling_crypto::value::NoteValue;
use sapling_crypto::{Diversifier, Note, ProofGenerationKey, Rseed, merkle_hash};

const TREE_DEPTH: usize = 32;

/// A circuit, both blank and with its values, and the public inputs that belong to those values.
pub struct Claim<C> {
    blank: C,
    circuit: C,
    inputs: Vec<Scalar>,
}

/// The spending of a random note.
pub fn spend() -> Claim<Spend> {
    let rng = &mut rand::thread_rng();
    let (key, note, opening) = random_note(rng);
    let viewing_key = key.to_viewing_key();
    let ar = jubjub::Fr::random(&mut *rng);
    let position: u32 = rng.r#gen();
    let path: Vec<_> = (0..TREE_DEPTH)
        .map(|level| (Scalar::random(&mut *rng), position >> level & 1 == 1))
        .collect();
    let root =
        path.iter().enumerate().fold(note.cmu().to_bytes(), |node, (level, step)| match step {
            (sibling, true) => merkle_hash(level, &sibling.to_bytes(), &node),
            (sibling, false) => merkle_hash(level, &node, &sibling.to_bytes()),
        });
    let anchor = Scalar::from_bytes(&root).unwrap();

    let rk = AffinePoint::from_bytes(viewing_key.rk(ar).into()).unwrap();
    let nullifier = multipack::bytes_to_bits_le(&note.nf(&viewing_key.nk, position.into()).0);
    let nullifier = multipack::compute_multipacking(&nullifier);
    let inputs = [&coordinates(rk)[..], &commitment(&opening), &[anchor], &nullifier].concat();
    let blank = Spend {
        value_commitment_opening: None,
        proof_generation_key: None,
        payment_address: None,
        commitment_randomness: None,
        ar: None,
        auth_path: vec![None; TREE_DEPTH],
        anchor: None,
    };
    let circuit = Spend {
        value_commitment_opening: Some(opening),
        proof_generation_key: Some(key),
        payment_address: Some(note.recipient()),
        commitment_randomness: Some(note.rcm()),
        ar: Some(ar),
        auth_path: path.into_iter().map(Some).collect(),
        anchor: Some(anchor),
    };
    Claim { blank, circuit, inputs }
}

/// The creation of a random note.
pub fn output() -> Claim<Output> {
    let rng = &mut rand::thread_rng();
    let (_, note, opening) = random_note(rng);
    let esk = jubjub::Fr::random(rng);
    let g_d = note.recipient().diversifier().g_d().expect("an address has a valid diversifier");
    let epk = coordinates(ExtendedPoint::from(g_d * esk));
    let cmu = Scalar::from_bytes(&note.cmu().to_bytes()).unwrap();
    let inputs = [&commitment(&opening)[..], &epk, &[cmu]].concat();
    let blank = Output {
        value_commitment_opening: None,
        payment_address: None,
        commitment_randomness: None,
        esk: None,
    };
    let circuit = Output {
        value_commitment_opening: Some(opening),
        payment_address: Some(note.recipient()),
        commitment_randomness: Some(note.rcm()),
        esk: Some(esk),
    };
    Claim { blank, circuit, inputs }
}

impl<C: Circuit<Scalar> + Clone> Claim<C> {
    /// Prepares the key `params` in `form`, and proves the claim under it. Fails unless the backend got
    /// the key in that form, and bellman accepts the proof for the claim's inputs but not for other
    /// inputs.
    pub fn check(
        &self,
        builder: &proofbay_prover::Builder,
        params: &Path,
        form: KeyForm,
    ) -> Result<(), Box<dyn Error>> {
        let compiled = proofbay_prover::bellman::compile(self.blank.clone())?;
        builder.prepare_compiled(&compiled, params, form, &|_, _| ())?;
        let prover = builder.build()?;
        let forms = read_forms(&prover);
        let key = prover.load_compiled(&compiled, params)?;
        let proof = proofbay_prover::bellman::prove(&prover, &key, self.circuit.clone())?;
        let forms: Vec<_> = forms.try_iter().collect();
        if forms != [form] {
            return Err(format!("the key was read as {forms:?}, and not as {form:?}").into());
        }

        let verifying_key = VerifyingKey::<Bls12>::read(BufReader::new(File::open(params)?))?;
        let verifying_key = groth16::prepare_verifying_key(&verifying_key);
        groth16::verify_proof(&verifying_key, &proof, &self.inputs)?;
        let others: Vec<_> = self.inputs.iter().rev().copied().collect();
        match groth16::verify_proof(&verifying_key, &proof, &others) {
            Ok(()) => Err("bellman accepts the proof for other inputs".into()),
            Err(_) => Ok(()),
        }
    }
}

/// The form of each key that `prover` reads from now on.
pub fn read_forms(prover: &Prover) -> std::sync::mpsc::Receiver<KeyForm> {
    let (sender, forms) = std::sync::mpsc::channel();
    prover.subscribe(move |event| {
        if let Event::KeyRead { form, .. } = event {
            let _ = sender.send(*form);
        }
    });
    forms
}

fn random_note(rng: &mut impl Rng) -> (ProofGenerationKey, Note, ValueCommitmentOpening) {
    let key =
        ExpandedSpendingKey::from_spending_key(&rng.r#gen::<[u8; 32]>()).proof_generation_key();
    // About half of all diversifiers give an address.
    let address = loop {
        if let Some(address) = key.to_viewing_key().to_payment_address(Diversifier(rng.r#gen())) {
            break address;
        }
    };
    let value = NoteValue::from_raw(rng.r#gen());
    let note = Note::from_parts(address, value, Rseed::AfterZip212(rng.r#gen()));
    (key, note, ValueCommitmentOpening { value, randomness: jubjub::Fr::random(rng) })
}

fn commitment(opening: &ValueCommitmentOpening) -> [Scalar; 2] {
    let point = VALUE_COMMITMENT_VALUE_GENERATOR * jubjub::Fr::from(opening.value.inner())
        + VALUE_COMMITMENT_RANDOMNESS_GENERATOR * opening.randomness;
    coordinates(ExtendedPoint::from(point))
}

fn coordinates(point: impl Into<AffinePoint>) -> [Scalar; 2] {
    let point = point.into();
    [point.get_u(), point.get_v()]
}
