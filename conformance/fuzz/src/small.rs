//! A circuit and a key that are small enough for the fuzzer to change every byte of their files.

use std::fs::{self, File};
use std::sync::LazyLock;

use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{G1Projective, G2Projective};
use ff::Field;
use group::Curve;
use group::prime::PrimeCurveAffine;
use proofbay_groth16::{CircuitBuilder, CompiledCircuit, Fr, Progress};
use proofbay_keys::Trapdoor;
use proofbay_lanes::convert::{Point, from_abi};
use proofbay_plugin_api::{Butterflies, FixedBase, G1, G2, Scalar};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::scratch_path;

pub(crate) const QUIET: Progress<'_> = &|_, _| ();

/// The circuit of [`Key`]. Its H query has 15 points, so the decoder that works on eight lanes gets one
/// full group and a remainder.
pub(crate) static CIRCUIT: LazyLock<CompiledCircuit> = LazyLock::new(|| circuit(4));

/// A circuit with a prefix that has no rows, followed by `blocks` instances of one template that imports
/// a variable from the prefix.
pub(crate) fn circuit(blocks: usize) -> CompiledCircuit {
    let builder = CircuitBuilder::record(Block, |_| true).expect("the circuit is sound");
    builder.repeat_last(blocks).link().expect("the circuit is small")
}

struct Block;

impl Circuit<Fr> for Block {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let shared = cs.alloc(|| "shared", || Ok(Fr::ONE))?;
        let mut cs = cs.namespace(|| "block");
        let input = cs.alloc_input(|| "input", || Ok(Fr::ONE))?;
        let private = cs.alloc(|| "private", || Ok(Fr::ONE))?;
        cs.enforce(
            || "row",
            |lc| lc + (Fr::from(3), shared) - private,
            |lc| lc + private + CS::one(),
            |lc| lc + input,
        );
        Ok(())
    }
}

/// A development key for [`CIRCUIT`]. It is the same in every run, so a corpus stays valid.
pub(crate) struct Key {
    pub(crate) params: Vec<u8>,
    pub(crate) vk: Vec<u8>,
    pub(crate) trapdoor: Trapdoor,
}

impl Key {
    pub(crate) fn new() -> Self {
        let path = scratch_path("setup");
        let file = File::create(&path).expect("the temporary folder can be written");
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        let (vk, trapdoor) = proofbay_keys::setup(&CIRCUIT, &Blstrs, rng, &file, QUIET)
            .expect("the circuit constrains every variable");
        Self { params: fs::read(path).expect("setup has written it"), vk, trapdoor }
    }
}

/// Makes a key's points one at a time, so that the targets need no backend.
pub(crate) struct Blstrs;

impl FixedBase for Blstrs {
    fn multiply_g1(
        &self,
        scalars: &[Scalar],
        products: &mut [G1],
    ) -> proofbay_plugin_api::Result<()> {
        multiply::<G1Projective, _>(scalars, products);
        Ok(())
    }

    fn multiply_g2(
        &self,
        scalars: &[Scalar],
        products: &mut [G2],
    ) -> proofbay_plugin_api::Result<()> {
        multiply::<G2Projective, _>(scalars, products);
        Ok(())
    }
}

impl<P: Point<Affine: PrimeCurveAffine<Scalar = Fr>>> Butterflies<P> for Blstrs {
    fn apply(
        &self,
        x: &mut [P],
        y: &mut [P],
        twiddles: &[Scalar],
    ) -> proofbay_plugin_api::Result<()> {
        for ((x, y), &twiddle) in x.iter_mut().zip(y).zip(twiddles) {
            let (first, product) = (x.to_affine().to_curve(), y.to_affine() * from_abi(twiddle));
            [*x, *y] = [first + product, first - product].map(|it| P::from_affine(&it.to_affine()));
        }
        Ok(())
    }
}

fn multiply<G, P>(scalars: &[Scalar], products: &mut [P])
where
    G: Curve<Scalar = Fr>,
    P: Point<Affine = G::AffineRepr>,
{
    for (product, &scalar) in products.iter_mut().zip(scalars) {
        *product = P::from_affine(&(G::generator() * from_abi(scalar)).to_affine());
    }
}
