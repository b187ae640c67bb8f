//! The steps of a job that run on the host's threads. Each step ends by reporting its result to the
//! scheduler.

use std::sync::Arc;
use std::time::Duration;

use proofbay_groth16::{BegunWitness, PackedWitness, Statement, WitnessError};
use proofbay_runtime::clock;
use rayon::prelude::*;

use super::{SubmittedJob, Witness, verify};
use crate::engine::EnginePayloads;
use crate::keys::Key;
use crate::scheduler::{JobId, Needs, Task, Verdict};
use crate::{Engine, Event, Failure, Phase, PhaseEvent};

impl Engine {
    /// Decodes and checks a request as soon as it arrives, so that a bad request fails without waiting in
    /// the queue.
    pub(crate) async fn decode(self, id: JobId, job: Arc<SubmittedJob>) {
        let needs = async {
            let decoder = job.decoder.lock().take().expect("the job was submitted with one");
            let (request, _) = self.run_phase(id, &job, Phase::Decode, None, |_| decoder()).await?;
            let request = request?;
            job.request.get_or_init(|| request);
            let needs = self.run_phase(id, &job, Phase::Check, None, needs).await?.0?;
            self.check_for_repair(&job.key_source()).await;
            if !job.is_trial && job.request().has_files() {
                self.update(|scheduler| scheduler.job_reads_files(id));
                let job = job.clone();
                self.0.threads.run_in_new_pool(move || job.request().read_files()).await??;
            }
            Ok(needs)
        };
        let needs = needs.await;
        self.update(|scheduler| scheduler.job_decoded(id, needs));
    }

    pub(crate) async fn make_witness(
        self,
        id: JobId,
        job: Arc<SubmittedJob>,
        partition: usize,
        spent: Option<Witness>,
        may_begin: bool,
    ) {
        let spent = spent.and_then(|witness| Arc::into_inner(witness.whole?));
        let make = move |job: &SubmittedJob| {
            let (statement, mut witness) = (job.request().statement(), Witness::default());
            match statement.in_two_steps().filter(|_| may_begin) {
                Some(generator) => witness.begun = Some(generator.begin(partition, spent)?),
                None => witness.whole = Some(statement.witness(partition, spent)?.into()),
            }
            Ok(witness)
        };
        let made =
            self.run_phase(id, &job, Phase::Witness, Some((partition, job.attempt())), make).await;
        let outcome =
            made.and_then(|(witness, time): (Result<_, WitnessError>, _)| Ok((witness?, time)));
        let is_begun = outcome.as_ref().is_ok_and(|(witness, _)| witness.begun.is_some());
        self.update(|scheduler| match is_begun {
            true => scheduler.witness_begun(id, partition, outcome),
            false => scheduler.witness_made(id, partition, outcome),
        });
    }

    /// Writes the rest of the `begun` witness of `task`, while the backend reads it. If that fails, the job
    /// ends.
    pub(super) async fn finish_witness(
        &self,
        id: JobId,
        task: &Task<EnginePayloads>,
        begun: BegunWitness,
    ) -> Option<Arc<PackedWitness>> {
        let Task { ref job, partition, attempt, .. } = *task;
        let finish = move |job: &SubmittedJob| {
            let generator = job.request().statement().in_two_steps();
            generator.expect("it has begun the witness").finish(partition, begun)
        };
        let finished =
            self.run_phase(id, job, Phase::Witness, Some((partition, attempt)), finish).await;
        let (whole, outcome) = match finished.and_then(|(whole, time)| Ok((whole?, time))) {
            Ok((whole, time)) => (Some(whole.into()), Ok(time)),
            Err(failure) => (None, Err(failure)),
        };
        self.update(|scheduler| scheduler.witness_finished(id, partition, outcome));
        whole
    }

    pub(crate) async fn verify(self, id: JobId, key: Arc<Key>, mut task: Task<EnginePayloads>) {
        let partition = task.partition;
        let witness = task.witness.whole();
        let raw = task.witness.raw_proof.take().expect("its call gave a proof");
        let shared = key.shared.clone();
        let check = move |job: &SubmittedJob| {
            let proof =
                verify(&raw, &key.verifier, key.circuit(), job.request(), partition, &witness)?;
            job.proofs.lock().insert(partition, proof);
            Ok(())
        };
        let verdict = match self
            .run_phase(id, &task.job, Phase::Verify, Some((partition, task.attempt)), check)
            .await
        {
            Ok((Ok(()), _)) => Verdict::Valid,
            Ok((Err(rejection), _)) => Verdict::Rejected(rejection),
            Err(failure) => Verdict::Unchecked(failure),
        };
        if matches!(verdict, Verdict::Rejected(_)) {
            self.check_for_damage(&shared).await;
        }
        drop(shared);
        // The task may hold the last reference to its job. Keep the job alive here, so that it is not
        // dropped under the scheduler's lock.
        let _job = task.job.clone();
        self.update(|scheduler| scheduler.proof_checked(id, task, verdict));
    }

    pub(crate) async fn pack(self, id: JobId, job: Arc<SubmittedJob>, key: Arc<Key>) {
        let pack = move |job: &SubmittedJob| {
            let proofs: Vec<_> = job.proofs.lock().values().cloned().collect();
            *job.packed.lock() = job.request().pack(&proofs, &key.verifier)?;
            Ok(())
        };
        let outcome = self.run_phase(id, &job, Phase::Pack, None, pack).await;
        self.update(|scheduler| scheduler.job_packed(id, outcome.and_then(|(packed, _)| packed)));
    }

    /// Runs `work` on the thread pool for the job's priority, publishes it as a phase, and returns its
    /// output and duration. `part` is the partition and the attempt, or `None` if the phase covers the
    /// whole job.
    async fn run_phase<T: Send + 'static>(
        &self,
        id: JobId,
        job: &Arc<SubmittedJob>,
        phase: Phase,
        part: Option<(usize, usize)>,
        work: impl FnOnce(&SubmittedJob) -> T + Send + 'static,
    ) -> Result<(T, Duration), Failure> {
        let may_block = phase == Phase::Pack && job.request().has_files();
        let owner = job.clone();
        let timed = move || {
            let start = clock();
            let output = work(&owner);
            let end = clock();
            (output, PhaseEvent::ending_at(end, end - start, phase))
        };
        let (output, event) = match may_block {
            true => self.0.threads.run_in_new_pool(timed).await?,
            false => self.0.threads.run(id.priority(), timed).await?,
        };
        let duration = event.duration;
        let (partition, attempt) = part.unzip();
        let event = PhaseEvent { job: Some(job.name.clone()), partition, attempt, ..event };
        self.emit_phase(job, event);
        Ok((output, duration))
    }

    pub(super) fn emit_phase(&self, job: &SubmittedJob, event: PhaseEvent) {
        if !job.is_trial {
            let request_id = job.request_id.get().cloned();
            let attempt = event.attempt.or(Some(job.attempt()));
            self.emit_for(job, Event::Phase(PhaseEvent { request_id, attempt, ..event }));
        }
    }
}

/// Checks a decoded request, and finds what it needs.
fn needs(job: &SubmittedJob) -> Result<Needs, Failure> {
    let request = job.request();
    let partitions = if job.is_trial { 1 } else { request.statement().partitions() };
    // A single partition needs no separate check: making its witness checks it, and there is no other
    // partition whose proof would be wasted.
    let check_all = || if partitions > 1 { check(request.statement()) } else { Ok(()) };
    let (checked, witness_bytes) = rayon::join(check_all, || request.witness_bytes());
    let witness_bytes = checked.and(witness_bytes)?;
    let source = job.key_source.get_or_init(|| request.key());
    Ok(Needs { key: source.spec(job.class), partitions, witness_bytes })
}

/// Checks all partitions in parallel, and returns the error of the lowest-numbered one that fails.
fn check(statement: &dyn Statement) -> Result<(), WitnessError> {
    let partitions = (0..statement.partitions()).into_par_iter();
    partitions.find_map_first(|k| statement.check(k).err()).map_or(Ok(()), Err)
}
