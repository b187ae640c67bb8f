//! Starting on a witness that the host is still making.
//!
//! The MSMs over L, A and B are sums over the variables, so they can begin with the first variables. One thread
//! uploads the values as the host writes them. Meanwhile the card sums the witness's head, in two pieces. The
//! host is finished before the card is, and the rest of the proof runs as usual.

use std::ops::Range;
use std::sync::mpsc;

use proofbay_plugin_api::{Call, GrowingWitness, Proof, Result, Witness};

use super::{Prover, Sums, Terms, prove};
use crate::card::Cuda;
use crate::key::LoadedKey;
use crate::memory::arena::Arena;
use crate::memory::host_query::{A, B, L};
use crate::memory::priority_stream::PriorityStream;
use crate::options::G2Placement;
use crate::phases::witness::DeviceWitness;
use crate::threads::{join, spawn};

/// The pieces end at these fractions of the variables. A host makes values about three times as fast as the
/// card sums them, so each piece lasts until the next is ready. More pieces would cost more than they save,
/// because each has buckets of its own to reduce.
const PIECE_ENDS: [usize; 2] = [12, 3];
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
    let (prover, options) = (Prover::new(cuda, key, call), &cuda.profile.options);
    if options.early_start
        && options.b_g2 == G2Placement::Gpu
        && let Some(Sums { a, b, c }) = prover.with_stream(|it| prover.start_early(it, witness))?
    {
        return Ok(proofbay_backend_common::assemble(&key.host.points, a, b, c));
    }
    Ok(prove(cuda, key, &[call.phase(WAIT, || witness.whole())?], call)?[0])
}

impl Prover<'_, '_> {
    /// Computes all sums of `witness`. Returns `None` at once if the card is short of memory, so that a query
    /// streams or the witness cannot stay beside its quotient.
    fn start_early(
        &self,
        stream: &PriorityStream,
        witness: &GrowingWitness<'_>,
    ) -> Result<Option<Sums>> {
        let shape =
            [Witness { ones: Default::default(), wide: witness.wide, values: Default::default() }];
        let (_, stays) = self.fitting_group(stream, &shape);
        if !stays || self.streams_a_query() {
            return Ok(None);
        }
        let ends = PIECE_ENDS.map(|fraction| witness.wide.words.len() / fraction);
        let (sums, _) = self.with_group(stream, &shape, |arena, group| {
            let (head, whole) = self.head_sums(stream, arena, (&group[0], witness), &ends)?;
            let rest =
                Prover { terms: Terms { start: ends[ends.len() - 1], ..Terms::ALL }, ..*self };
            let mut outcome =
                rest.run_parts(stream, arena, &[group[0].uploaded_as(whole)], true)?;
            Sums::add_each(&mut outcome.sums, &[head]);
            Ok(outcome)
        })?;
        Ok(Some(sums[0]))
    }

    /// Uploads all of `witness` into `target`. Meanwhile sums the wide variables of each piece, which ends
    /// before the 64-variable word that `ends` gives. Returns those sums, and the whole witness.
    fn head_sums<'w>(
        &self,
        stream: &PriorityStream,
        arena: &Arena,
        (target, witness): (&DeviceWitness<'_>, &GrowingWitness<'w>),
        ends: &[usize],
    ) -> Result<(Sums, Witness<'w>)> {
        let track = stream.only_track();
        let pieces =
            Vec::from_iter([0].iter().chain(ends).zip(ends).map(|(&start, &end)| start..end));
        let (piece_is_uploaded, uploaded_pieces) = mpsc::channel();
        let upload_values = |words: &Range<usize>| {
            let values = target.wide_in(words);
            values.clone().step_by(UPLOAD_STEP).try_for_each(|start| {
                let written = witness.values(values.end.min(start + UPLOAD_STEP))?;
                target.upload_values(stream.copy_track(), start, &written[start..])
            })
        };
        let upload = || {
            let piece_is_uploaded = piece_is_uploaded;
            stream.gpu.bind()?;
            target.upload_wide_set(stream.copy_track())?;
            for piece in &pieces {
                upload_values(piece)?;
                let _ = piece_is_uploaded.send(());
            }
            upload_values(&(ends[ends.len() - 1]..witness.wide.words.len()))?;
            let whole = witness.whole()?;
            target.upload_ones(stream.copy_track(), &whole.ones).map(|()| whole)
        };
        std::thread::scope(|scope| {
            let uploader = spawn(scope, upload)?;
            let mut sums = [Sums::zero()];
            for piece in &pieces {
                // The channel closes early only if the upload has failed.
                if self.call.phase(WAIT, || Ok(uploaded_pieces.recv()))?.is_err() {
                    break;
                }
                let terms = Terms { start: piece.start, end: piece.end, with_ones: false };
                let head = Prover { terms, ..*self };
                for query in [B, L, A] {
                    let group = std::slice::from_ref(target);
                    Sums::add_each(
                        &mut sums,
                        &head.query_sums(track, arena.scope(), query, group)?,
                    );
                }
            }
            Ok((sums[0], self.call.phase(WAIT, || join(uploader))?))
        })
    }
}
