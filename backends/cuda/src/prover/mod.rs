//! Proves a batch phase by phase.
//!
//! The MSMs over L, A and B do little arithmetic on many points, so a group of witnesses shares one pass over
//! the points. Then come each witness's quotient and its MSM over H. These parts run in that order, or
//! [concurrently](overlap) if there is memory to spare.

mod overlap;
mod parts;
mod quotient;

use blstrs::{G1Projective, G2Projective};
use group::Group;
use proofbay_backend_common::{assemble, witness_sum};
use proofbay_plugin_api::{Call, Level, Priority, Proof, Result, Witness};

use crate::card::Cuda;
use crate::driver::kernels::MAX_GROUP;
use crate::key::LoadedKey;
use crate::memory::arena::Arena;
use crate::memory::host_query::{A, B, L};
use crate::memory::priority_stream::PriorityStream;
use crate::memory::queue::StreamQueue;
use crate::memory::requirements::most_parked;
use crate::memory::track::Track;
use crate::options::G2Placement;
use crate::phases::witness::{DeviceWitness, scalar_bytes, shared_variables};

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
    /// Computes the sums for the next group: as many of the first `witnesses` as fit in the workspace
    /// together. The group stays on the card for its quotients, if there is room and no other call is waiting
    /// for the stream. Otherwise each remaining witness is uploaded again for its quotient.
    fn next_group(&self, witnesses: &[Witness<'_>]) -> Result<Vec<Sums>> {
        let (mut sums, finished) = self.with_stream(|stream| {
            let (group, stays) = self.fitting_group(stream, witnesses);
            match self.tracks_for(stream, group) {
                1 => self.in_order(stream, group, stays),
                tracks => self.overlapped(stream, group, tracks),
            }
        })?;
        for (sums, witness) in sums.iter_mut().zip(witnesses).skip(finished) {
            sums.c += self.with_stream(|stream| {
                let (track, mut arena) = (stream.only_track(), stream.arena());
                let variables = self.variables_beside_columns(stream, witness);
                let quotient = self.with_uploaded(
                    track,
                    &mut arena,
                    &[*witness],
                    variables,
                    |arena, group| self.quotient(track, arena, &group[0]),
                )?;
                self.quotient_sum(track, arena.scope(), quotient)
            })?;
        }
        Ok(sums)
    }

    /// Runs the parts one after another. Returns the sums of `group`, and how many of its first witnesses
    /// already include the sum over H. `stays` says whether the group leaves room for a quotient.
    fn in_order(
        &self,
        stream: &PriorityStream,
        group: &[Witness<'_>],
        stays: bool,
    ) -> Result<(Vec<Sums>, usize)> {
        let (track, mut arena) = (stream.only_track(), stream.arena());
        let all = self.key.host.circuit.variables;
        let mut sums = vec![Sums::zero(); group.len()];
        let mut finished = 0;
        // The last quotient's MSM runs after the witnesses are freed, so that it can use their memory.
        let last = self.with_uploaded(track, &mut arena, group, all, |arena, group| {
            for query in [L, A, B] {
                Sums::add_each(&mut sums, &self.query_sums(track, arena.scope(), query, group)?);
            }
            while stays && (group.len() == 1 || !self.queue().is_wanted()) {
                if finished + 1 == group.len() {
                    return self.quotient(track, arena, &group[finished]).map(Some);
                }
                let mut arena = arena.scope();
                let quotient = self.quotient(track, &mut arena, &group[finished])?;
                sums[finished].c += self.quotient_sum(track, arena.scope(), quotient)?;
                finished += 1;
            }
            Ok(None)
        })?;
        if let Some(quotient) = last {
            sums[finished].c += self.quotient_sum(track, arena.scope(), quotient)?;
            finished += 1;
        }
        Ok((sums, finished))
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

    /// Uploads the first `variables` variables of each witness, and runs `work`. The witnesses are freed
    /// afterwards, but the buffers that `work` allocates from the arena stay valid.
    fn with_uploaded<T>(
        &self,
        track: Track<'_>,
        arena: &mut Arena,
        witnesses: &[Witness<'_>],
        variables: u32,
        work: impl FnOnce(&mut Arena, &[DeviceWitness<'_>]) -> Result<T>,
    ) -> Result<T> {
        let bytes = witnesses.iter().map(|witness| DeviceWitness::bytes(witness, variables)).sum();
        arena.with_scratch(bytes, |arena, scratch| {
            let alloc = |witness| DeviceWitness::alloc(scratch, witness, variables);
            let group = witnesses.iter().map(alloc).collect::<Result<Vec<_>>>()?;
            self.call
                .phase("upload", || group.iter().try_for_each(|witness| witness.upload(track)))?;
            work(arena, &group)
        })
    }
}
