//! Proves a batch phase by phase, and computes the workspace that this takes.
//!
//! The MSMs over L, A and B come first. They do little arithmetic on many points, so a group of
//! witnesses shares one pass over the points. Then each witness has its quotient and its MSM over H.

use blstrs::{G1Projective, G2Projective};
use bytemuck::Pod;
use group::Group;
use proofbay_backend_common::{assemble, witness_sum};
use proofbay_plugin_api::{Call, Circuit, G1, G2, Priority, Proof, Result, Scalar, Witness};

use crate::arena::Arena;
use crate::driver::Span;
use crate::kernels::{Kernels, MAX_GROUP, Output};
use crate::key::{A, B, H, L, LoadedKey};
use crate::msm::{DeviceWitness, Msm, MsmConfig};
use crate::options::G2Placement;
use crate::priority_stream::PriorityStream;
use crate::uploader::Uploader;
use crate::{Cuda, kernels};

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
        is_critical: key.lease.is_small && call.priority() >= Priority::CRITICAL,
    };
    let b_on_host = || {
        let sum = |witness| witness_sum(&points.b, |i| circuit.in_b.position(i), witness, call);
        cuda.b_pool.install(|| witnesses.iter().map(sum).collect::<Result<Vec<_>>>())
    };
    std::thread::scope(|scope| {
        let b_thread = (cuda.options.b_g2 == G2Placement::Cpu).then(|| scope.spawn(b_on_host));
        let mut sums = Vec::new();
        while sums.len() < witnesses.len() {
            sums.extend(prover.next_group(&witnesses[sums.len()..])?);
        }
        let b = match b_thread {
            Some(b_thread) => call.phase("msm_b", || {
                b_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })?,
            None if cuda.options.b_g2 == G2Placement::CpuSerial => {
                call.phase("msm_b", b_on_host)?
            }
            None => sums.iter().map(|sums| sums.b).collect(),
        };
        Ok(sums.iter().zip(b).map(|(sums, b)| assemble(points, sums.a, b, sums.c)).collect())
    })
}

impl Prover<'_, '_> {
    /// The sums of as many of the first `witnesses` as fit the workspace together. The stream is
    /// released before each quotient of a group, so that a more urgent call can run in between.
    fn next_group(&self, witnesses: &[Witness<'_>]) -> Result<Vec<Sums>> {
        let mut sums = self.with_stream(|stream| {
            let mut arena = stream.arena();
            let mut bytes = 0;
            let spare = stream.capacity() - self.key.lease.requirements.min_for_sums;
            let fitting = witnesses.iter().take(MAX_GROUP).take_while(|witness| {
                bytes += witness_bytes(witness.ones.len(), witness.values.len());
                bytes <= spare / 4
            });
            let group = &witnesses[..fitting.count().max(1)];
            let (mut sums, quotient) =
                self.with_uploaded(stream, &mut arena, group, |stream, arena, group| {
                    let sums = self.witness_sums(stream, arena, group)?;
                    Ok((
                        sums,
                        (group.len() == 1)
                            .then(|| self.quotient(stream, arena, &group[0]))
                            .transpose()?,
                    ))
                })?;
            if let Some(quotient) = quotient {
                sums[0].c += self.quotient_sum(stream, arena, quotient)?;
            }
            Ok(sums)
        })?;
        if sums.len() > 1 {
            for (sums, witness) in sums.iter_mut().zip(witnesses) {
                sums.c += self.with_stream(|stream| {
                    let mut arena = stream.arena();
                    let quotient =
                        |stream: &PriorityStream,
                         arena: &mut Arena,
                         group: &[DeviceWitness<'_>]| {
                            self.quotient(stream, arena, &group[0])
                        };
                    let quotient = self.with_uploaded(stream, &mut arena, &[*witness], quotient)?;
                    self.quotient_sum(stream, arena, quotient)
                })?;
            }
        }
        Ok(sums)
    }

    /// Waits for the call's stream, and runs `work` on it.
    fn with_stream<T>(&self, work: impl FnOnce(&mut PriorityStream) -> Result<T>) -> Result<T> {
        if self.is_critical {
            return self.cuda.streams.critical.run(Some(self.call), |critical| {
                // The workspace is gone if growing it for another small key failed, so restore it.
                critical.resize(critical.capacity().max(self.key.lease.requirements.workspace))?;
                work(critical)
            });
        }
        self.cuda.streams.main.run(Some(self.call), |main| {
            let _pinned = self.key.prepare(main)?;
            work(main).inspect(|_| self.key.lease.touch())
        })
    }

    /// Runs `work` while `witnesses` are on the card. What it allocates from the arena outlives them.
    fn with_uploaded<T>(
        &self,
        stream: &mut PriorityStream,
        arena: &mut Arena,
        witnesses: &[Witness<'_>],
        work: impl FnOnce(&PriorityStream, &mut Arena, &[DeviceWitness<'_>]) -> Result<T>,
    ) -> Result<T> {
        let bytes = witnesses
            .iter()
            .map(|witness| witness_bytes(witness.ones.len(), witness.values.len()))
            .sum();
        arena.with_scratch(bytes, |arena, scratch| {
            let all = || {
                witnesses
                    .iter()
                    .map(|witness| upload(self.cuda, stream, scratch, witness))
                    .collect::<Result<Vec<_>>>()
            };
            let uploaded = self.call.phase("upload", all)?;
            work(stream, arena, &uploaded)
        })
    }

    fn witness_sums(
        &self,
        stream: &PriorityStream,
        arena: &Arena,
        group: &[DeviceWitness<'_>],
    ) -> Result<Vec<Sums>> {
        let points = &self.key.host.points;
        let l =
            self.query_sums(stream, arena.scope(), (L, &points.l), ["ones_l", "msm_l"], group)?;
        let a =
            self.query_sums(stream, arena.scope(), (A, &points.a), ["ones_a", "msm_a"], group)?;
        let b =
            self.query_sums(stream, arena.scope(), (B, &points.b), ["ones_b", "msm_b"], group)?;
        Ok(l.into_iter().zip(a).zip(b).map(|((c, a), b)| Sums { a, b, c }).collect())
    }

    /// Σ zᵢ·Pᵢ over one query for each witness, in two phases: the packed ones, and the wide values.
    fn query_sums<P: Kernels>(
        &self,
        stream: &PriorityStream,
        mut arena: Arena,
        (query, points): (usize, &[P]),
        [ones, wide]: [&str; 2],
        group: &[DeviceWitness<'_>],
    ) -> Result<Vec<P::Group>> {
        let mut sums = vec![P::Group::identity(); group.len()];
        if self.key.lease.requirements.queries[query] == 0 {
            return Ok(sums);
        }
        let msm = self.msm(stream, query);
        let density = &self.key.tables.densities[query - L];
        let uploader =
            Uploader::new(self.key.lease.cached(query), points, &stream.copy, &mut arena)?;
        let slabs = density.split(density.words(), uploader.slab());
        uploader.for_each(&slabs, Some(self.call), |words, points| {
            let packed = || msm.sums_of_ones(arena.scope(), density, points, group, words);
            let packed = self.call.phase(ones, packed)?;
            for ((sum, witness), packed) in sums.iter_mut().zip(group).zip(packed) {
                *sum += packed;
                *sum += self.call.phase(wide, || {
                    msm.sum_of_wide(arena.scope(), density, points, witness, words)
                })?;
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// The scalars of the H query. If a third column does not fit, Cz is evaluated later, into the
    /// column that Bz used.
    fn quotient(
        &self,
        stream: &PriorityStream,
        arena: &mut Arena,
        witness: &DeviceWitness<'_>,
    ) -> Result<Span<Scalar>> {
        let LoadedKey { host, tables, ntt, .. } = self.key;
        let stream = &stream.compute;
        let a = arena.alloc(host.circuit.domain_size())?;
        let mut arena = arena.scope();
        let b = arena.alloc(a.len)?;
        let phase = |name, work: &dyn Fn() -> Result<()>| {
            self.call.phase(name, || work().and_then(|()| stream.wait()))
        };
        let evaluate = |products, output| {
            phase("matrices", &|| {
                tables.matrices.evaluate(stream, &host.circuit, witness.device, products, output)
            })
        };

        if self.key.is_derived {
            // Evaluating the rows a second time is cheaper than keeping them in two more columns.
            evaluate([Some(a), Some(b), None], Output::NegateAll)?;
            phase("ntt", &|| ntt.differentiate(stream, a).and(ntt.differentiate(stream, b)))?;
            evaluate([Some(b), Some(a), None], Output::MultiplyInto)?;
            let rows = [a, b].map(|column| column.slice(0..host.circuit.rows as usize));
            return phase("ntt", &|| ntt.add_derivatives(stream, rows)).map(|()| a);
        }
        let c =
            (arena.remaining() >= column_bytes(a.len)).then(|| arena.alloc(a.len)).transpose()?;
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
                Uploader::new(self.key.lease.cached(H), points, &stream.copy, &mut arena)?;
            let msm = self.msm(stream, H);
            msm.quotient_sum(arena.scope(), &uploader, points.len(), quotient, !self.key.is_derived)
        })
    }

    fn msm<'a>(&'a self, stream: &'a PriorityStream, query: usize) -> Msm<'a> {
        let yields_to = (!self.is_critical).then_some(&self.cuda.streams.critical);
        Msm {
            stream: &stream.compute,
            call: self.call,
            config: MsmConfig::new(self.cuda, query),
            yields_to,
        }
    }
}

fn upload<'a>(
    cuda: &Cuda,
    stream: &mut PriorityStream,
    arena: &mut Arena,
    host: &Witness<'a>,
) -> Result<DeviceWitness<'a>> {
    fn copy<T: Pod>(
        cuda: &Cuda,
        stream: &mut PriorityStream,
        arena: &mut Arena,
        data: &[T],
    ) -> Result<Span<T>> {
        let span = arena.alloc(data.len())?;
        stream.upload(&cuda.pool, span, data).map(|()| span)
    }
    let wide = kernels::VariableSet {
        words: copy(cuda, stream, arena, &host.wide.words)?.ptr,
        ranks: copy(cuda, stream, arena, &host.wide.ranks)?.ptr,
    };
    let device = kernels::Witness {
        ones: copy(cuda, stream, arena, &host.ones)?.ptr,
        wide,
        values: copy(cuda, stream, arena, &host.values)?.ptr,
    };
    Ok(DeviceWitness { host: *host, device })
}

fn column_bytes(len: usize) -> usize {
    Arena::measure(|arena| arena.alloc::<Scalar>(len))
}

fn witness_bytes(words: usize, values: usize) -> usize {
    column_bytes(values) + 3 * Arena::measure(|arena| arena.alloc::<u64>(words))
}

/// Three workspace sizes that hold for any witness of `circuit`: the minimum for the MSMs over L, A
/// and B, the minimum for the whole proof, and that for full speed.
pub(crate) fn workspace_bytes(cuda: &Cuda, circuit: &Circuit<'_>) -> [usize; 3] {
    let n = circuit.domain_size();
    let variables = circuit.variables as usize;
    let witness = witness_bytes(variables.div_ceil(64), variables);
    let column = column_bytes(n);
    let h = MsmConfig::new(cuda, H).workspace_bytes::<G1>(n, n);
    let queries = [
        MsmConfig::new(cuda, L).workspace_bytes::<G1>(variables, variables),
        MsmConfig::new(cuda, A).workspace_bytes::<G1>(variables, circuit.in_a.count()),
        MsmConfig::new(cuda, B).workspace_bytes::<G2>(variables, circuit.in_b.count()),
    ];
    let [least, full] = [0, 1].map(|level| {
        let besides_witness =
            queries.iter().map(|bytes| bytes[level]).fold((2 + level) * column, usize::max);
        (witness + besides_witness).max(column + h[level])
    });
    [queries.iter().map(|bytes| bytes[0]).max().unwrap_or(0), least, full.max(least)]
}
