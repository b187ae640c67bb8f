//! A call's life cycle: it is stored, proved, stored as a result, delivered, and deleted.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::task::{block_in_place, spawn_blocking};

use super::status::Progress;
use super::store::{Entry, Failure, Name, Record};
use super::{HEARTBEAT, Warning, Worker};
use crate::backoff::Backoff;
use crate::proto::cuzk::SubmitProofRequest;

/// Lotus's codes for an error of any kind, and for a call that a worker's restart has lost.
const ERR_UNKNOWN: u32 = 0;
const ERR_WORKER_RESTART: u32 = 101;

/// The pause after the daemon has failed a valid request doubles between these bounds. It grows faster
/// than a [`Backoff`], because such a try can cost a device's time.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(300);
const MAX_DELIVERY_PAUSE: Duration = Duration::from_secs(5);
/// The miner lists a call only once it has had the worker's answer. That takes far less than this.
const LISTING_DELAY: Duration = Duration::from_secs(60);

struct Call {
    worker: Arc<Worker>,
    entry: Entry,
    /// Whether the file holds the call's latest record.
    is_saved: bool,
    save_warning: Warning,
}

/// Stores a new call, and starts on it. This blocks, and cannot fail: a call whose parameters are bad
/// gets the parse error as its result, and one that cannot be stored is proved from memory.
pub(super) fn accept(worker: &Arc<Worker>, name: Name, request: Result<SubmitProofRequest>) {
    let record = match request {
        Ok(request) => Record::Request(request.into()),
        Err(error) => failure(ERR_UNKNOWN, format!("{error:#}")),
    };
    let mut call = Call::new(worker, worker.store.new_entry(name), &record, false);
    call.save(&record);
    tracing::info!(call = %call.entry.name.id, "accepted {}", call.entry.name.task.method());
    tokio::spawn(call.run(record));
}

/// Starts on the stored calls of this miner that no running worker has. This blocks. A file that cannot be
/// read gives an error, after the other calls have been started.
pub(super) fn resume_abandoned(worker: &Arc<Worker>, actor: &str) -> Result<()> {
    let listed = worker.store.claim_abandoned(actor);
    let mut outcome = Ok(());
    for claimed in listed.with_context(|| format!("cannot list {:?}", worker.store.folder()))? {
        let (entry, record) = match claimed {
            Ok(claimed) => claimed,
            Err(error) => {
                outcome = Err(error);
                continue;
            }
        };
        tracing::info!(call = %entry.name.id, "resumed {}", entry.name.task.method());
        // The miner sends the task again after such a failure.
        let lost =
            "the worker has restarted, and its copy of the call is damaged or was never stored";
        let record = record.unwrap_or_else(|| failure(ERR_WORKER_RESTART, lost.into()));
        tokio::spawn(Call::new(worker, entry, &record, true).run(record));
    }
    outcome
}

impl Call {
    fn new(worker: &Arc<Worker>, entry: Entry, record: &Record, is_stored: bool) -> Self {
        let progress = Progress { is_proving: matches!(record, Record::Request(_)), is_stored };
        worker.status.lock().update_call(entry.name.id.uuid, |call| *call = progress);
        Self {
            worker: worker.clone(),
            entry,
            is_saved: is_stored,
            save_warning: Warning::default(),
        }
    }

    async fn run(mut self, mut record: Record) {
        let worker = self.worker.clone();
        let name = self.entry.name.clone();
        let result = loop {
            match &record {
                Record::Proof(proof) => break Ok(&proof[..]),
                Record::Failure(failure) => break Err(failure),
                Record::Request(request) => {
                    record = self.saving(&record, prove(&worker, &name, request)).await;
                    worker.status.lock().update_call(name.id.uuid, |it| it.is_proving = false);
                    block_in_place(|| self.save(&record));
                }
            }
        };
        self.saving(&record, deliver(&worker, &name, result)).await;
        if let Err(error) = block_in_place(|| worker.store.remove(self.entry)) {
            tracing::warn!(call = %name.id, "cannot delete its file: {error}");
        }
        worker.status.lock().end_call(name.id.uuid, Instant::now());
        match result {
            Ok(_) => tracing::info!(call = %name.id, "the miner has the proof"),
            Err(Failure { message, .. }) => {
                tracing::error!(call = %name.id, "the miner has the failure: {message}");
            }
        }
    }

    /// Does `work`. Meanwhile it keeps trying to save the record, if the first try has failed.
    async fn saving<T>(&mut self, record: &Record, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                outcome = &mut work => return outcome,
                () = tokio::time::sleep(HEARTBEAT), if !self.is_saved => {}
            }
            block_in_place(|| self.save(record));
        }
    }

    fn save(&mut self, record: &Record) {
        let id = self.entry.name.id;
        let saved = self.worker.store.save(&mut self.entry, record);
        self.is_saved = saved.is_ok();
        match saved {
            Ok(()) => self.worker.status.lock().update_call(id.uuid, |it| it.is_stored = true),
            Err(error) => self.save_warning.log(format!(
                "cannot store call {id} in {:?}: {error}; it goes on from memory, so keep the worker running",
                self.worker.store.folder()
            )),
        }
    }
}

/// Returns the proof, or a failure that the daemon cannot cure. A daemon can also fail a valid request,
/// say for want of a key. The miner would spend the sector's three tries on that within minutes, so such
/// a request is sent again until it is proved, or until the operator aborts the call in the miner.
async fn prove(worker: &Worker, name: &Name, request: &SubmitProofRequest) -> Record {
    let start = Instant::now();
    let mut pause = FIRST_RETRY_PAUSE;
    let mut is_valid = false;
    let mut was_listed = false;
    let mut warning = Warning::default();
    loop {
        let error = match worker.daemon.prove_within(request, Duration::MAX).await {
            Ok(result) => return Record::Proof(result.proof),
            Err(error) => format!("{error:#}"),
        };
        worker.status.lock().update_call(name.id.uuid, |call| call.is_proving = false);
        if !is_valid {
            let check = worker.settings.is_valid;
            let request = request.clone();
            // A request that makes the check panic is not valid either.
            is_valid = spawn_blocking(move || check(request)).await.unwrap_or(false);
        }
        let is_aborted = match is_listed(worker, name).await {
            Ok(true) => {
                was_listed = true;
                false
            }
            Ok(false) => was_listed || start.elapsed() > LISTING_DELAY,
            Err(_) => false,
        };
        // An aborted call gets a result too: the miner ignores one that it does not need.
        if !is_valid || is_aborted {
            return failure(ERR_UNKNOWN, error);
        }
        warning.log(format!(
            "the daemon has failed call {}, which is valid and will be sent again: {error}",
            name.id
        ));
        tokio::time::sleep(pause).await;
        pause = MAX_RETRY_PAUSE.min(2 * pause);
    }
}

/// Returns once the miner has the result. A miner that has restarted still knows the call.
async fn deliver(worker: &Worker, name: &Name, result: Result<&[u8], &Failure>) {
    let attempt = async || {
        require_its_miner(worker, name).await?;
        anyhow::Ok(worker.miner.deliver(name.task, name.id, result).await?)
    };
    let backoff = Backoff::new(MAX_DELIVERY_PAUSE);
    let mut warning = Warning::default();
    while let Err(error) = attempt().await {
        warning.log(format!("the result of call {} waits: {error:#}", name.id));
        backoff.pause().await;
    }
}

async fn is_listed(worker: &Worker, name: &Name) -> Result<bool> {
    require_its_miner(worker, name).await?;
    Ok(worker.miner.lists(name.id).await?)
}

/// Another miner at the same address would take the result, and would not list the call.
async fn require_its_miner(worker: &Worker, name: &Name) -> Result<()> {
    let actor = worker.miner.actor().await?;
    ensure!(actor == name.actor, "it is for {}, and the miner is now {actor}", name.actor);
    Ok(())
}

fn failure(code: u32, message: String) -> Record {
    let message = format!("proofbay: {}", message.replace(char::is_control, " "));
    Record::Failure(Failure { code, message })
}
