//! Cases for derived keys. A proof under a derived key must equal bellperson's proof under the original
//! key.
//!
//! The built-in backend derives the keys on the CPU, so the circuits are small.

use anyhow::{Context, Result, ensure};
use ff::Field;
use group::Group;
use proofbay_backend_common::{Curve, scalar};
use proofbay_groth16::Fr;
use proofbay_keys::Derivation;
use proofbay_plugin_api::{Butterflies, Loading};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::proofs::VALUES;
use super::{Case, Subject, Unclaimed, prove};
use crate::oracle::BUILT_IN;
use crate::{Fixture, KeyPoints, Shape, Spec, Synthetic, Values};

const DEFAULT_SPEC: Spec =
    Spec { rows: 100, blocks: 0, shape: Shape::Short, values: Values::Mixed };

pub(super) fn cases() -> Vec<Case> {
    let case = |name: String, spec, points| {
        Case::new(format!("derived::{name}"), move |subject| proofs(subject, spec, points))
    };
    let mut cases = vec![Case::new("derived::butterflies", butterflies)];
    for rows in [1, 2, 3, 31, 32, 33, 1025] {
        cases.push(case(
            format!("rows_{rows}"),
            Spec { rows, ..DEFAULT_SPEC },
            KeyPoints::Distinct,
        ));
    }
    for (name, values) in VALUES {
        cases.push(case(
            format!("witness_{name}"),
            Spec { values, ..DEFAULT_SPEC },
            KeyPoints::Distinct,
        ));
    }
    for (name, spec, points) in [
        ("repeated_points", DEFAULT_SPEC, KeyPoints::Repeated),
        ("opposite_points", DEFAULT_SPEC, KeyPoints::Opposite),
        ("empty_b_query", Spec { shape: Shape::EmptyB, ..DEFAULT_SPEC }, KeyPoints::Distinct),
        ("empty_l_query", Spec { shape: Shape::NoPrivates, ..DEFAULT_SPEC }, KeyPoints::Distinct),
        ("long_rows", Spec { shape: Shape::Long, blocks: 2, ..DEFAULT_SPEC }, KeyPoints::Distinct),
        ("templates", Spec { rows: 250, blocks: 7, ..DEFAULT_SPEC }, KeyPoints::Distinct),
    ] {
        cases.push(case(name.into(), spec, points));
    }
    cases
}

pub(super) fn all_proofs(subject: &Subject) -> Result<()> {
    let mut cases = cases().into_iter().filter(|case| case.name != "derived::butterflies");
    cases.try_for_each(|case| (case.check)(subject).context(case.name))
}

/// Proves one witness alone and then a batch, under each form of prepared key: derived and plain.
fn proofs(subject: &Subject, spec: Spec, points: KeyPoints) -> Result<()> {
    subject.derived_form()?;
    let device = subject.open()?;
    let batch = subject.library.description().max_batch.clamp(1, 2);
    let circuits = Vec::from_iter((0..batch.into()).map(|k| Synthetic::new(spec, subject.seed, k)));
    let witnesses: Vec<_> = circuits.iter().map(Synthetic::witness).collect::<Result<_, _>>()?;
    let witnesses = Vec::from_iter(&witnesses);
    let fixture = Fixture::new(circuits[0].compile()?, points, subject.seed, &device)?;

    let butterflies = BUILT_IN.butterflies().context("the built-in backend has no butterflies")?;
    for derivation in [Derivation::Points(&butterflies), Derivation::None] {
        let key = device.load_key(fixture.prepared(derivation)?, Loading::default())?;
        for witnesses in [&witnesses[..1], &witnesses] {
            let proofs = prove(&key, witnesses)?;
            proofs
                .iter()
                .zip(&circuits)
                .try_for_each(|(proof, circuit)| fixture.compare(proof, circuit))?;
        }
    }
    Ok(())
}

pub(super) fn butterflies(subject: &Subject) -> Result<()> {
    check_butterflies(subject, &subject.open()?.butterflies().ok_or(Unclaimed)?)
}

pub(super) fn butterflies_g2(subject: &Subject) -> Result<()> {
    check_butterflies(subject, &subject.open()?.butterflies_g2().ok_or(Unclaimed)?)
}

fn check_butterflies<P: Curve>(subject: &Subject, backend: &dyn Butterflies<P>) -> Result<()> {
    let rng = &mut ChaCha8Rng::seed_from_u64(subject.seed);
    // Twiddles at the boundaries of a scalar's windows, and of the two halves into which an endomorphism
    // splits a scalar.
    let z_squared = Fr::from(0xd201_0000_0001_0000).square();
    let powers =
        [0, 3, 4, 63, 64, 127, 128, 254].map(|exponent| Fr::from(2).pow_vartime([exponent]));
    let edges = powers.into_iter().flat_map(|power| [power, -power, power * z_squared]);
    let mut twiddles: Vec<_> =
        edges.flat_map(|edge| [edge - Fr::ONE, edge, edge + Fr::ONE]).collect();
    twiddles.extend((0..30).map(|_| Fr::random(&mut *rng)));

    let zero = P::Group::identity();
    let inputs = twiddles.into_iter().flat_map(|w| {
        let [x, y] = [(); 2].map(|()| P::Group::random(&mut *rng));
        [(x, y), (zero, y), (x, zero), (zero, zero), (y * w, y), (-y * w, y)]
            .map(|(x, y)| (x, y, w))
    });
    let inputs: Vec<_> = inputs.collect();
    let (mut x, mut y): (Vec<_>, Vec<_>) =
        inputs.iter().map(|&(x, y, _)| (P::from_group(x), P::from_group(y))).unzip();
    backend.apply(&mut x, &mut y, &Vec::from_iter(inputs.iter().map(|&(.., w)| scalar(w))))?;
    for (&(p, q, w), results) in inputs.iter().zip(x.into_iter().zip(y)) {
        let expected = (P::from_group(p + q * w), P::from_group(p - q * w));
        ensure!(results == expected, "a butterfly with the twiddle {w:?} is wrong");
    }
    Ok(backend.apply(&mut [], &mut [], &[])?)
}
