//! Calls into a library that has only kernels. If the library lacks an MSM, the CPU computes it instead.

use ff::PrimeField;
use parking_lot::Mutex;
use proofbay_backend_common::{Curve, Fr, Term, check_point, msm, unwritten};
use proofbay_plugin_api::{Call, Error, ErrorClass, Footprint, G1, G2, Loading, Result, Scalar};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::callbacks::{with_call, with_loading};
use crate::raw::{self, Handle, Integer, attempt};

/// The MSMs and the NTT of an open device.
pub struct Kernels {
    table: raw::Kernels,
    /// Locked during each call into the library, because calls on one handle must not overlap.
    device: Mutex<Handle>,
    /// The threads for the part of a proof that the host computes.
    pub(crate) pool: ThreadPool,
}

/// The bases of an MSM in G1. `kept` is the library's handle from `keep_g1`, or null if it has not kept
/// them.
pub struct Bases<'a> {
    kernels: &'a Kernels,
    points: &'a [G1],
    kept: Handle,
}

impl Kernels {
    pub(crate) fn new(table: raw::Kernels, device: Handle, threads: u32) -> Result<Self> {
        let pool =
            ThreadPoolBuilder::new().num_threads(threads as usize).build().map_err(|error| {
                Error::new(ErrorClass::OUT_OF_MEMORY, format_args!("cannot start threads: {error}"))
            })?;
        Ok(Self { table, device: device.into(), pool })
    }

    /// Whether the library itself has the function of this name.
    pub fn has(&self, name: &str) -> bool {
        let raw::Kernels { msm_g1, msm_g2, ntt, keep_g1, .. } = self.table;
        match name {
            "msm_g1" => msm_g1.is_some(),
            "msm_g2" => msm_g2.is_some(),
            "ntt" => ntt.is_some(),
            "keep_g1" => keep_g1.is_some() && msm_g1.is_some(),
            _ => false,
        }
    }

    /// Converts a scalar from Montgomery form to the plain integer that an MSM expects.
    pub fn integer(scalar: Fr) -> Integer {
        bytemuck::cast(scalar.to_repr())
    }

    /// Wraps bases that only one MSM will use, without offering them to the library's `keep_g1`.
    pub fn lend<'a>(&'a self, points: &'a [G1]) -> Bases<'a> {
        Bases { kernels: self, points, kept: Handle::NULL }
    }

    /// Wraps bases that many MSMs will use, and offers them to the library's `keep_g1` if it has one.
    pub fn keep<'a>(&'a self, points: &'a [G1], loading: &Loading<'_>) -> Result<Bases<'a>> {
        let mut kept = Handle::NULL;
        if let Some(keep) = self.table.keep_g1.filter(|_| self.has("keep_g1") && !points.is_empty())
        {
            with_loading(loading, |loading| {
                // SAFETY: the device is open, and the returned `Bases` borrows the points until `drop_g1`.
                attempt("keep_g1", |error| unsafe {
                    keep(
                        *self.device.lock(),
                        points.as_ptr(),
                        points.len(),
                        loading,
                        &mut kept,
                        error,
                    )
                })
            })?;
        }
        Ok(Bases { kernels: self, points, kept })
    }

    /// The MSM in G2, with a scalar for each point.
    pub fn msm_g2(&self, points: &[G2], scalars: &[Integer], call: &Call<'_>) -> Result<G2> {
        let kernel = self.table.msm_g2.map(|kernel| {
            // SAFETY: `Kernels::msm` passes the open device, and has checked that there is a scalar for
            // each point.
            move |device, call: &_, sum: &mut _, error: &mut _| unsafe {
                kernel(device, points.as_ptr(), scalars.as_ptr(), points.len(), call, sum, error)
            }
        });
        self.msm("msm_g2", kernel, points, scalars, call)
    }

    /// Transforms `values` in place, with input and output in natural order. Their number must be a power
    /// of two. This fails if the library has no NTT.
    pub fn ntt(&self, values: &mut [Scalar], call: &Call<'_>) -> Result<()> {
        assert!(values.len().is_power_of_two());
        call.check_cancelled()?;
        let Some(kernel) = self.table.ntt else {
            return Err(Error::new(ErrorClass::UNSUPPORTED, "the library has no NTT"));
        };
        if values.len() == 1 {
            return Ok(());
        }
        with_call(call, |call| {
            // SAFETY: the device is open, and the length of `values` is exactly 2 to the power that is
            // passed.
            attempt("ntt", |error| unsafe {
                kernel(*self.device.lock(), values.as_mut_ptr(), values.len().ilog2(), call, error)
            })
        })
    }

    pub(crate) fn footprint(&self, count: usize) -> Result<Footprint> {
        let mut footprint = Footprint::default();
        if let Some(ask) = self.table.footprint {
            // SAFETY: the device is open.
            attempt("footprint", |error| unsafe {
                ask(*self.device.lock(), count, &mut footprint, error)
            })?;
        }
        Ok(footprint)
    }

    fn msm<P: Curve>(
        &self,
        name: &str,
        kernel: Option<impl FnOnce(Handle, &raw::Call, &mut P, &mut raw::ErrorText) -> raw::Status>,
        points: &[P],
        scalars: &[Integer],
        call: &Call<'_>,
    ) -> Result<P> {
        assert_eq!(points.len(), scalars.len());
        call.check_cancelled()?;
        let Some(kernel) = kernel.filter(|_| !points.is_empty()) else {
            let term = |(point, &scalar)| {
                Some(Term::new(Fr::from_repr_vartime(bytemuck::cast(scalar))?, point))
            };
            let terms: Vec<_> = scalars
                .par_iter()
                .enumerate()
                .filter(|(_, scalar)| **scalar != [0; 4])
                .filter_map(term)
                .collect();
            return msm(points, &terms, call).map(P::from_group);
        };
        let mut sum = unwritten();
        with_call(call, |call| {
            attempt(name, |error| kernel(*self.device.lock(), call, &mut sum, error))
        })?;
        check_point(name, &sum).map(|()| sum)
    }
}

impl Bases<'_> {
    /// The MSM in G1, with a scalar for each point.
    pub fn msm(&self, scalars: &[Integer], call: &Call<'_>) -> Result<G1> {
        let Self { kernels, points, kept } = *self;
        let kernel = kernels.table.msm_g1.map(|kernel| {
            // SAFETY: `Kernels::msm` passes the open device, and has checked that there is a scalar for
            // each point.
            move |device, call: &_, sum: &mut _, error: &mut _| unsafe {
                kernel(
                    device,
                    kept,
                    points.as_ptr(),
                    scalars.as_ptr(),
                    points.len(),
                    call,
                    sum,
                    error,
                )
            }
        });
        kernels.msm("msm_g1", kernel, points, scalars, call)
    }
}

impl Drop for Bases<'_> {
    fn drop(&mut self) {
        if let Some(drop) = self.kernels.table.drop_g1.filter(|_| !self.kept.0.is_null()) {
            // SAFETY: both handles are live, and no call is using the bases.
            unsafe { drop(*self.kernels.device.lock(), self.kept) }
        }
    }
}
