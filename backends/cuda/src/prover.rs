//! Proves a batch phase by phase.
//!
//! The MSMs over L, A and B come first. They do little arithmetic on many points, so a group of
//! witnesses shares one pass over the points. Then each witness has its quotient and its MSM over H.

use blstrs::{G1Projective, G2Projective};
use group::Group;
use proofbay_backend_common::{assemble, witness_sum};
use proofbay_plugin_api::{Basis, Call, G1, G2, Level, Priority, Proof, Result, Scalar, Witness};

use crate::card::Cuda;
use crate::driver::Span;
use crate::driver::kernels::{Kernels, MAX_GROUP, Output};
use crate::key::LoadedKey;
use crate::memory::arena::{ALIGN, Arena};
use crate::memory::host_query::{A, B, H, L};
use crate::memory::priority_stream::PriorityStream;
use crate::memory::queue::StreamQueue;
use crate::memory::uploader::Uploader;
use crate::options::G2Placement;
use crate::phases::msm::{Msm, MsmConfig};
use crate::phases::witness::{DeviceWitness, scalar_bytes, shared_variables};

/// A proof's sums over the A query, the B query, and the L and H queries.
#[derive(Clone, Copy)]
struct Sums {
    a: G1Projective,
    b: G2Projective,
    c: G1Projective,
}

struct Prover<'a, 'key> {
    cuda: &'a Cuda,
    key: &'a LoadedKey<'key>,
    call: &'a Call<'a>,
    is_critical: bool,
}

pub(crate) fn prove(
    cuda: &Cuda,
    key: &LoadedKey<'_>,
    witnesses: &[Witness<'_>],
    call: &Call<'_>,
) -> Result<Vec<Proof>> {
    let circuit = &key.host.circuit;
    let points = &key.host.points;
    let prover = Prover {
        cuda,
        key,
        call,
        is_critical: key.lease.requirements.is_small && call.priority() >= Priority::CRITICAL,
    };
    let b_on_host = || {
        let sum = |witness| witness_sum(&points.b, |i| circuit.in_b.position(i), witness, call);
        cuda.b_pool.install(|| witnesses.iter().map(sum).collect::<Result<Vec<_>>>())
    };
    std::thread::scope(|scope| {
        let b_thread =
            (cuda.profile.options.b_g2 == G2Placement::Cpu).then(|| scope.spawn(b_on_host));
        let mut sums = Vec::new();
        while sums.len() < witnesses.len() {
            sums.extend(prover.next_group(&witnesses[sums.len()..])?);
        }
        let b = match b_thread {
            Some(b_thread) => call.phase("msm_b", || {
                b_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })?,
            None if cuda.profile.options.b_g2 == G2Placement::CpuSerial => {
                call.phase("msm_b", b_on_host)?
            }
            None => sums.iter().map(|sums| sums.b).collect(),
        };
        Ok(sums.iter().zip(b).map(|(sums, b)| assemble(points, sums.a, b, sums.c)).collect())
    })
}

impl Prover<'_, '_> {
    /// The sums of as many of the first `witnesses` as fit the workspace together. They stay on the
    /// card for their quotients if there is room, and until another call wants the stream.
    fn next_group(&self, witnesses: &[Witness<'_>]) -> Result<Vec<Sums>> {
        let all = self.key.host.circuit.variables;
        let mut finished = 0;
        let mut sums = self.with_stream(|stream| {
            let mut arena = stream.arena();
            let (group, stays) = self.fitting_group(stream, witnesses);
            let mut sums = Vec::new();
            // The last quotient outlives the witnesses, so that its MSM has their memory.
            let last = self.with_uploaded(stream, &mut arena, group, all, |arena, group| {
                sums = self.witness_sums(stream, arena, group)?;
                while stays && (group.len() == 1 || !self.queue().is_wanted()) {
                    if finished + 1 == group.len() {
                        return self.quotient(stream, arena, &group[finished]).map(Some);
                    }
                    let mut arena = arena.scope();
                    let quotient = self.quotient(stream, &mut arena, &group[finished])?;
                    sums[finished].c += self.quotient_sum(stream, arena, quotient)?;
                    finished += 1;
                }
                Ok(None)
            })?;
            if let Some(quotient) = last {
                sums[finished].c += self.quotient_sum(stream, arena, quotient)?;
                finished += 1;
            }
            Ok(sums)
        })?;
        for (sums, witness) in sums.iter_mut().zip(witnesses).skip(finished) {
            sums.c += self.with_stream(|stream| {
                let mut arena = stream.arena();
                let variables = self.variables_beside_columns(stream, witness);
                let quotient = self.with_uploaded(
                    stream,
                    &mut arena,
                    &[*witness],
                    variables,
                    |arena, group| self.quotient(stream, arena, &group[0]),
                )?;
                self.quotient_sum(stream, arena, quotient)
            })?;
        }
        Ok(sums)
    }

    /// The first `witnesses` that fit the workspace together, and whether they leave room for a quotient.
    fn fitting_group<'w>(
        &self,
        stream: &PriorityStream,
        witnesses: &'w [Witness<'w>],
    ) -> (&'w [Witness<'w>], bool) {
        let all = self.key.host.circuit.variables;
        let requirements = &self.key.lease.requirements;
        let bytes = |count: usize| -> usize {
            witnesses[..count].iter().map(|witness| DeviceWitness::bytes(witness, all)).sum()
        };
        let spare = stream.capacity() - requirements.min_for_sums;
        match (2..=witnesses.len().min(MAX_GROUP)).rfind(|&count| bytes(count) <= spare / 4) {
            Some(count) => {
                (&witnesses[..count], bytes(count) + requirements.for_quotient <= stream.capacity())
            }
            None => (&witnesses[..1], self.variables_beside_columns(stream, &witnesses[0]) == all),
        }
    }

    /// How many variables of `witness` stay on the card beside the NTT's two columns: all, or else
    /// those that the instances share.
    fn variables_beside_columns(&self, stream: &PriorityStream, witness: &Witness<'_>) -> u32 {
        let circuit = &self.key.host.circuit;
        let bytes = DeviceWitness::bytes(witness, circuit.variables)
            + 2 * scalar_bytes(circuit.domain_size());
        if bytes <= stream.capacity() {
            return circuit.variables;
        }
        self.cuda
            .logger
            .log(Level::DEBUG, "the witness does not fit beside the NTT, and goes in slabs");
        shared_variables(circuit)
    }

    fn queue(&self) -> &StreamQueue {
        if self.is_critical { &self.cuda.streams.critical } else { &self.cuda.streams.main }
    }

    /// Waits for the call's stream, and runs `work` on it.
    fn with_stream<T>(&self, work: impl FnOnce(&PriorityStream) -> Result<T>) -> Result<T> {
        if self.is_critical {
            return self.cuda.streams.critical.run(Some(self.call), |critical| {
                // The workspace is gone if growing it for another small key failed, so restore it.
                critical.resize(critical.capacity().max(self.key.lease.requirements.workspace))?;
                work(critical)
            });
        }
        self.cuda.streams.main.run(Some(self.call), |main| {
            self.key.prepare(main, self.call)?;
            work(main).inspect(|_| self.key.lease.touch())
        })
    }

    /// Runs `work` while the first `variables` of `witnesses` are on the card. What it allocates from
    /// the arena outlives them.
    fn with_uploaded<T>(
        &self,
        stream: &PriorityStream,
        arena: &mut Arena,
        witnesses: &[Witness<'_>],
        variables: u32,
        work: impl FnOnce(&mut Arena, &[DeviceWitness<'_>]) -> Result<T>,
    ) -> Result<T> {
        let bytes = witnesses.iter().map(|witness| DeviceWitness::bytes(witness, variables)).sum();
        arena.with_scratch(bytes, |arena, scratch| {
            let upload = |witness| DeviceWitness::upload(stream, scratch, witness, variables);
            let uploaded: Vec<_> =
                self.call.phase("upload", || witnesses.iter().map(upload).collect())?;
            work(arena, &uploaded)
        })
    }

    fn witness_sums(
        &self,
        stream: &PriorityStream,
        arena: &Arena,
        group: &[DeviceWitness<'_>],
    ) -> Result<Vec<Sums>> {
        let l = self.query_sums::<G1>(stream, arena.scope(), L, ["ones_l", "msm_l"], group)?;
        let a = self.query_sums::<G1>(stream, arena.scope(), A, ["ones_a", "msm_a"], group)?;
        let b = self.query_sums::<G2>(stream, arena.scope(), B, ["ones_b", "msm_b"], group)?;
        Ok(l.into_iter().zip(a).zip(b).map(|((c, a), b)| Sums { a, b, c }).collect())
    }

    /// Σ zᵢ·Pᵢ over one query for each witness, in two phases: the packed ones, and the wide values.
    fn query_sums<P: Kernels>(
        &self,
        stream: &PriorityStream,
        mut arena: Arena,
        query: usize,
        [ones, wide]: [&str; 2],
        group: &[DeviceWitness<'_>],
    ) -> Result<Vec<P::Group>> {
        let mut sums = vec![P::Group::identity(); group.len()];
        if self.key.lease.requirements.queries[query] == 0 {
            return Ok(sums);
        }
        let msm = self.msm(stream, query);
        let density = &self.key.tables.densities[query - L];
        let uploader = Uploader::<P>::new(
            self.key.lease.cached(query),
            &self.key.queries[query],
            stream,
            &mut arena,
        )?;
        let slabs = density.split(uploader.slab());
        uploader.for_each(&slabs, Some(self.call), |words, points| {
            let packed = || msm.sums_of_ones(arena.scope(), density, points, group, words);
            let packed = self.call.phase(ones, packed)?;
            let values = || msm.sums_of_wide(arena.scope(), density, points, group, words);
            let values = self.call.phase(wide, values)?;
            for (sum, (packed, values)) in sums.iter_mut().zip(packed.into_iter().zip(values)) {
                *sum += packed + values;
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// The scalars of the H query. If a third column does not fit, the matrices are evaluated twice:
    /// Cz goes into the column that Bz used, or the derivatives are multiplied by Az and Bz in place.
    fn quotient(
        &self,
        stream: &PriorityStream,
        arena: &mut Arena,
        witness: &DeviceWitness<'_>,
    ) -> Result<Span<Scalar>> {
        let LoadedKey { host, tables, ntt, .. } = self.key;
        let priority_stream = stream;
        let stream = &stream.compute;
        let a = arena.alloc(host.circuit.domain_size())?;
        let mut arena = arena.scope();
        let b = arena.alloc(a.len)?;
        // If values are missing from the card, all the memory that is left is their slab.
        let missing = witness.host.values.len() - witness.values_on_card();
        let slab =
            arena.alloc(missing.min(arena.remaining() / ALIGN * ALIGN / size_of::<Scalar>()))?;
        let phase = |name, work: &dyn Fn() -> Result<()>| {
            self.call.phase(name, || work().and_then(|()| stream.wait()))
        };
        let evaluate = |products, output| {
            phase("matrices", &|| {
                tables.matrices.evaluate(
                    priority_stream,
                    &host.circuit,
                    (witness, slab),
                    products,
                    output,
                )
            })
        };

        if let Basis::Coset = self.key.basis {
            evaluate([Some(a), Some(b), None], Output::NegateC)?;
            phase("ntt", &|| ntt.multiply_on_odd_roots(stream, [a, b]))?;
            // c is Az∘Bz, so two columns are always enough.
            evaluate([Some(b), None, None], Output::NegateC)?;
            evaluate([None, Some(b), None], Output::MultiplyInto)?;
            return phase("ntt", &|| ntt.subtract_on_odd_roots(stream, [a, b])).map(|()| a);
        }
        let c =
            (arena.remaining() >= scalar_bytes(a.len)).then(|| arena.alloc(a.len)).transpose()?;
        if let Basis::Derived(_) = self.key.basis {
            evaluate([Some(a), Some(b), None], Output::NegateAll)?;
            if let Some(spare) = c {
                return phase("ntt", &|| ntt.derive(stream, [a, b, spare])).map(|()| a);
            }
            phase("ntt", &|| ntt.differentiate(stream, a).and(ntt.differentiate(stream, b)))?;
            evaluate([Some(b), Some(a), None], Output::MultiplyInto)?;
            let rows = [a, b].map(|column| column.slice(0..host.circuit.rows as usize));
            return phase("ntt", &|| ntt.add(stream, rows)).map(|()| a);
        }
        evaluate([Some(a), Some(b), c], Output::NegateC)?;
        match c {
            Some(c) => {
                phase("ntt", &|| ntt.multiply(stream, [a, b]).and(ntt.finish(stream, [a, c])))?
            }
            None => {
                phase("ntt", &|| ntt.multiply(stream, [a, b]))?;
                evaluate([None, None, Some(b)], Output::NegateC)?;
                phase("ntt", &|| ntt.finish(stream, [a, b]))?;
            }
        }
        Ok(a)
    }

    fn quotient_sum(
        &self,
        stream: &PriorityStream,
        arena: Arena,
        quotient: Span<Scalar>,
    ) -> Result<G1Projective> {
        self.call.phase("msm_h", || {
            let points = &self.key.host.points.h;
            let mut arena = arena.scope();
            let uploader =
                Uploader::new(self.key.lease.cached(H), &self.key.queries[H], stream, &mut arena)?;
            let msm = self.msm(stream, H);
            let is_reversed = matches!(self.key.basis, Basis::Plain);
            msm.quotient_sum(arena.scope(), &uploader, points.len(), quotient, is_reversed)
        })
    }

    fn msm<'a>(&'a self, stream: &'a PriorityStream, query: usize) -> Msm<'a> {
        let yields_to = (!self.is_critical).then_some(&self.cuda.streams.critical);
        Msm {
            stream: &stream.compute,
            call: self.call,
            config: MsmConfig::new(&self.cuda.profile, query),
            yields_to,
        }
    }
}
