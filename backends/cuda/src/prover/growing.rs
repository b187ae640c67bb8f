//! Starting on a witness that the host is still making.
//!
//! One thread uploads the wide values as the host writes them. Meanwhile the MSM over B adds each piece that has
//! arrived into its buckets. That MSM, in G2, usually outlasts the host's work. The rest of the proof then runs
//! as for any witness.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};

use blstrs::G2Projective;
use proofbay_backend_common::assemble;
use proofbay_plugin_api::{Call, G2, GrowingWitness, Proof, Result, Witness};

use super::{Prover, Sums, prove};
use crate::card::Cuda;
use crate::key::LoadedKey;
use crate::memory::arena::Arena;
use crate::memory::host_query::{B, L};
use crate::memory::priority_stream::PriorityStream;
use crate::phases::witness::DeviceWitness;
use crate::threads::{join, spawn};

/// The MSM waits for pieces of at least this fraction of the values. Each piece takes a pass over all buckets,
/// so smaller pieces would cost more time than they save.
const LEAST_PIECE: usize = 10;
/// The most values that are awaited and then uploaded together.
const UPLOAD_STEP: usize = 1 << 21;
/// The phase in which the card waits for the host's values.
const WAIT: &str = "await_witness";

pub(crate) fn prove_growing(
    cuda: &Cuda,
    key: &LoadedKey<'_>,
    witness: &GrowingWitness<'_>,
    call: &Call<'_>,
) -> Result<Proof> {
    let prover = Prover::new(cuda, key, call);
    match prover.with_stream(|stream| prover.start_early(stream, witness))? {
        Some(Sums { a, b, c }) => Ok(assemble(&key.host.points, a, b, c)),
        None => Ok(prove(cuda, key, &[call.phase(WAIT, || witness.whole())?], call)?[0]),
    }
}

impl Prover<'_, '_> {
    /// Computes all sums of `witness`. Returns `None` at once if B is not on the card, if another query
    /// streams, or if the witness cannot stay beside its quotient.
    fn start_early(
        &self,
        stream: &PriorityStream,
        witness: &GrowingWitness<'_>,
    ) -> Result<Option<Sums>> {
        let shape =
            [Witness { ones: Default::default(), wide: witness.wide, values: Default::default() }];
        let (_, stays) = self.fitting_group(stream, &shape);
        if !stays || self.key.lease.cached::<G2>(B).is_none() || self.streams_a_query() {
            return Ok(None);
        }
        let (sums, _) = self.with_group(stream, &shape, |arena, group| {
            let target = &group[0];
            let (b, whole) = std::thread::scope(|scope| {
                let (progress, uploaded) = mpsc::channel();
                let uploader = spawn(scope, move || upload(stream, witness, target, progress))?;
                let b = self.wide_b_sum(stream, arena.scope(), target, uploaded)?;
                Result::Ok((b, self.call.phase(WAIT, || join(uploader))?))
            })?;
            let rest = Prover { has_wide_b_sum: true, ..*self };
            let mut outcome = rest.run_parts(stream, arena, &[target.uploaded_as(whole)], true)?;
            outcome.sums[0].b += b;
            Ok(outcome)
        })?;
        Ok(Some(sums[0]))
    }

    /// The sum over B of the wide values of `witness`. `uploaded` tells how many of them are on the card. If it
    /// closes early, the upload has failed, and the sum lacks the rest.
    fn wide_b_sum(
        &self,
        stream: &PriorityStream,
        arena: Arena,
        witness: &DeviceWitness<'_>,
        uploaded: Receiver<usize>,
    ) -> Result<G2Projective> {
        let (track, all) = (stream.only_track(), witness.values_on_card());
        let (mut summed, mut on_card) = (0, 0);
        let mut next_piece = || -> Option<Range<usize>> {
            while on_card < all.min(summed + all.div_ceil(LEAST_PIECE)) {
                on_card = uploaded.recv().ok()?;
            }
            on_card = uploaded.try_iter().last().unwrap_or(on_card);
            (summed < all).then(|| std::mem::replace(&mut summed, on_card)..on_card)
        };
        let points = self.key.lease.cached::<G2>(B).expect("it is not evicted during a call");
        let (msm, density) = (self.msm(track, B), &self.key.tables.densities[B - L]);
        let sum = msm.sum_in_pieces(arena, density, points.ptr, witness)?;
        while let Some(piece) = self.call.phase(WAIT, || Ok(next_piece()))? {
            self.call.phase("msm_b", || sum.add(piece))?;
        }
        self.call.phase("msm_b", || sum.total())
    }
}

/// Uploads `witness` into `target` as it grows, and sends the number of values that are on the card to
/// `progress`. Returns the whole witness.
fn upload<'w>(
    stream: &PriorityStream,
    witness: &GrowingWitness<'w>,
    target: &DeviceWitness<'_>,
    progress: Sender<usize>,
) -> Result<Witness<'w>> {
    let (track, all) = (stream.copy_track(), target.values_on_card());
    let step = all.div_ceil(LEAST_PIECE).clamp(1, UPLOAD_STEP);
    stream.gpu.bind()?;
    target.upload_wide_set(track)?;
    for start in (0..all).step_by(step) {
        let written = witness.values(start + step)?;
        target.upload_values(track, start, &written[start..])?;
        // The MSM stops listening if it has failed, and its error is then the call's.
        let _ = progress.send(written.len());
    }
    let whole = witness.whole()?;
    target.upload_ones(track, &whole.ones).map(|()| whole)
}
