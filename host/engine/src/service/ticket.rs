//! A job's place among the others, and where its time went.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use proofbay_plugin_api::Priority;
use tokio::time::Instant;

use super::budget::Charge;
use super::timing::Span;
use super::{Failure, Settings};

/// The most jobs that `sort_by_type` keeps together, and so lets pass an older one.
const MAX_GROUP: usize = 8;

/// A kind of job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// The name by which devices are reserved for it.
    pub name: &'static str,
    /// Whether its partitions may wait for others, to be proved in one call.
    pub batches: bool,
}

/// Of two jobs, the one with the smaller order is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order {
    priority: Reverse<Priority>,
    /// The number of the first job in its group, which is its own unless jobs are sorted by kind.
    group: u64,
    number: u64,
}

impl Order {
    pub(super) fn new(priority: Priority, group: u64, number: u64) -> Self {
        Self { priority: Reverse(priority), group, number }
    }

    pub(super) fn priority(self) -> Priority {
        self.priority.0
    }
}

/// Every job that has been accepted and has not ended.
#[derive(Default)]
pub(super) struct Roll {
    issued: u64,
    /// With each job's kind, and how many had joined its group when it did.
    jobs: BTreeMap<Order, (Kind, usize)>,
}

impl Roll {
    /// Gives a new job its order, and says how many are ahead of it.
    pub(super) fn enter(
        &mut self,
        kind: Kind,
        priority: Priority,
        settings: &Settings,
    ) -> Result<(Order, usize), Failure> {
        let ahead = self.jobs.iter().take_while(|(order, _)| order.priority() >= priority);
        if ahead.clone().count() >= settings.max_queue {
            return Err(Failure::QueueFull(settings.max_queue));
        }
        self.issued += 1;
        let alike = ahead.filter(|(order, job)| order.priority() == priority && job.0 == kind);
        let (group, size) = match alike.last() {
            Some((order, &(_, size))) if settings.sort_by_type && size < MAX_GROUP => {
                (order.group, size + 1)
            }
            _ => (self.issued, 1),
        };
        let order = Order::new(priority, group, self.issued);
        self.jobs.insert(order, (kind, size));
        Ok((order, self.jobs.range(..order).count()))
    }
}

/// Where a job's time went. Partitions overlap, so the parts can add up to more than the whole.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct JobTimes {
    /// Waiting for other jobs, until a device first had work of this one.
    pub queue: Duration,
    /// Waiting for its key: to be read, and to get onto devices.
    pub key: Duration,
    /// Making witnesses.
    pub witness: Duration,
    /// In the backend's calls that gave it proofs. The jobs of a batch share that call's time.
    pub backend: Duration,
    /// Since it was accepted.
    pub total: Duration,
}

/// A job that the engine has accepted.
pub struct Ticket {
    pub(super) id: String,
    pub(super) kind: Kind,
    pub(super) order: Order,
    pub(super) position: usize,
    pub(super) accepted: Instant,
    /// The memory of its request.
    pub(super) charge: Charge,
    pub(super) roll: Arc<Mutex<Roll>>,
    pub(super) running: AtomicBool,
    pub(super) times: Mutex<JobTimes>,
}

impl Ticket {
    /// How many jobs were ahead of it when it was accepted.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Whether its turn has come: its key is being loaded, or its partitions are being worked on.
    pub fn is_running(&self) -> bool {
        self.running.load(Ordering::Relaxed)
    }

    /// Its times so far.
    pub fn times(&self) -> JobTimes {
        JobTimes { total: self.accepted.elapsed(), ..*self.times.lock() }
    }

    pub(super) fn priority(&self) -> Priority {
        self.order.priority()
    }

    /// Awaits something that other jobs hold up, and counts that as time in the queue.
    pub(super) async fn queued<T>(&self, wait: impl Future<Output = T>) -> T {
        /// A job that is cancelled as it waits has waited too.
        struct Waiting<'a>(&'a Ticket, Instant);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.times.lock().queue += self.1.elapsed();
            }
        }
        let _waiting = Waiting(self, Instant::now());
        wait.await
    }

    /// A phase of this job on the host.
    pub(super) fn span(self: &Arc<Self>, name: &'static str, partition: Option<usize>) -> Span {
        Span::new(name, Some(self.clone()), partition)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.roll.lock().jobs.remove(&self.order);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEAL: Kind = Kind { name: "seal", batches: true };
    const UPDATE: Kind = Kind { name: "update", batches: true };

    #[test]
    fn sorting_by_kind_lets_only_a_few_pass_an_older_job() {
        for (sort_by_type, passed) in [(false, 0), (true, MAX_GROUP - 1)] {
            let (mut roll, settings) =
                (Roll::default(), Settings { sort_by_type, ..Settings::default() });
            let mut enter = |kind| roll.enter(kind, Priority::NORMAL, &settings).unwrap().0;
            let (_, older) = (enter(SEAL), enter(UPDATE));
            assert_eq!((0..20).filter(|_| enter(SEAL) < older).count(), passed);
        }
    }

    #[test]
    fn a_full_queue_still_takes_a_more_urgent_job() {
        let (mut roll, settings) =
            (Roll::default(), Settings { max_queue: 1, ..Settings::default() });
        let mut enter =
            |priority| roll.enter(SEAL, priority, &settings).map(|(_, ahead)| ahead).ok();
        let priorities = [Priority::NORMAL, Priority::NORMAL, Priority::LOW, Priority::CRITICAL];
        assert_eq!(priorities.map(&mut enter), [Some(0), None, None, Some(0)]);
    }
}
