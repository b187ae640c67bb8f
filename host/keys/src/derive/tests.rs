//! Runs the derivation on scalars in place of points, and compares the results with the
//! definitions.

use bellperson::{ConstraintSystem, SynthesisError, Variable};
use proofbay_groth16::CompiledCircuit;
use proofbay_groth16::powers::{powers, root_of_unity};
use proofbay_plugin_api::{Error, Scalar};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::Trapdoor;
use crate::trapdoor::Derived;

const QUIET: Progress<'_> = &|_, _| ();

/// Rows of random terms, which need no witness.
struct RandomRows(u64);

impl bellperson::Circuit<Fr> for RandomRows {
    fn synthesize<CS: ConstraintSystem<Fr>>(
        self,
        cs: &mut CS,
    ) -> std::result::Result<(), SynthesisError> {
        let rng = &mut ChaCha8Rng::seed_from_u64(self.0);
        let mut variables: Vec<Variable> = vec![CS::one(), cs.alloc_input(|| "", || Ok(Fr::ONE))?];
        for _ in 0..rng.gen_range(0..70) {
            variables.push(cs.alloc(|| "", || Ok(Fr::ONE))?);
            let [a, b, c] = [(); 3].map(|()| {
                (0..rng.gen_range(0..4)).fold(bellperson::LinearCombination::zero(), |sum, _| {
                    let coefficient =
                        [Fr::ONE, -Fr::ONE, Fr::random(&mut *rng)][rng.gen_range(0..3)];
                    sum + (coefficient, variables[rng.gen_range(0..variables.len())])
                })
            });
            // Use the new variable in this row, because setup refuses a variable that is in no row.
            let mut row = [a, b, c];
            let side = &mut row[rng.gen_range(0..3)];
            *side = side.clone() + (Fr::random(&mut *rng), variables[variables.len() - 1]);
            let [a, b, c] = row;
            cs.enforce(|| "", |_| a, |_| b, |_| c);
        }
        Ok(())
    }
}

fn noise(count: usize, rng: &mut impl Rng) -> Vec<Scalar> {
    (0..count).map(|_| to_abi(Fr::random(&mut *rng))).collect()
}

/// Runs every step of a derivation, and returns Λ and L′.
fn all_steps(
    deriver: &Deriver<'_, Scalar>,
    h: &[Scalar],
    l: &[Scalar],
) -> Result<[Vec<Scalar>; 2]> {
    let mut l = l.to_vec();
    let lagrange = deriver.lagrange(h.into(), QUIET)?;
    let spectrum = deriver.spectrum(lagrange.clone(), QUIET)?;
    let again = || Result::Ok(lagrange.clone());
    deriver.fold(&mut l, Matrix::B, &deriver.b_weights(spectrum, again, QUIET)?)?;
    deriver.fold(&mut l, Matrix::C, &deriver.c_weights(h.into(), QUIET)?)?;
    Ok([lagrange, l])
}

#[test]
fn the_trapdoors_closed_form_equals_the_steps() {
    for seed in 0..100 {
        let compiled = CompiledCircuit::compile(RandomRows(seed)).unwrap();
        let circuit = &compiled.view();
        let trapdoor = Trapdoor::draw(circuit, &mut ChaCha8Rng::seed_from_u64(seed)).unwrap();
        let inputs = circuit.inputs as usize;
        let h = [trapdoor.h(circuit, 0..circuit.domain_size() - 1), vec![to_abi(padding())]];
        let privates = trapdoor.l(circuit, 0..circuit.variables as usize - inputs);
        let l = [vec![Scalar::default(); inputs], privates];
        let deriver = Deriver::new(*circuit, Arithmetic::SCALARS);
        let expected = all_steps(&deriver, &h.concat(), &l.concat()).unwrap();

        let (derived, l) = Derived::new(trapdoor, circuit);
        assert!([derived.lagrange(0..circuit.rows as usize), l] == expected, "seed {seed}");
    }
}

#[test]
fn the_ntt_equals_its_definition() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    for n in (0..9).map(|bits| 1 << bits) {
        let x = noise(n, rng);
        let at =
            |point| x.iter().zip(powers(Fr::ONE, point)).map(|(x, power)| x.lift() * power).sum();
        let values = |root| Vec::from_iter(powers(Fr::ONE, root).take(n).map(at).map(to_abi));
        let omega = root_of_unity(n);
        assert_eq!(Arithmetic::SCALARS.forward(x.clone(), QUIET).unwrap(), values(omega));
        let backward = Arithmetic::SCALARS.backward(x.clone(), n, QUIET).unwrap();
        assert_eq!(backward, values(omega.invert().unwrap()));
    }
}

#[test]
fn the_check_passes_a_derivation_and_finds_any_one_wrong_element() {
    for seed in 0..40 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let compiled = CompiledCircuit::compile(RandomRows(seed)).unwrap();
        let circuit = compiled.view();
        let deriver = Deriver::new(circuit, Arithmetic::SCALARS);
        let h = noise(circuit.domain_size(), rng);
        let l = noise(circuit.variables as usize, rng);
        let [lagrange, derived_l] = all_steps(&deriver, &h, &l).unwrap();

        let passes = |[p, q, r, s]: &[Vec<Scalar>; 4]| {
            let read = |vector: &Vec<Scalar>| Ok::<_, Error>(vector.clone());
            deriver.check([&|| read(p), &|| read(q), &|| read(r), &|| read(s)]).unwrap()
        };
        let vectors = [lagrange, derived_l, l, h];
        assert!(passes(&vectors), "seed {seed}");
        for which in 0..4 {
            let mut wrong = vectors.clone();
            let index = rng.gen_range(0..wrong[which].len());
            wrong[which][index] = noise(1, rng)[0];
            assert!(!passes(&wrong), "seed {seed}, vector {which}");
        }
    }
}
