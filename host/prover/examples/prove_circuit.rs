//! Proves knowledge of a SHA-256 preimage. bellperson makes the key, and verifies the proof:
//!
//!     prove_circuit [BACKEND]

use std::io::{BufWriter, Write};

use proofbay_prover::bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use proofbay_prover::bellperson::gadgets::{multipack, sha256::sha256};
use proofbay_prover::bellperson::{Circuit, ConstraintSystem, SynthesisError, groth16};
use proofbay_prover::blstrs::Bls12;
use proofbay_prover::{Fr, Prover};

/// The SHA-256 of "abc", from FIPS 180-2.
const DIGEST: [u32; 8] = [
    0xba7816bf, 0x8f01cfea, 0x414140de, 0x5dae2223, 0xb00361a3, 0x96177a9c, 0xb410ff61, 0xf20015ad,
];

/// Three secret bytes, whose digest is the public input.
struct Preimage(Option<[u8; 3]>);

impl Circuit<Fr> for Preimage {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let bits = (0..24).map(|i| {
            let value = self.0.map(|bytes| bytes[i / 8] >> (7 - i % 8) & 1 == 1);
            AllocatedBit::alloc(cs.namespace(|| format!("bit {i}")), value).map(Boolean::from)
        });
        let bits = bits.collect::<Result<Vec<_>, _>>()?;
        let digest = sha256(cs.namespace(|| "hash"), &bits)?;
        multipack::pack_into_inputs(cs.namespace(|| "digest"), &digest)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let backend = std::env::args().nth(1).unwrap_or("cpu".into());
    let rng = &mut rand::thread_rng();
    let parameters = groth16::generate_random_parameters::<Bls12, _, _>(Preimage(None), rng)?;
    let file = tempfile::NamedTempFile::new()?;
    let mut writer = BufWriter::new(file.as_file());
    parameters.write(&mut writer)?;
    writer.flush()?;

    let prover = Prover::builder().backend(backend).build()?;
    let key = prover.load_key(Preimage(None), file.path())?;
    let proof = prover.prove_circuit(&key, Preimage(Some(*b"abc")))?;

    let digest = multipack::bytes_to_bits(DIGEST.map(u32::to_be_bytes).as_flattened());
    let verifying_key = groth16::prepare_verifying_key(&parameters.vk);
    if !groth16::verify_proof(&verifying_key, &proof, &multipack::compute_multipacking(&digest))? {
        return Err("bellperson rejects the proof".into());
    }
    println!("bellperson accepts the proof");
    Ok(())
}
