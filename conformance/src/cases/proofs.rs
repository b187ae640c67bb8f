//! Cases whose results must equal bellperson's, or blstrs's, byte for byte.

use anyhow::{Result, ensure};
use ff::{Field, PrimeField};
use group::Group;
use proofbay_backend_common::{Curve, scalar};
use proofbay_filecoin::{CircuitId, CircuitVisitor, Job, Kind, SectorSize, WitnessPath};
use proofbay_groth16::{Fr, Statement};
use proofbay_plugin_api::{FixedBase, Loading, Proof, Scalar};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Case, Subject, Unclaimed, prove};
use crate::{Fixture, KeyPoints, Shape, Spec, Synthetic, Values};

const DEFAULT_SPEC: Spec =
    Spec { rows: 1500, blocks: 0, shape: Shape::Short, values: Values::Mixed };
pub(super) const VALUES: [(&str, Values); 7] = [
    ("zeros", Values::Zeros),
    ("ones", Values::Ones),
    ("bits", Values::Bits),
    ("dense", Values::Dense),
    ("mixed", Values::Mixed),
    ("window_edges", Values::Edges),
    ("equal", Values::Equal),
];

pub(super) fn cases() -> Vec<Case> {
    let case = |name: String, spec, points| {
        Case::new(name, move |subject| synthetic(subject, spec, points, subject.seed))
    };
    let mut cases = Vec::new();
    for rows in
        [1, 2, 3, 31, 32, 33, 1023, 1024, 1025, 16_383, 16_384, 16_385, (1 << 18) + 1, 1 << 20]
    {
        cases.push(case(
            format!("rows::{rows}"),
            Spec { rows, ..DEFAULT_SPEC },
            KeyPoints::Distinct,
        ));
    }
    for (name, values) in VALUES {
        cases.push(case(
            format!("witness::{name}"),
            Spec { values, ..DEFAULT_SPEC },
            KeyPoints::Distinct,
        ));
    }
    cases.push(Case::new("witness::unpacked_bits", unpacked_bits));
    for (sort, points) in [("repeated", KeyPoints::Repeated), ("opposite", KeyPoints::Opposite)] {
        for (name, values) in
            [("ones", Values::Ones), ("dense", Values::Dense), ("equal", Values::Equal)]
        {
            cases.push(case(
                format!("points::{sort}_{name}"),
                Spec { values, ..DEFAULT_SPEC },
                points,
            ));
        }
    }
    for (name, spec) in [
        ("empty_b_query", Spec { shape: Shape::EmptyB, ..DEFAULT_SPEC }),
        ("empty_l_query", Spec { shape: Shape::NoPrivates, ..DEFAULT_SPEC }),
        ("long_rows", Spec { shape: Shape::Long, blocks: 2, ..DEFAULT_SPEC }),
        ("templates_with_imports", Spec { blocks: 7, ..DEFAULT_SPEC }),
        ("many_instances", Spec { blocks: 300, ..DEFAULT_SPEC }),
    ] {
        cases.push(case(format!("circuit::{name}"), spec, KeyPoints::Distinct));
    }
    cases.push(Case::new("circuit::random", random));
    cases.push(Case::new("batch::distinct_witnesses", batch));
    cases.push(Case::new("extension::fixed_base", fixed_base));
    for kind in Kind::ALL {
        let circuit = CircuitId { kind, size: SectorSize::KiB2 };
        cases.push(Case::new(format!("filecoin::{circuit}"), move |subject| {
            filecoin(subject, circuit)
        }));
    }
    cases
}

fn synthetic(subject: &Subject, spec: Spec, points: KeyPoints, seed: u64) -> Result<()> {
    let device = subject.open()?;
    let circuit = Synthetic::new(spec, seed, seed);
    let fixture = Fixture::new(circuit.compile()?, points, seed, &device)?;
    let proofs = prove(
        &device.load_key(fixture.material.clone(), Loading::default())?,
        &[&circuit.witness()?],
    )?;
    fixture.compare(&proofs[0], &circuit)
}

fn unpacked_bits(subject: &Subject) -> Result<()> {
    let device = subject.open()?;
    let circuit =
        Synthetic::new(Spec { values: Values::Bits, ..DEFAULT_SPEC }, subject.seed, subject.seed);
    let fixture = Fixture::new(circuit.compile()?, KeyPoints::Distinct, subject.seed, &device)?;
    let proofs = prove(
        &device.load_key(fixture.material.clone(), Loading::default())?,
        &[&circuit.unpacked_witness()?],
    )?;
    fixture.compare(&proofs[0], &circuit)
}

fn random(subject: &Subject) -> Result<()> {
    let rng = &mut ChaCha8Rng::seed_from_u64(subject.seed);
    (0..8).try_for_each(|_| {
        let shape = *[Shape::Short, Shape::Long].choose(rng).expect("the list is not empty");
        let spec = Spec {
            rows: rng.gen_range(1..700),
            blocks: rng.gen_range(0..5),
            shape,
            values: VALUES[rng.gen_range(0..VALUES.len())].1,
        };
        synthetic(subject, spec, KeyPoints::Distinct, rng.r#gen())
            .map_err(|error| error.context(format!("{spec:?}")))
    })
}

fn batch(subject: &Subject) -> Result<()> {
    let device = subject.open()?;
    let size = subject.library.description().max_batch.clamp(1, 5);
    let spec = Spec { rows: 300, blocks: 2, ..DEFAULT_SPEC };
    let circuits: Vec<_> = (0..size.into())
        .map(|witness_seed| Synthetic::new(spec, subject.seed, witness_seed))
        .collect();
    let witnesses: Vec<_> = circuits.iter().map(Synthetic::witness).collect::<Result<_, _>>()?;
    let fixture = Fixture::new(circuits[0].compile()?, KeyPoints::Distinct, subject.seed, &device)?;
    let proofs = prove(
        &device.load_key(fixture.material.clone(), Loading::default())?,
        &Vec::from_iter(&witnesses),
    )?;
    proofs.iter().zip(&circuits).try_for_each(|(proof, circuit)| fixture.compare(proof, circuit))
}

fn filecoin(subject: &Subject, circuit: CircuitId) -> Result<()> {
    struct Compare<'a>(&'a Fixture, Proof);
    impl CircuitVisitor for Compare<'_> {
        type Output = Result<()>;

        fn visit(self, circuit: impl bellperson::Circuit<Fr> + Send) -> Result<()> {
            self.0.compare(&self.1, circuit)
        }
    }

    let device = subject.open()?;
    let job =
        Job::new(&proofbay_filecoin::sample(circuit, None, subject.seed)?, WitnessPath::Native)?;
    let fixture = Fixture::new(circuit.compile(None)?, KeyPoints::Distinct, subject.seed, &device)?;
    let proofs = prove(
        &device.load_key(fixture.material.clone(), Loading::default())?,
        &[&job.witness(0, None)?],
    )?;
    job.visit_circuit(0, Compare(&fixture, proofs[0]))
}

fn fixed_base(subject: &Subject) -> Result<()> {
    fn compare<P: Curve>(
        scalars: &[Fr],
        multiply: impl Fn(&[Scalar], &mut [P]) -> proofbay_plugin_api::Result<()>,
    ) -> Result<()> {
        let mut products = vec![P::from_group(P::Group::generator()); scalars.len()];
        multiply(&scalars.iter().copied().map(scalar).collect::<Vec<_>>(), &mut products)?;
        let wrong = scalars
            .iter()
            .zip(products)
            .find(|(scalar, product)| *product != P::from_group(P::Group::generator() * *scalar));
        ensure!(wrong.is_none(), "the multiple by {:?} is wrong", wrong.map(|(scalar, _)| scalar));
        Ok(())
    }

    let device = subject.open()?;
    let backend = device.fixed_base().ok_or(Unclaimed)?;
    let rng = &mut ChaCha8Rng::seed_from_u64(subject.seed);
    let powers = (0..255).map(|exponent| Fr::from(2).pow_vartime([exponent]));
    let edges = [Fr::ZERO, -Fr::ONE, Fr::TWO_INV]
        .into_iter()
        .chain(powers.flat_map(|power| [power, power - Fr::ONE]));
    let scalars: Vec<_> = edges.chain((0..600).map(|_| Fr::random(&mut *rng))).collect();
    compare(&scalars, |scalars, products| backend.multiply_g1(scalars, products))?;
    compare(&scalars, |scalars, products| backend.multiply_g2(scalars, products))?;
    compare(&[], |scalars, products| backend.multiply_g1(scalars, products))
}
