//! The way of one job: from its request, through witnesses and devices, to its bytes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use proofbay_groth16::{PackedWitness, Proof, Statement, Verifier, WitnessError};
use proofbay_plugin_api::Priority;
use rayon::prelude::*;

use super::admission::Admission;
use super::budget::Charge;
use super::gate::Pass;
use super::key::Key;
use super::timing::Span;
use super::{Engine, Failure, KeySource, Reason, Ticket};

/// A decoded request. Its methods run on the engine's threads.
pub trait Assignment: Send + Sync {
    /// What is to be proved.
    fn statement(&self) -> &dyn Statement;

    /// The key that it is proved under.
    fn key(&self) -> Arc<dyn KeySource>;

    /// The memory that a partition's witness takes.
    fn witness_bytes(&self) -> Result<u64, WitnessError>;

    /// The job's result, from the verified proof of each partition.
    fn pack(&self, proofs: &[Proof], verifier: &Verifier) -> Result<Vec<u8>, Reason>;
}

/// A witness, which keeps its job's memory counted for as long as a worker may read it.
pub(super) struct Witness {
    pub(super) packed: PackedWitness,
    _charge: Arc<Charge>,
}

/// A job whose turn has come.
pub(super) struct Job<'a> {
    pub(super) engine: &'a Engine,
    pub(super) ticket: &'a Arc<Ticket>,
    pub(super) assignment: Arc<dyn Assignment>,
    pub(super) key: Arc<Key>,
    /// How many of its own partitions should share a call.
    pub(super) own_batch: usize,
    witness_charge: Arc<Charge>,
    next_partition: AtomicUsize,
}

impl Engine {
    /// Takes a job to its end. Dropping the future cancels it.
    ///
    /// `decode` reads the request. Every proof in the result has been re-randomised and verified.
    pub async fn prove(
        &self,
        ticket: Arc<Ticket>,
        decode: impl FnOnce() -> Result<Arc<dyn Assignment>, Reason> + Send + 'static,
    ) -> Result<Vec<u8>, Failure> {
        let (assignment, witness_bytes) = self.examine(&ticket, decode).await?;
        let Admission { key, slots, witness_charge, own_batch } =
            self.admit(&ticket, &*assignment, witness_bytes).await?;
        *self.0.key_users.lock().entry(key.name.clone()).or_default() += 1;
        let (engine, ticket, next_partition) = (self, &ticket, AtomicUsize::new(0));
        let job =
            Job { engine, ticket, assignment, key, own_batch, witness_charge, next_partition };
        let proofs = job.prove_partitions(slots).await?;
        let (assignment, key) = (job.assignment.clone(), job.key.clone());
        let pack = move || assignment.pack(&proofs, &key.verifier);
        Ok(self.compute(ticket.span("pack", None), pack).await?.0?)
    }

    /// Decodes and checks a request as soon as it comes, so that a bad one does not wait to hear it.
    async fn examine(
        &self,
        ticket: &Arc<Ticket>,
        decode: impl FnOnce() -> Result<Arc<dyn Assignment>, Reason> + Send + 'static,
    ) -> Result<(Arc<dyn Assignment>, u64), Failure> {
        let turn = ticket.queued(self.0.decoding.queue(ticket.order, 1).granted()).await;
        let (decoded, _) = self.compute(ticket.span("decode", None), || (decode(), turn)).await?;
        let (assignment, turn) = (decoded.0?, decoded.1);
        ticket.charge.set(ticket.charge.bytes() / super::DECODING_FACTOR);

        let check = move || {
            // A lone partition's witness is its check.
            let (_turn, statement) = (turn, assignment.statement());
            let partitions = Some(statement.partitions()).filter(|&count| count > 1);
            let checks = (0..partitions.unwrap_or(0)).into_par_iter();
            checks.find_map_first(|k| statement.check(k).err()).map_or(Ok(()), Err)?;
            assignment.witness_bytes().map(|bytes| (assignment, bytes))
        };
        Ok(self.compute(ticket.span("check", None), check).await?.0?)
    }

    /// Runs a phase on the threads of its job's priority, and gives its time too.
    pub(super) async fn compute<T: Send + 'static>(
        &self,
        span: Span,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<(T, Duration), Failure> {
        let priority = span.ticket.as_ref().map_or(Priority::NORMAL, |ticket| ticket.priority());
        self.0.threads.run(priority, move || span.measure(work)).await
    }
}

impl Job<'_> {
    async fn prove_partitions(&self, slots: Vec<Pass>) -> Result<Vec<Proof>, Failure> {
        let mut lanes: FuturesUnordered<_> =
            slots.into_iter().map(|slot| self.lane(slot)).collect();
        let mut proofs = BTreeMap::new();
        // A lane that never got its slot is dropped.
        while proofs.len() < self.assignment.statement().partitions() {
            proofs.extend(lanes.next().await.ok_or(Failure::Stopped)??);
        }
        Ok(proofs.into_values().collect())
    }

    /// Proves partitions one after another in one slot's memory, until none is left.
    async fn lane(&self, slot: Pass) -> Result<Vec<(usize, Proof)>, Failure> {
        let _slot = slot.granted().await;
        let (mut proofs, mut spent) = (Vec::new(), None);
        loop {
            let partition = self.next_partition.fetch_add(1, Ordering::Relaxed);
            if partition >= self.assignment.statement().partitions() {
                // Freeing a large witness takes long enough to be kept off the proof's way.
                tokio::task::spawn_blocking(move || drop(spent));
                return Ok(proofs);
            }
            let witness = Arc::new(self.witness(partition, spent).await?);
            proofs.push((partition, self.prove_partition(partition, &witness).await?));
            spent = Arc::into_inner(witness);
        }
    }

    /// Witnesses are made one at a time, each on all threads, so the oldest job's comes soonest.
    async fn witness(&self, partition: usize, spent: Option<Witness>) -> Result<Witness, Failure> {
        let turn = self.engine.0.witnessing.queue(self.ticket.order, 1).granted();
        let turn = if partition == 0 { self.ticket.queued(turn).await } else { turn.await };
        let (assignment, charge) = (self.assignment.clone(), self.witness_charge.clone());
        let make = move || {
            let _turn = turn;
            let packed = assignment.statement().witness(partition, spent.map(|spent| spent.packed));
            packed.map(|packed| Witness { packed, _charge: charge })
        };
        let span = self.ticket.span("witness", Some(partition));
        let (witness, time) = self.engine.compute(span, make).await?;
        self.ticket.times.lock().witness += time;
        Ok(witness?)
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        self.engine.0.residents.touch(&self.key.name);
        self.engine.0.key_users.lock().entry(self.key.name.clone()).and_modify(|users| *users -= 1);
    }
}
