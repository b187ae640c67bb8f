//! The queue of all jobs, in the order in which they are served.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::job::{Purpose, ScheduledJob, Stage};
use super::{JobId, Payloads};

/// The largest group of jobs that `sort_by_type` keeps together. This limits how many jobs can overtake
/// an older one.
pub(super) const MAX_GROUP: usize = 8;

pub(super) struct JobQueue<P: Payloads> {
    jobs: BTreeMap<JobId, ScheduledJob<P>>,
    last_number: u64,
}

impl<P: Payloads> JobQueue<P> {
    /// Adds a job behind the other jobs of its priority. With `sort_by_type`, it goes right behind the
    /// last job of its kind and priority, unless that job's group is full.
    pub(super) fn push(&mut self, job: ScheduledJob<P>, sort_by_type: bool) -> JobId {
        let priority = job.class.priority;
        self.last_number += 1;
        let number = self.last_number;
        let own_group =
            JobId { priority: Reverse(priority), group: number, place_in_group: 0, number };
        let is_alike = |(id, other): &(JobId, &ScheduledJob<P>)| {
            id.priority() == priority
                && other.class.kind == job.class.kind
                && other.purpose == Purpose::Proof
        };
        let id = match sort_by_type.then(|| self.live().rfind(is_alike)).flatten() {
            Some((last, _)) if last.place_in_group + 1 < MAX_GROUP => {
                JobId { place_in_group: last.place_in_group + 1, number, ..last }
            }
            _ => own_group,
        };
        self.jobs.insert(id, job);
        id
    }

    pub(super) fn remove(&mut self, id: JobId) {
        self.jobs.remove(&id);
    }

    pub(super) fn get(&self, id: JobId) -> Option<&ScheduledJob<P>> {
        self.jobs.get(&id)
    }

    /// All jobs, including those that have ended but have not been removed yet.
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = (JobId, &ScheduledJob<P>)> + Clone {
        self.jobs.iter().map(|(&id, job)| (id, job))
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = (JobId, &mut ScheduledJob<P>)> {
        self.jobs.iter_mut().map(|(&id, job)| (id, job))
    }

    /// The jobs that have not ended.
    pub(super) fn live(
        &self,
    ) -> impl DoubleEndedIterator<Item = (JobId, &ScheduledJob<P>)> + Clone {
        self.all().filter(|(_, job)| !job.has_ended)
    }

    pub(super) fn in_stage(
        &self,
        stage: Stage,
    ) -> impl Iterator<Item = (JobId, &ScheduledJob<P>)> + Clone {
        self.live().filter(move |(_, job)| job.stage == stage)
    }

    /// The ids of the live jobs that `matches` picks, for a loop that changes them.
    pub(super) fn select(&self, matches: impl Fn(&ScheduledJob<P>) -> bool) -> Vec<JobId> {
        self.live().filter(|(_, job)| matches(job)).map(|(id, _)| id).collect()
    }

    /// Counts the requested jobs at the head of the queue, up to the first id for which `ahead` is false.
    pub(super) fn count_while(&self, ahead: impl Fn(JobId) -> bool) -> usize {
        let leading = self.live().take_while(|&(id, _)| ahead(id));
        leading.filter(|(_, job)| job.is_requested()).count()
    }
}

impl<P: Payloads> Default for JobQueue<P> {
    fn default() -> Self {
        Self { jobs: BTreeMap::new(), last_number: 0 }
    }
}

/// A job stays until its owner has released it and all its work has come back. So every id that
/// comes with an event is valid.
impl<P: Payloads> Index<JobId> for JobQueue<P> {
    type Output = ScheduledJob<P>;

    fn index(&self, id: JobId) -> &ScheduledJob<P> {
        &self.jobs[&id]
    }
}

impl<P: Payloads> IndexMut<JobId> for JobQueue<P> {
    fn index_mut(&mut self, id: JobId) -> &mut ScheduledJob<P> {
        self.jobs.get_mut(&id).expect("the job is still there")
    }
}
