//! Running the parts of a group's proofs on several tracks at once.
//!
//! An MSM leaves the card idle whenever the host decides its next step, and nearly idle while it inverts or
//! reduces. A small MSM never fills the card. Another track's kernels run in those gaps.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use proofbay_plugin_api::Result;

use super::{Outcome, Prover, Sums};
use crate::lock::lock;
use crate::memory::arena::Arena;
use crate::memory::host_query::{A, B, H, L};
use crate::memory::priority_stream::PriorityStream;
use crate::memory::requirements::SMALL_GROUP;
use crate::memory::track::Track;
use crate::phases::witness::DeviceWitness;
use crate::threads::{join, spawn};

/// The unit of work of a track: one query's MSMs for some witnesses of the group. A part for H includes
/// computing their quotients.
struct Part {
    query: usize,
    witnesses: Range<usize>,
}

impl Prover<'_, '_> {
    /// How many tracks a group of `witnesses` gets in `arena`. It gets only one if a query streams, because
    /// that query needs the only copy stream.
    pub(super) fn tracks_for(&self, arena: &Arena, witnesses: usize) -> usize {
        if self.streams_a_query() {
            return 1;
        }
        self.key
            .lease
            .requirements
            .tracks_within(arena.remaining())
            .min(self.parts(witnesses).len())
    }

    /// Runs the parts on `tracks` tracks. Each witness is uploaded by the first track that needs it.
    pub(super) fn overlapped(
        &self,
        stream: &PriorityStream,
        arena: &Arena,
        group: &[DeviceWitness<'_>],
        tracks: usize,
    ) -> Result<Outcome> {
        let has_failed = AtomicBool::new(false);
        let goes_on = |part: &Part| {
            let can_wait = part.query == H && part.witnesses.start > 0;
            !(has_failed.load(Ordering::Relaxed) || can_wait && self.queue().is_wanted())
        };
        let parts = Mutex::new(self.parts(group.len()).into_iter().take_while(goes_on).fuse());
        let done = Mutex::new((vec![Sums::zero(); group.len()], 0));

        let run_parts = |track: Track<'_>, arena: Arena| {
            stream.gpu.bind()?;
            for part in std::iter::from_fn(|| lock(&parts).next()) {
                let own = self.run_part(track, arena.scope(), &part, group)?;
                let (sums, finished) = &mut *lock(&done);
                Sums::add_each(&mut sums[part.witnesses], &own);
                *finished += if part.query == H { own.len() } else { 0 };
            }
            Ok(())
        };
        let run_track = |(track, arena): (Track<'_>, Arena)| {
            let outcome =
                run_parts(track, arena).inspect_err(|_| has_failed.store(true, Ordering::Relaxed));
            // Even after an error, no kernel may still use the workspace when the next call starts.
            outcome.and(track.compute.wait())
        };
        std::thread::scope(|scope| {
            let mut tracks = stream.tracks(tracks).zip(arena.split(tracks));
            let own = tracks.next().expect("there are two or more");
            let threads =
                Vec::from_iter(tracks.map(|track| spawn(scope, move || run_track(track))));
            threads
                .into_iter()
                .fold(run_track(own), |outcome, thread| outcome.and(thread.and_then(join)))
        })?;
        let (sums, finished) = std::mem::take(&mut *lock(&done));
        Ok(Outcome { sums, finished, quotient: None })
    }

    /// The parts in the order in which they start. The first part for H comes first, because it needs the
    /// fewest witnesses uploaded. The other parts for H come last, so that they can be postponed if another
    /// call is waiting.
    fn parts(&self, witnesses: usize) -> Vec<Part> {
        let requirements = &self.key.lease.requirements;
        let parts = |query, together| {
            let part =
                move |first| Part { query, witnesses: first..witnesses.min(first + together) };
            (0..witnesses).step_by(together).map(part)
        };
        let together = if requirements.is_small { SMALL_GROUP } else { witnesses };
        let sums = [B, L, A].into_iter().flat_map(|query| parts(query, together));
        let mut quotients = parts(H, requirements.quotients_together());
        quotients.next().into_iter().chain(sums).chain(quotients).collect()
    }

    fn run_part(
        &self,
        track: Track<'_>,
        mut arena: Arena,
        part: &Part,
        group: &[DeviceWitness<'_>],
    ) -> Result<Vec<Sums>> {
        let witnesses = &group[part.witnesses.clone()];
        witnesses.iter().try_for_each(|witness| witness.upload(track, self.call))?;
        if part.query != H {
            return self.query_sums(track, arena, part.query, witnesses);
        }
        let quotients = witnesses.iter().map(|witness| self.quotient(track, &mut arena, witness));
        let quotients = quotients.collect::<Result<Vec<_>>>()?;
        let sums = self.quotient_sums(track, arena.scope(), &quotients)?;
        Ok(sums.into_iter().map(|c| Sums { c, ..Sums::zero() }).collect())
    }
}
