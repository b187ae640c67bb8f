//! One key in two forms: for a backend, and for bellperson, which makes the reference proof.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use bellperson::groth16::{Parameters, VerifyingKey, create_proof};
use blstrs::{Bls12, G1Projective, G2Projective};
use ff::Field;
use group::Group;
use proofbay_backend_common::{Accumulators, Curve};
use proofbay_groth16::{CompiledCircuit, Fr};
use proofbay_keys::{Derivation, KeyFile, KeyMaterial, PreparedKey, prepare};
use proofbay_plugin_api::{G1, G2};
use proofbay_runtime::OpenDevice;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use tempfile::TempDir;

/// The kind of points in a key. Proofs are compared and not verified, so any points will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPoints {
    /// All different.
    Distinct,
    /// Three points over and over, so that additions are often doublings.
    Repeated,
    /// A point and its opposite, so that sums are often zero.
    Opposite,
}

/// A key of the right shape for a circuit.
pub struct Fixture {
    /// The key as a device loads it.
    pub material: Arc<KeyMaterial>,
    parameters: Parameters<Bls12>,
    folder: TempDir,
}

impl Fixture {
    /// Makes a key for `circuit`, writes it with bellperson, and reads it for `device`.
    pub fn new(
        circuit: CompiledCircuit,
        sort: KeyPoints,
        seed: u64,
        device: &OpenDevice,
    ) -> Result<Self> {
        let shape = circuit.view();
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let [alpha_g1, beta_g1, delta_g1] =
            [(); 3].map(|()| G1Projective::random(&mut *rng).into());
        let [beta_g2, gamma_g2, delta_g2] =
            [(); 3].map(|()| G2Projective::random(&mut *rng).into());
        let mut g1 = |count| {
            points::<G1>(count, sort, rng).par_iter().map(Curve::to_affine).collect::<Vec<_>>()
        };
        let parameters = Parameters {
            vk: VerifyingKey {
                alpha_g1,
                beta_g1,
                beta_g2,
                gamma_g2,
                delta_g1,
                delta_g2,
                ic: g1(shape.inputs as usize),
            },
            h: g1(shape.domain_size() - 1).into(),
            l: g1((shape.variables - shape.inputs) as usize).into(),
            a: g1(shape.in_a.count()).into(),
            b_g1: g1(shape.in_b.count()).into(),
            b_g2: Arc::new(
                points::<G2>(shape.in_b.count(), sort, rng)
                    .par_iter()
                    .map(Curve::to_affine)
                    .collect(),
            ),
        };

        let folder = TempDir::new()?;
        let path = folder.path().join("key.params");
        let vk_path = folder.path().join("key.vk");
        let mut file = BufWriter::with_capacity(1 << 20, std::fs::File::create(&path)?);
        parameters.write(&mut file).and_then(|()| file.flush())?;
        parameters.vk.write(std::fs::File::create(&vk_path)?)?;
        let points =
            KeyFile::open(&path, &vk_path, &circuit)?.decode(device.needs_queries(), &|_, _| ())?;
        Ok(Self { material: Arc::new(KeyMaterial { circuit, points, path }), parameters, folder })
    }

    /// Writes this key as a prepared file, and reads it back.
    pub(crate) fn prepared(&self, derivation: Derivation<'_>) -> Result<Arc<KeyMaterial>> {
        let KeyMaterial { circuit, path, .. } = &*self.material;
        let [vk, target] = ["key.vk", "key.prepared"].map(|name| self.folder.path().join(name));
        let source = KeyFile::open(path, &vk, circuit)?;
        prepare(&source, circuit, derivation, None, &target, &|_, _| ())?;
        let points = PreparedKey::open(&target, &vk)?.read(circuit, &|_, _| ())?;
        Ok(Arc::new(KeyMaterial { circuit: circuit.clone(), points, path: path.clone() }))
    }

    /// Fails unless `proof` is, byte for byte, bellperson's `create_proof(circuit, key, 0, 0)`.
    pub fn compare(
        &self,
        proof: &proofbay_plugin_api::Proof,
        circuit: impl bellperson::Circuit<Fr> + Send,
    ) -> Result<()> {
        let expected = create_proof(circuit, &self.parameters, Fr::ZERO, Fr::ZERO)
            .context("bellperson failed")?;
        let expected = proofbay_plugin_api::Proof {
            a: G1::from_group(expected.a.into()),
            b: G2::from_group(expected.b.into()),
            c: G1::from_group(expected.c.into()),
        };
        crate::oracle::compare(proof, &expected, "bellperson's")
    }
}

fn points<P: Curve>(count: usize, sort: KeyPoints, rng: &mut impl Rng) -> Vec<P> {
    let [p, q, r] = [(); 3].map(|()| P::Group::random(&mut *rng));
    let few = match sort {
        KeyPoints::Repeated => [p, q, r].map(P::from_group).to_vec(),
        KeyPoints::Opposite => [p, -p].map(P::from_group).to_vec(),
        KeyPoints::Distinct => return distinct(count, rng),
    };
    (0..count).map(|_| few[rng.gen_range(0..few.len())]).collect()
}

/// Makes `count` distinct points. Each round doubles their number, by adding one new random point to
/// every point so far.
fn distinct<P: Curve>(count: usize, rng: &mut impl Rng) -> Vec<P> {
    let mut random = || P::from_group(P::Group::random(&mut *rng));
    let mut points = vec![random()];
    while points.len() < count {
        let shift = random();
        let shifted = |points: &[P]| {
            let mut sums = Accumulators::new(points.len());
            points.iter().enumerate().for_each(|(index, &point)| {
                [point, shift].into_iter().for_each(|point| sums.add(index, &point, false))
            });
            sums.finish()
        };
        let missing = points.len().min(count - points.len());
        let more: Vec<_> = points[..missing].par_chunks(4096).flat_map_iter(shifted).collect();
        points.extend(more);
    }
    points.truncate(count);
    points
}
