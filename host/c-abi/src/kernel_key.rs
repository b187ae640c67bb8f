//! A loaded key of a library that has only kernels. It proves with the CPU backend's prover, which calls
//! the library's kernels in place of its own.

use bytemuck::cast_slice_mut;
use proofbay_backend_common::{
    self as common, Curve, Domain, Ntt, Prover, Words, bucket_bytes, fr, sum_of_ones, wide_values,
};
use proofbay_plugin_api::{
    Basis, Call, Circuit, Footprint, G1, G2, Key, Loading, Proof, Result, Scalar, Witness,
};
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::kernels::{Bases, Kernels};
use crate::raw::Integer;

type G1Projective = <G1 as Curve>::Group;
type G2Projective = <G2 as Curve>::Group;

pub(crate) struct KernelKey<'a> {
    prover: Prover<'a, KeyKernels<'a>>,
    pool: &'a ThreadPool,
}

impl<'a> KernelKey<'a> {
    pub(crate) fn footprint(kernels: &Kernels, circuit: &Circuit<'_>) -> Result<Footprint> {
        let count = circuit.domain_size().max(circuit.variables as usize);
        let mut footprint = kernels.footprint(count)?;
        // The host's peak is the larger of two cases. The quotient needs at most four columns of scalars
        // and the twiddles. An MSM needs its scalars and, while they are being gathered, an eighth of its
        // points in G2.
        footprint.host_bytes += (count * (3 * size_of::<Scalar>() + size_of::<G2>() / 4)) as u64;
        if !(kernels.has("msm_g1") && kernels.has("msm_g2")) {
            footprint.host_bytes += bucket_bytes(count, kernels.pool.current_num_threads()) as u64;
        }
        Ok(footprint)
    }

    pub(crate) fn load(
        kernels: &'a Kernels,
        key: Key<'a>,
        basis: Basis<'a>,
        loading: &Loading<'_>,
    ) -> Result<Self> {
        let h = kernels.keep(key.points.h.as_slice(), loading)?;
        let twiddles = || Ntt::new(&Domain::new(key.circuit.domain_size()));
        let cpu_ntt = (!kernels.has("ntt")).then(|| kernels.pool.install(twiddles));
        let prover = Prover::new(key, basis, KeyKernels { library: kernels, h, cpu_ntt });
        Ok(Self { prover, pool: &kernels.pool })
    }

    pub(crate) fn prove(&self, witness: &Witness<'_>, call: &Call<'_>) -> Result<Proof> {
        self.pool.install(|| self.prover.prove(witness, call))
    }
}

/// A library's kernels, with the state that they need for one key.
struct KeyKernels<'a> {
    library: &'a Kernels,
    h: Bases<'a>,
    /// Set if the library has no NTT.
    cpu_ntt: Option<Ntt>,
}

/// A library's NTT has its input and its output in natural order, so it serves as both `dif` and `dit`.
impl common::Kernels for KeyKernels<'_> {
    fn is_bit_reversed(&self) -> bool {
        self.cpu_ntt.is_some()
    }

    fn dif(&self, values: &mut [Words], call: &Call<'_>) -> Result<()> {
        match &self.cpu_ntt {
            Some(ntt) => call.check_cancelled().map(|()| ntt.dif(values)),
            None => self.library.ntt(cast_slice_mut(values), call),
        }
    }

    fn dit(&self, values: &mut [Words], call: &Call<'_>) -> Result<()> {
        match &self.cpu_ntt {
            Some(ntt) => call.check_cancelled().map(|()| ntt.dit(values)),
            None => self.library.ntt(cast_slice_mut(values), call),
        }
    }

    fn quotient_sum(&self, mut scalars: Vec<Words>, call: &Call<'_>) -> Result<G1Projective> {
        scalars.par_iter_mut().for_each(|x| *x = Kernels::integer(fr(Scalar(*x))));
        Ok(self.h.msm(&scalars, call)?.to_affine().into())
    }

    fn witness_sum_g1(
        &self,
        points: &[G1],
        position: impl Fn(usize) -> Option<usize> + Sync,
        witness: &Witness<'_>,
        call: &Call<'_>,
    ) -> Result<G1Projective> {
        let msm = |points: &_, scalars: &_| self.library.lend(points).msm(scalars, call);
        witness_sum(points, position, witness, call, msm)
    }

    fn witness_sum_g2(
        &self,
        points: &[G2],
        position: impl Fn(usize) -> Option<usize> + Sync,
        witness: &Witness<'_>,
        call: &Call<'_>,
    ) -> Result<G2Projective> {
        let msm = |points: &_, scalars: &_| self.library.msm_g2(points, scalars, call);
        witness_sum(points, position, witness, call, msm)
    }
}

/// Sums the points of a query, each times its variable's value. The points whose value is a packed 1 are
/// added here on the CPU, and the wide values go to `msm`. If at most an eighth of the points have a wide
/// value, `msm` gets a copy of only those points. Otherwise it gets all points, with zero scalars for the
/// rest.
fn witness_sum<P: Curve>(
    points: &[P],
    position: impl Fn(usize) -> Option<usize> + Sync,
    witness: &Witness<'_>,
    call: &Call<'_>,
    msm: impl FnOnce(&[P], &[Integer]) -> Result<P>,
) -> Result<P::Group> {
    let ones = sum_of_ones(points, &position, witness, call)?;
    let terms = || {
        wide_values(&position, witness).map(|(point, value)| (point, Kernels::integer(fr(value))))
    };
    let wide = if wide_values(&position, witness).count() <= points.len() / 8 {
        let (points, scalars): (Vec<_>, Vec<_>) =
            terms().map(|(point, value)| (points[point], value)).unzip();
        msm(&points, &scalars)?
    } else {
        let mut scalars = vec![[0; 4]; points.len()];
        let terms = terms().collect_vec_list();
        terms.into_iter().flatten().for_each(|(point, value)| scalars[point] = value);
        msm(points, &scalars)?
    };
    Ok(ones + wide.to_affine())
}
