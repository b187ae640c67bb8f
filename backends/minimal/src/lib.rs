//! A minimal, complete backend: textbook Groth16 on blstrs. See `docs/guides/writing-a-backend.md`.

use blst::{blst_fp, blst_fp2, blst_fr, blst_p1_affine, blst_p2_affine};
use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective, Scalar as Fr};
use ff::{Field, PrimeField};
use group::{Curve, Group};
use proofbay_plugin_api::{
    Backend, Call, Capabilities, Circuit, Description, Device, Error, ErrorClass, Footprint, G1,
    G2, Key, Matrix, Proof, Result, Scalar, Settings, Value, VariableSet, Witness, export_backend,
};

export_backend!(Minimal);

struct Minimal;

impl Backend for Minimal {
    /// The host's buffers outlive a loaded key, so this backend uses them in place and copies nothing.
    type Key<'a> = Key<'a>;

    fn describe() -> Description {
        Description {
            name: "minimal".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            // Running the work through `Call::phase` provides both capabilities.
            capabilities: Capabilities::CANCEL | Capabilities::TIMINGS,
            max_batch: 1,
            options: Default::default(),
        }
    }

    fn devices() -> Result<Vec<Device>> {
        Ok(vec![Device { name: "CPU".into(), uuid: "".into(), driver: "".into(), memory_bytes: 0 }])
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        match settings.ordinal {
            0 => Ok(Self),
            _ => Err(Error::new(ErrorClass::BAD_INPUT, "the only device is number 0")),
        }
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        // For each row or variable, the peak is at most a scalar and a copy of a G2 point in two forms.
        let count = circuit.domain_size().max(circuit.variables as usize);
        Ok(Footprint { host_bytes: 640 * count as u64, ..Footprint::default() })
    }

    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<Key<'a>> {
        Ok(key)
    }

    fn prove(
        &self,
        key: &Key<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>> {
        witnesses.iter().map(|witness| prove(key, witness, call)).collect()
    }
}

fn prove(
    Key { circuit, points, .. }: &Key<'_>,
    witness: &Witness<'_>,
    call: &Call<'_>,
) -> Result<Proof> {
    let value = |variable| match witness.get(variable) {
        Value::Zero => Fr::ZERO,
        Value::One => Fr::ONE,
        Value::Wide(value) => fr(value),
    };
    let z: Vec<_> = (0..circuit.variables as usize).map(value).collect();
    let among = |set: &VariableSet<'_>| -> Vec<_> {
        (0..z.len()).filter(|&i| set.position(i).is_some()).map(|i| z[i]).collect()
    };

    let h = call.phase("quotient", || Ok(quotient(circuit, &z)))?;
    let c = call.phase("msm_c", || {
        Ok(sum_g1(&points.h, &h) + sum_g1(&points.l, &z[circuit.inputs as usize..]))
    })?;
    let a =
        call.phase("msm_a", || Ok(g1(&points.alpha) + sum_g1(&points.a, &among(&circuit.in_a))))?;
    let b =
        call.phase("msm_b", || Ok(g2(&points.beta) + sum_g2(&points.b, &among(&circuit.in_b))))?;

    let [a, c] = [a, c]
        .map(|point| *point.to_affine().as_ref())
        .map(|point| G1 { x: point.x.l, y: point.y.l });
    let blst_p2_affine { x, y } = *b.to_affine().as_ref();
    Ok(Proof { a, b: G2 { x: x.fp.map(|c| c.l), y: y.fp.map(|c| c.l) }, c })
}

/// The coefficients of (a·b − c) / (Xⁿ − 1), found on a coset where the divisor is a constant.
fn quotient(circuit: &Circuit<'_>, z: &[Fr]) -> Vec<Fr> {
    let n = circuit.domain_size();
    let g = Fr::MULTIPLICATIVE_GENERATOR;
    let omega = Fr::ROOT_OF_UNITY.pow_vartime([(1 << Fr::S) / n as u64]);
    let inverse = |x: Fr| x.invert().expect("no constant of a domain is zero");
    let scaled = |x: Vec<Fr>, first: Fr, step: Fr| -> Vec<_> {
        x.into_iter()
            .zip(std::iter::successors(Some(first), |power| Some(power * step)))
            .map(|(x, power)| x * power)
            .collect()
    };
    let interpolate = |values: &[Fr], shift| {
        scaled(transform(values, inverse(omega)), inverse(Fr::from(n as u64)), shift)
    };

    let [a, b, c] = Matrix::ALL.map(|matrix| {
        let row = |row| {
            circuit
                .entries(row, matrix)
                .map(|(variable, k)| z[variable] * fr(circuit.coefficients[k]))
                .sum()
        };
        let mut rows: Vec<Fr> = (0..circuit.rows as usize).map(row).collect();
        rows.resize(n, Fr::ZERO);
        transform(&interpolate(&rows, g), omega)
    });
    let divisor = inverse(g.pow_vartime([n as u64]) - Fr::ONE);
    let mut h =
        interpolate(&Vec::from_iter((0..n).map(|i| (a[i] * b[i] - c[i]) * divisor)), inverse(g));
    h.pop();
    h
}

/// A recursive NTT: evaluates the polynomial with the coefficients `x` at each power of `omega`.
fn transform(x: &[Fr], omega: Fr) -> Vec<Fr> {
    if x.len() == 1 {
        return x.to_vec();
    }
    let [even, odd] = [0, 1].map(|start| {
        transform(&Vec::from_iter(x.iter().copied().skip(start).step_by(2)), omega.square())
    });
    let powers = std::iter::successors(Some(Fr::ONE), |power| Some(power * omega));
    (0..x.len())
        .zip(powers)
        .map(|(j, power)| even[j % even.len()] + power * odd[j % odd.len()])
        .collect()
}

fn sum_g1(points: &[G1], scalars: &[Fr]) -> G1Projective {
    match points {
        [] => G1Projective::identity(),
        _ => G1Projective::multi_exp(&Vec::from_iter(points.iter().map(g1)), scalars),
    }
}

fn sum_g2(points: &[G2], scalars: &[Fr]) -> G2Projective {
    match points {
        [] => G2Projective::identity(),
        _ => G2Projective::multi_exp(&Vec::from_iter(points.iter().map(g2)), scalars),
    }
}

// The ABI's scalars and points are in blst's Montgomery form, so these conversions only copy words.

fn fr(scalar: Scalar) -> Fr {
    blst_fr { l: scalar.0 }.into()
}

fn g1(point: &G1) -> G1Projective {
    let mut affine = G1Affine::default();
    *affine.as_mut() = blst_p1_affine { x: blst_fp { l: point.x }, y: blst_fp { l: point.y } };
    affine.into()
}

fn g2(point: &G2) -> G2Projective {
    let [x, y] = [point.x, point.y].map(|pair| blst_fp2 { fp: pair.map(|l| blst_fp { l }) });
    let mut affine = G2Affine::default();
    *affine.as_mut() = blst_p2_affine { x, y };
    affine.into()
}
