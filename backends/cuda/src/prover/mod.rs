//! Proves a batch phase by phase.
//!
//! The MSMs over L, A and B do little arithmetic on many points, so a group of witnesses shares one pass over
//! the points. Then come each witness's quotient and its MSM over H. These parts run in that order, or
//! [concurrently](overlap) if there is memory to spare.

mod growing;
mod overlap;
mod parts;
mod quotient;

use blstrs::{G1Projective, G2Projective};
use group::Group;
use proofbay_backend_common::{assemble, witness_sum};
use proofbay_plugin_api::{Call, Level, Priority, Proof, Result, Scalar, Witness};

pub(crate) use self::growing::prove_growing;
use crate::card::Cuda;
use crate::driver::Span;
use crate::driver::kernels::MAX_GROUP;
use crate::key::LoadedKey;
use crate::memory::arena::Arena;
use crate::memory::host_query::{A, B, H, L};
use crate::memory::priority_stream::PriorityStream;
use crate::memory::queue::StreamQueue;
use crate::memory::requirements::most_parked;
use crate::memory::track::Track;
use crate::options::G2Placement;
use crate::phases::witness::{DeviceWitness, scalar_bytes, shared_variables};
use crate::threads::{join, spawn};

/// A proof's sums over the A query, the B query, and the L and H queries.
#[derive(Clone, Copy)]
struct Sums {
    a: G1Projective,
    b: G2Projective,
    c: G1Projective,
}

impl Sums {
    fn zero() -> Self {
        Self { a: Group::identity(), b: Group::identity(), c: Group::identity() }
    }

    /// Adds `parts[i]` to `sums[i]`, for each witness `i`.
    fn add_each(sums: &mut [Self], parts: &[Self]) {
        for (sums, part) in sums.iter_mut().zip(parts) {
            *sums = Self { a: sums.a + part.a, b: sums.b + part.b, c: sums.c + part.c };
        }
    }
}

/// What running the parts of a group's proofs has given.
struct Outcome {
    sums: Vec<Sums>,
    /// How many of the first witnesses include the sum over H.
    finished: usize,
    /// The next witness's quotient, if that witness is the last. Its MSM runs after the witnesses are freed,
    /// so that it can use their memory.
    quotient: Option<Span<Scalar>>,
}

struct Prover<'a, 'key> {
    cuda: &'a Cuda,
    key: &'a LoadedKey<'key>,
    call: &'a Call<'a>,
    is_critical: bool,
    /// Whether an [early start](growing) has summed the wide values over B, so that the parts leave them out.
    has_wide_b_sum: bool,
}

pub(crate) fn prove(
    cuda: &Cuda,
    key: &LoadedKey<'_>,
    witnesses: &[Witness<'_>],
    call: &Call<'_>,
) -> Result<Vec<Proof>> {
    let circuit = &key.host.circuit;
    let points = &key.host.points;
    let prover = Prover::new(cuda, key, call);
    let b_on_host = || {
        let sum = |witness| witness_sum(&points.b, |i| circuit.in_b.position(i), witness, call);
        cuda.b_pool.install(|| witnesses.iter().map(sum).collect::<Result<Vec<_>>>())
    };
    std::thread::scope(|scope| {
        let b_thread = (cuda.profile.options.b_g2 == G2Placement::Cpu)
            .then(|| spawn(scope, b_on_host))
            .transpose()?;
        let mut sums = Vec::new();
        while sums.len() < witnesses.len() {
            sums.extend(prover.next_group(&witnesses[sums.len()..])?);
        }
        let b = match b_thread {
            Some(b_thread) => call.phase("msm_b", || join(b_thread))?,
            None if cuda.profile.options.b_g2 == G2Placement::CpuSerial => {
                call.phase("msm_b", b_on_host)?
            }
            None => sums.iter().map(|sums| sums.b).collect(),
        };
        Ok(sums.iter().zip(b).map(|(sums, b)| assemble(points, sums.a, b, sums.c)).collect())
    })
}

impl<'a, 'key> Prover<'a, 'key> {
    fn new(cuda: &'a Cuda, key: &'a LoadedKey<'key>, call: &'a Call<'a>) -> Self {
        let is_critical = key.lease.requirements.is_small && call.priority() >= Priority::CRITICAL;
        Self { cuda, key, call, is_critical, has_wide_b_sum: false }
    }

    /// Computes the sums for the next group: as many of the first `witnesses` as fit in the workspace
    /// together. The group stays on the card for its quotients, if there is room and no other call is waiting
    /// for the stream. Otherwise each remaining witness is uploaded again for its quotient.
    fn next_group(&self, witnesses: &[Witness<'_>]) -> Result<Vec<Sums>> {
        let (mut sums, finished) = self.with_stream(|stream| {
            let (group, stays) = self.fitting_group(stream, witnesses);
            self.with_group(stream, group, |arena, group| {
                self.run_parts(stream, arena, group, stays)
            })
        })?;
        for (sums, witness) in sums.iter_mut().zip(witnesses).skip(finished) {
            sums.c += self.with_stream(|stream| {
                let (track, mut arena) = (stream.only_track(), stream.arena());
                let variables = self.variables_beside_columns(stream, witness);
                let quotient =
                    with_allocated(&mut arena, &[*witness], variables, |arena, group| {
                        group[0].upload(track, self.call)?;
                        self.quotient(track, arena, &group[0])
                    })?;
                self.quotient_sum(track, arena.scope(), quotient)
            })?;
        }
        Ok(sums)
    }

    /// Allocates `witnesses` on the card, and runs `work` on them. Returns their sums, and how many of the first
    /// witnesses include the sum over H.
    fn with_group(
        &self,
        stream: &PriorityStream,
        witnesses: &[Witness<'_>],
        work: impl FnOnce(&mut Arena, &[DeviceWitness<'_>]) -> Result<Outcome>,
    ) -> Result<(Vec<Sums>, usize)> {
        let (mut arena, all) = (stream.arena(), self.key.host.circuit.variables);
        let Outcome { mut sums, mut finished, quotient } =
            with_allocated(&mut arena, witnesses, all, work)?;
        if let Some(quotient) = quotient {
            sums[finished].c += self.quotient_sum(stream.only_track(), arena.scope(), quotient)?;
            finished += 1;
        }
        Ok((sums, finished))
    }

    /// Runs the parts of `group`'s proofs. `stays` says whether the group leaves room for a quotient.
    fn run_parts(
        &self,
        stream: &PriorityStream,
        arena: &mut Arena,
        group: &[DeviceWitness<'_>],
        stays: bool,
    ) -> Result<Outcome> {
        match self.tracks_for(arena, group.len()) {
            1 => self.in_order(stream.only_track(), arena, group, stays),
            tracks => self.overlapped(stream, arena, group, tracks),
        }
    }

    /// Runs the parts one after another.
    fn in_order(
        &self,
        track: Track<'_>,
        arena: &mut Arena,
        group: &[DeviceWitness<'_>],
        stays: bool,
    ) -> Result<Outcome> {
        group.iter().try_for_each(|witness| witness.upload(track, self.call))?;
        let mut sums = vec![Sums::zero(); group.len()];
        for query in [L, A, B] {
            Sums::add_each(&mut sums, &self.query_sums(track, arena.scope(), query, group)?);
        }
        let mut finished = 0;
        while stays && (group.len() == 1 || !self.queue().is_wanted()) {
            if finished + 1 == group.len() {
                let quotient = Some(self.quotient(track, arena, &group[finished])?);
                return Ok(Outcome { sums, finished, quotient });
            }
            let mut arena = arena.scope();
            let quotient = self.quotient(track, &mut arena, &group[finished])?;
            sums[finished].c += self.quotient_sum(track, arena.scope(), quotient)?;
            finished += 1;
        }
        Ok(Outcome { sums, finished, quotient: None })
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

    /// How many variables of `witness` stay on the card together with the NTT's two columns. That is all of
    /// them if they fit, and otherwise only those that the instances share. A small witness stays whole even
    /// if part of a column must then be parked in host memory.
    fn variables_beside_columns(&self, stream: &PriorityStream, witness: &Witness<'_>) -> u32 {
        let circuit = &self.key.host.circuit;
        let n = circuit.domain_size();
        let bytes = DeviceWitness::bytes(witness, circuit.variables);
        let parked = if bytes <= scalar_bytes(n) / 16 { most_parked(n) } else { 0 };
        if bytes + scalar_bytes(2 * n - parked) <= stream.capacity() {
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
                self.cuda.device_keys.fit_critical_workspace(critical, &self.key.lease)?;
                work(critical)
            });
        }
        self.cuda.streams.main.run(Some(self.call), |main| {
            self.key.prepare(main, self.call)?;
            work(main).inspect(|_| self.key.lease.touch())
        })
    }

    fn streams_a_query(&self) -> bool {
        (H..=B).any(|query| self.key.lease.is_streamed(query))
    }
}

/// Allocates room for the first `variables` variables of each witness, and runs `work`. The witnesses are freed
/// afterwards, but the buffers that `work` allocates from the arena stay valid.
fn with_allocated<T>(
    arena: &mut Arena,
    witnesses: &[Witness<'_>],
    variables: u32,
    work: impl FnOnce(&mut Arena, &[DeviceWitness<'_>]) -> Result<T>,
) -> Result<T> {
    let bytes = witnesses.iter().map(|witness| DeviceWitness::bytes(witness, variables)).sum();
    arena.with_scratch(bytes, |arena, scratch| {
        let alloc = |witness| DeviceWitness::alloc(scratch, witness, variables);
        work(arena, &witnesses.iter().map(alloc).collect::<Result<Vec<_>>>()?)
    })
}
