//! A batch of proofs, phase by phase, and the working memory that it takes.
//!
//! The sums over L, A and B come first. They are little arithmetic for many points, so a group of
//! witnesses shares one pass over those. Then each witness has its quotient and its sum over H.

use blstrs::{G1Projective, G2Projective};
use bytemuck::Pod;
use group::Group;
use proofbay_backend_common::{assemble, witness_sum};
use proofbay_plugin_api::{Call, Circuit, G1, G2, Priority, Proof, Result, Scalar, Witness};

use crate::arena::Arena;
use crate::driver::Span;
use crate::feed::Feed;
use crate::kernels::{Kernels, MAX_GROUP};
use crate::key::{A, B, H, L, LoadedKey};
use crate::lane::Lane;
use crate::msm::{Msm, Shape, Uploaded};
use crate::options::Place;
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
    is_express: bool,
}

pub(crate) fn prove(
    cuda: &Cuda,
    key: &LoadedKey<'_>,
    witnesses: &[Witness<'_>],
    call: &Call<'_>,
) -> Result<Vec<Proof>> {
    let (circuit, points) = (&key.host.circuit, &key.host.points);
    let prover = Prover {
        cuda,
        key,
        call,
        is_express: key.tenant.is_small && call.priority() >= Priority::CRITICAL,
    };
    let b_on_host = || {
        let sum = |witness| witness_sum(&points.b, |i| circuit.in_b.position(i), witness, call);
        cuda.b_pool.install(|| witnesses.iter().map(sum).collect::<Result<Vec<_>>>())
    };
    std::thread::scope(|scope| {
        let beside = (cuda.options.b_g2 == Place::Cpu).then(|| scope.spawn(b_on_host));
        let mut sums = Vec::new();
        while sums.len() < witnesses.len() {
            sums.extend(prover.next_group(&witnesses[sums.len()..])?);
        }
        let b = match beside {
            Some(beside) => call.phase("msm_b", || {
                beside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })?,
            None if cuda.options.b_g2 == Place::CpuSerial => call.phase("msm_b", b_on_host)?,
            None => sums.iter().map(|sums| sums.b).collect(),
        };
        Ok(sums.iter().zip(b).map(|(sums, b)| assemble(points, sums.a, b, sums.c)).collect())
    })
}

impl Prover<'_, '_> {
    /// The sums of the first few of `witnesses`. The lane is taken anew for each quotient, so that a
    /// more urgent call can come between them.
    fn next_group(&self, witnesses: &[Witness<'_>]) -> Result<Vec<Sums>> {
        let mut sums = self.turn(|lane| {
            let (mut arena, mut bytes) = (lane.arena(), 0);
            let spare = lane.room() - self.key.tenant.needs.least_for_sums;
            let fitting = witnesses.iter().take(MAX_GROUP).take_while(|witness| {
                bytes += witness_bytes(witness.ones.len(), witness.values.len());
                bytes <= spare / 4
            });
            let group = &witnesses[..fitting.count().max(1)];
            let (mut sums, quotient) =
                self.with_uploaded(lane, &mut arena, group, |lane, arena, group| {
                    let sums = self.witness_sums(lane, arena, group)?;
                    Ok((
                        sums,
                        (group.len() == 1)
                            .then(|| self.quotient(lane, arena, &group[0]))
                            .transpose()?,
                    ))
                })?;
            if let Some(quotient) = quotient {
                sums[0].c += self.quotient_sum(lane, arena, quotient)?;
            }
            Ok(sums)
        })?;
        if sums.len() > 1 {
            for (sums, witness) in sums.iter_mut().zip(witnesses) {
                sums.c += self.turn(|lane| {
                    let mut arena = lane.arena();
                    let quotient = |lane: &Lane, arena: &mut Arena, group: &[Uploaded<'_>]| {
                        self.quotient(lane, arena, &group[0])
                    };
                    let quotient = self.with_uploaded(lane, &mut arena, &[*witness], quotient)?;
                    self.quotient_sum(lane, arena, quotient)
                })?;
            }
        }
        Ok(sums)
    }

    fn turn<T>(&self, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        if self.is_express {
            return self.cuda.lanes.express.run(Some(self.call), |express| {
                // It has lost its memory if another small key failed to get more.
                express.resize(express.room().max(self.key.tenant.needs.workspace))?;
                work(express)
            });
        }
        self.cuda.lanes.main.run(Some(self.call), |main| {
            let _pinned = self.key.settle(main)?;
            work(main).inspect(|_| self.key.tenant.touch())
        })
    }

    /// Runs `work` while `witnesses` are on the card. What it takes from the arena outlives them.
    fn with_uploaded<T>(
        &self,
        lane: &mut Lane,
        arena: &mut Arena,
        witnesses: &[Witness<'_>],
        work: impl FnOnce(&Lane, &mut Arena, &[Uploaded<'_>]) -> Result<T>,
    ) -> Result<T> {
        let bytes = witnesses
            .iter()
            .map(|witness| witness_bytes(witness.ones.len(), witness.values.len()))
            .sum();
        arena.with_far_end(bytes, |arena, far_end| {
            let all = || {
                witnesses
                    .iter()
                    .map(|witness| upload(self.cuda, lane, far_end, witness))
                    .collect::<Result<Vec<_>>>()
            };
            let uploaded = self.call.phase("upload", all)?;
            work(lane, arena, &uploaded)
        })
    }

    fn witness_sums(
        &self,
        lane: &Lane,
        arena: &Arena,
        group: &[Uploaded<'_>],
    ) -> Result<Vec<Sums>> {
        let points = &self.key.host.points;
        let l = self.query_sums(lane, arena.scope(), (L, &points.l), ["ones_l", "msm_l"], group)?;
        let a = self.query_sums(lane, arena.scope(), (A, &points.a), ["ones_a", "msm_a"], group)?;
        let b = self.query_sums(lane, arena.scope(), (B, &points.b), ["ones_b", "msm_b"], group)?;
        Ok(l.into_iter().zip(a).zip(b).map(|((c, a), b)| Sums { a, b, c }).collect())
    }

    /// Σ zᵢ·Pᵢ over one query for each witness, in two phases: the packed ones, and the wide values.
    fn query_sums<P: Kernels>(
        &self,
        lane: &Lane,
        mut arena: Arena,
        (query, points): (usize, &[P]),
        [ones, wide]: [&str; 2],
        group: &[Uploaded<'_>],
    ) -> Result<Vec<P::Group>> {
        let mut sums = vec![P::Group::identity(); group.len()];
        if self.key.tenant.needs.queries[query] == 0 {
            return Ok(sums);
        }
        let (msm, members) = (self.msm(lane, query), &self.key.tables.members[query - L]);
        let feed = Feed::new(self.key.tenant.cached(query), points, &lane.copies, &mut arena)?;
        feed.for_each(&members.slabs(feed.slab()), Some(self.call), |words, points| {
            let packed = || msm.sums_of_ones(arena.scope(), members, points, group, words);
            let packed = self.call.phase(ones, packed)?;
            for ((sum, witness), packed) in sums.iter_mut().zip(group).zip(packed) {
                *sum += packed;
                *sum += self.call.phase(wide, || {
                    msm.sum_of_wide(arena.scope(), members, points, witness, words)
                })?;
            }
            Ok(())
        })?;
        Ok(sums)
    }

    /// The quotient's coefficients. Without room for a third column, C waits for B's.
    fn quotient(
        &self,
        lane: &Lane,
        arena: &mut Arena,
        witness: &Uploaded<'_>,
    ) -> Result<Span<Scalar>> {
        let (LoadedKey { host, tables, transforms, .. }, stream) = (self.key, &lane.stream);
        let a = arena.take(host.circuit.domain_size())?;
        let mut arena = arena.scope();
        let b = arena.take(a.len)?;
        let c = (arena.room() >= column_bytes(a.len)).then(|| arena.take(a.len)).transpose()?;
        let phase = |name, work: &dyn Fn() -> Result<()>| {
            self.call.phase(name, || work().and_then(|()| stream.wait()))
        };
        let evaluate = |products| {
            phase("matrices", &|| {
                tables.matrices.evaluate(stream, &host.circuit, witness.device, products)
            })
        };

        evaluate([Some(a), Some(b), c])?;
        match c {
            Some(c) => phase("ntt", &|| {
                transforms.multiply(stream, [a, b]).and(transforms.finish(stream, [a, c]))
            })?,
            None => {
                phase("ntt", &|| transforms.multiply(stream, [a, b]))?;
                evaluate([None, None, Some(b)])?;
                phase("ntt", &|| transforms.finish(stream, [a, b]))?;
            }
        }
        Ok(a)
    }

    fn quotient_sum(
        &self,
        lane: &Lane,
        arena: Arena,
        quotient: Span<Scalar>,
    ) -> Result<G1Projective> {
        self.call.phase("msm_h", || {
            let (points, mut arena) = (&self.key.host.points.h, arena.scope());
            let feed = Feed::new(self.key.tenant.cached(H), points, &lane.copies, &mut arena)?;
            self.msm(lane, H).quotient_sum(arena.scope(), &feed, points.len(), quotient)
        })
    }

    fn msm<'a>(&'a self, lane: &'a Lane, query: usize) -> Msm<'a> {
        let yields_to = (!self.is_express).then_some(&self.cuda.lanes.express);
        Msm {
            stream: &lane.stream,
            call: self.call,
            shape: Shape::new(self.cuda, query),
            yields_to,
        }
    }
}

fn upload<'a>(
    cuda: &Cuda,
    lane: &mut Lane,
    arena: &mut Arena,
    host: &Witness<'a>,
) -> Result<Uploaded<'a>> {
    fn copy<T: Pod>(
        cuda: &Cuda,
        lane: &mut Lane,
        arena: &mut Arena,
        data: &[T],
    ) -> Result<Span<T>> {
        let span = arena.take(data.len())?;
        lane.upload(&cuda.pool, span, data).map(|()| span)
    }
    let wide = kernels::VariableSet {
        words: copy(cuda, lane, arena, &host.wide.words)?.ptr,
        ranks: copy(cuda, lane, arena, &host.wide.ranks)?.ptr,
    };
    let device = kernels::Witness {
        ones: copy(cuda, lane, arena, &host.ones)?.ptr,
        wide,
        values: copy(cuda, lane, arena, &host.values)?.ptr,
    };
    Ok(Uploaded { host: *host, device })
}

fn column_bytes(len: usize) -> usize {
    Arena::measure(|arena| arena.take::<Scalar>(len))
}

fn witness_bytes(words: usize, values: usize) -> usize {
    column_bytes(values) + 3 * Arena::measure(|arena| arena.take::<u64>(words))
}

/// For any witness of `circuit`: the least working memory of its sums alone, the least for the whole
/// proof, and that with which it runs at full speed.
pub(crate) fn workspace_bytes(cuda: &Cuda, circuit: &Circuit<'_>) -> [usize; 3] {
    let (n, variables) = (circuit.domain_size(), circuit.variables as usize);
    let (witness, column) = (witness_bytes(variables.div_ceil(64), variables), column_bytes(n));
    let h = Shape::new(cuda, H).workspace_bytes::<G1>(n, n);
    let queries = [
        Shape::new(cuda, L).workspace_bytes::<G1>(variables, variables),
        Shape::new(cuda, A).workspace_bytes::<G1>(variables, circuit.in_a.count()),
        Shape::new(cuda, B).workspace_bytes::<G2>(variables, circuit.in_b.count()),
    ];
    let [least, full] = [0, 1].map(|level| {
        let beside_witness =
            queries.iter().map(|bytes| bytes[level]).fold((2 + level) * column, usize::max);
        (witness + beside_witness).max(column + h[level])
    });
    [queries.iter().map(|bytes| bytes[0]).max().unwrap_or(0), least, full.max(least)]
}
