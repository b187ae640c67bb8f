//! A proof's four MSMs, each on one track.

use std::ops::Range;

use blstrs::G1Projective;
use group::Group;
use proofbay_backend_common::Curve;
use proofbay_plugin_api::{Basis, G2, Result, Scalar};

use super::{Prover, Sums};
use crate::driver::kernels::Kernels;
use crate::driver::{Ptr, Span};
use crate::memory::arena::Arena;
use crate::memory::host_query::{A, B, H, L};
use crate::memory::track::Track;
use crate::memory::uploader::Uploader;
use crate::phases::msm::{Msm, MsmConfig, Order, QueryDensity};
use crate::phases::witness::DeviceWitness;

/// [`Msm::sums_of_wide`], or its variant for G1.
type SumsOfWide<'a, P> = fn(
    &Msm<'a>,
    Arena,
    &QueryDensity,
    Ptr<P>,
    &[DeviceWitness<'_>],
    &Range<usize>,
) -> Result<Vec<<P as Curve>::Group>>;

impl Prover<'_, '_> {
    /// Each witness's sum over the query L, A or B.
    pub(super) fn query_sums(
        &self,
        track: Track<'_>,
        arena: Arena,
        query: usize,
        group: &[DeviceWitness<'_>],
    ) -> Result<Vec<Sums>> {
        let zero = Sums::zero();
        Ok(match query {
            L => {
                let sums = self.sums(
                    track,
                    arena,
                    query,
                    ["ones_l", "msm_l"],
                    group,
                    Msm::sums_of_wide_g1,
                )?;
                sums.into_iter().map(|c| Sums { c, ..zero }).collect()
            }
            A => {
                let sums = self.sums(
                    track,
                    arena,
                    query,
                    ["ones_a", "msm_a"],
                    group,
                    Msm::sums_of_wide_g1,
                )?;
                sums.into_iter().map(|a| Sums { a, ..zero }).collect()
            }
            _ => {
                let sums = self.sums(
                    track,
                    arena,
                    query,
                    ["ones_b", "msm_b"],
                    group,
                    Msm::sums_of_wide::<G2>,
                )?;
                sums.into_iter().map(|b| Sums { b, ..zero }).collect()
            }
        })
    }

    /// Σ zᵢ·Pᵢ over one query for each witness, in two phases: the packed ones, and the wide values.
    fn sums<'a, P: Kernels>(
        &'a self,
        track: Track<'a>,
        mut arena: Arena,
        query: usize,
        [ones, wide]: [&str; 2],
        group: &[DeviceWitness<'_>],
        sums_of_wide: SumsOfWide<'a, P>,
    ) -> Result<Vec<P::Group>> {
        let mut sums = vec![P::Group::identity(); group.len()];
        if self.key.lease.requirements.queries[query] == 0 {
            return Ok(sums);
        }
        let msm = self.msm(track, query);
        let density = &self.key.tables.densities[query - L];
        let uploader = Uploader::<P>::new(
            self.key.lease.cached(query),
            &self.key.queries[query],
            track.owner,
            &mut arena,
        )?;
        let slabs = density.split(uploader.slab());
        uploader.for_each(&slabs, Some(self.call), |words, points| {
            let packed = || msm.sums_of_ones(arena.scope(), density, points, group, words);
            let mut add = |parts: Vec<P::Group>| {
                sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
            };
            add(track.phase(self.call, ones, packed)?);
            if query != B || !self.has_wide_b_sum {
                let values = || sums_of_wide(&msm, arena.scope(), density, points, group, words);
                add(track.phase(self.call, wide, values)?);
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// The sum over the query H for one quotient.
    pub(super) fn quotient_sum(
        &self,
        track: Track<'_>,
        arena: Arena,
        quotient: Span<Scalar>,
    ) -> Result<G1Projective> {
        Ok(self.quotient_sums(track, arena, &[quotient])?[0])
    }

    /// The sum over the query H for each of `quotients`.
    pub(super) fn quotient_sums(
        &self,
        track: Track<'_>,
        mut arena: Arena,
        quotients: &[Span<Scalar>],
    ) -> Result<Vec<G1Projective>> {
        let order = match self.key.basis {
            Basis::Plain => Order::BitReversed,
            Basis::Derived(_) => Order::Natural,
            Basis::Coset => Order::Descending,
        };
        track.phase(self.call, "msm_h", || {
            let uploader = Uploader::new(
                self.key.lease.cached(H),
                &self.key.queries[H],
                track.owner,
                &mut arena,
            )?;
            self.msm(track, H).quotient_sums(
                arena.scope(),
                &uploader,
                self.key.host.points.h.len(),
                quotients,
                order,
            )
        })
    }

    pub(super) fn msm<'a>(&'a self, track: Track<'a>, query: usize) -> Msm<'a> {
        let yields_to = (!self.is_critical).then_some(&self.cuda.streams.critical);
        Msm {
            stream: track.compute,
            call: self.call,
            config: MsmConfig::new(&self.cuda.profile, query)
                .with_multiples(self.key.multiples(query)),
            yields_to,
            replacement: self.cuda.profile.replacement.get(),
        }
    }
}
