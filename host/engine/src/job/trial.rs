//! Trial jobs, which show that the backend can prove under a key before any real job depends on it.

use std::sync::Arc;

use super::{DecodedRequest, JobHandle, SubmittedJob};
use crate::{BoxError, Engine, Failure, JobClass};

impl Engine {
    /// Proves and verifies the first partition of a request on a device of the serving backend, and then
    /// puts the key on the other devices that have room. Dropping the future cancels the trial.
    ///
    /// A trial waits for memory and for a device like any job of its `class`, and a fault during a trial
    /// fails a running [`Canary`](crate::Canary). A trial differs from other jobs in these ways:
    ///
    /// - It counts against neither the queue's limit nor the requests' share of the budget.
    /// - It has two attempts, and no backup.
    /// - It does not change a device's counts of proofs and failures, and does not count as one of a
    ///   canary's partitions.
    /// - Events are published only for its key, and not for its phases, attempts or proof.
    pub async fn try_key(
        &self,
        id: String,
        class: JobClass,
        decode: impl FnOnce() -> Result<Arc<dyn DecodedRequest>, BoxError> + Send + 'static,
    ) -> Result<(), Failure> {
        let job = Arc::new(SubmittedJob { is_trial: true, ..SubmittedJob::new(id, class) });
        *job.decoder.lock() = Some(Box::new(decode));
        let id =
            self.update(|scheduler| scheduler.accept_trial(job.clone(), job.name.clone(), class));
        let handle =
            JobHandle { engine: self.clone(), id, job, position: 0, is_submitted: true.into() };
        handle.outcome().await?;
        let key = handle.job.key_source().name();
        drop(handle);
        self.put_on_devices(&key).await;
        Ok(())
    }
}
