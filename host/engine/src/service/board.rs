//! Partitions that are ready, the devices, and which goes where next.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use proofbay_plugin_api::{Capabilities, Priority};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::backend::Backend;
use super::call::{self, Attempt, Task};
use super::seat::{RunningCall, Seat};
use super::ticket::Order;
use super::{Failure, Kind};

/// A job's order, and the number of its partition.
pub(super) type Place = (Order, usize);

pub(super) struct Board {
    state: Mutex<State>,
    changed: Notify,
}

pub(super) struct State {
    pub(super) backend: Arc<Backend>,
    pub(super) seats: Vec<Seat>,
    pub(super) tasks: BTreeMap<Place, Task>,
    /// The operator's limit on a batch.
    pub(super) max_batch: usize,
    /// While the workers of the backend before still hold the devices' memory, only critical
    /// partitions start.
    pub(super) handing_over: bool,
}

impl Board {
    pub(super) fn new(backend: Arc<Backend>) -> Arc<Self> {
        let (seats, tasks) = Default::default();
        let state = State { backend, seats, tasks, max_batch: 1, handing_over: false };
        Arc::new(Self { state: Mutex::new(state), changed: Notify::new() })
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    /// Makes a change, and starts whatever can start after it.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let output = change(&mut state);
        state.refuse_hopeless_tasks();
        while let Some((index, places)) = state.next_call() {
            self.start_call(&mut state, index, &places);
        }
        state.clear_the_way();
        self.changed.notify_waiters();
        output
    }

    /// Changes a seat, unless a swap has taken it away.
    pub(super) fn update_seat<T>(
        self: &Arc<Self>,
        id: u64,
        change: impl FnOnce(&mut Seat) -> T,
    ) -> Option<T> {
        self.update(|state| state.seats.iter_mut().find(|seat| seat.id == id).map(change))
    }

    pub(super) fn seat(&self, id: u64) -> Option<MappedMutexGuard<'_, Seat>> {
        MutexGuard::try_map(self.state.lock(), |state| {
            state.seats.iter_mut().find(|seat| seat.id == id)
        })
        .ok()
    }

    /// Waits until `find` finds something.
    pub(super) async fn until<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            match self.read(&find) {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    /// Has a device attempt a partition. Dropping the future takes the partition back.
    pub(super) async fn attempt(
        self: &Arc<Self>,
        task: impl FnOnce(oneshot::Sender<Result<Attempt, Failure>>) -> Task,
    ) -> Result<Attempt, Failure> {
        struct Posted<'a>(&'a Board, Place);
        impl Drop for Posted<'_> {
            fn drop(&mut self) {
                self.0.state.lock().tasks.remove(&self.1);
            }
        }

        let (reply, mut outcome) = oneshot::channel();
        let task = task(reply);
        let (posted, batch) = (Posted(self, task.place()), task.batch);
        self.update(|state| state.tasks.insert(posted.1, task));
        if let Some((_, time)) = batch {
            match tokio::time::timeout_at(time, &mut outcome).await {
                Ok(outcome) => return outcome.unwrap_or(Err(Failure::Stopped)),
                Err(_) => self.update(|_| ()),
            }
        }
        outcome.await.unwrap_or(Err(Failure::Stopped))
    }

    fn start_call(self: &Arc<Self>, state: &mut State, index: usize, places: &[Place]) {
        let tasks: Vec<_> = places.iter().filter_map(|place| state.tasks.remove(place)).collect();
        let seat = &mut state.seats[index];
        if !state.backend.can(Capabilities::OVERLAP) {
            seat.calls.iter().for_each(|call| call.withdraw.notify_one());
        }
        let withdraw = Arc::new(Notify::new());
        seat.calls
            .push(RunningCall { ticket: tasks[0].ticket.clone(), withdraw: withdraw.clone() });
        seat.busy_since.get_or_insert_with(Instant::now);
        let worker = seat.worker.clone().expect("only a seat with a worker gets a call");
        let device = (seat.id, seat.placement.ordinal);
        tokio::spawn(call::run(self.clone(), device, worker, tasks, withdraw));
    }
}

impl State {
    pub(super) fn batch_size(&self) -> usize {
        self.max_batch.clamp(1, self.backend.max_batch())
    }

    /// The seats that take this kind, whatever their condition.
    pub(super) fn seats_for(&self, kind: Kind) -> impl Iterator<Item = &Seat> + Clone {
        self.seats.iter().filter(move |seat| seat.takes(kind))
    }

    /// Fails unless some device takes this kind and is not retired.
    pub(super) fn has_hope(&self, kind: Kind) -> Result<(), Failure> {
        let mut seats = self.seats_for(kind);
        if seats.clone().any(|seat| !seat.is_retired()) {
            return Ok(());
        }
        Err(match seats.find_map(|seat| seat.trouble.clone()) {
            Some(trouble) => Failure::AllRetired(trouble),
            None => Failure::AllReserved(kind.name),
        })
    }

    fn refuse_hopeless_tasks(&mut self) {
        let verdict =
            |(place, task): (&Place, &Task)| Some((*place, self.has_hope(task.ticket.kind).err()?));
        for (place, failure) in self.tasks.iter().filter_map(verdict).collect::<Vec<_>>() {
            if let Some(task) = self.tasks.remove(&place) {
                let _ = task.reply.send(Err(failure));
            }
        }
    }

    /// Asks a device's less urgent calls to leave, for each partition that needs their memory.
    fn clear_the_way(&self) {
        for task in self.tasks.values().filter(|task| task.needs_room) {
            let calls = self
                .seats
                .iter()
                .find(|seat| self.may_use(task, seat))
                .into_iter()
                .flat_map(|seat| &seat.calls);
            calls
                .filter(|call| call.ticket.priority() < task.ticket.priority())
                .for_each(|call| call.withdraw.notify_one());
        }
    }

    /// The first partition that can start, with those that join its call, and the index of its seat.
    fn next_call(&self) -> Option<(usize, Vec<Place>)> {
        let now = Instant::now();
        self.tasks.values().find_map(|first| {
            let (index, seat) = self.seat_for(first)?;
            let Some((size, by)) = first.batch else { return Some((index, vec![first.place()])) };
            let size = size.min(seat.largest_batch).min(self.backend.max_batch());
            let joins = |task: &&Task| {
                task.batch.is_some()
                    && task.key.id == first.key.id
                    && task.ticket.priority() == first.ticket.priority()
                    && self.may_use(task, seat)
            };
            let batch = self.tasks.values().filter(joins).take(size);
            let places: Vec<_> = batch.map(Task::place).collect();
            (places.len() == size || now >= by).then_some((index, places))
        })
    }

    /// An idle device is best, then one reserved for the kind, then one that has the key.
    fn seat_for(&self, task: &Task) -> Option<(usize, &Seat)> {
        let priority = task.ticket.priority();
        if self.handing_over && priority < Priority::CRITICAL {
            return None;
        }
        let can_interrupt =
            self.backend.can(Capabilities::OVERLAP) || self.backend.can(Capabilities::CANCEL);
        let free = self.seats.iter().enumerate().filter(|(_, seat)| {
            self.may_use(task, seat)
                && seat.is_free_for(priority, can_interrupt && !task.needs_room)
        });
        free.min_by_key(|(_, seat)| {
            let holdings = seat.worker.as_ref().map(|worker| worker.holdings()).unwrap_or_default();
            (
                seat.calls.len(),
                seat.placement.kinds.is_empty(),
                !holdings.keys.contains(&task.key.id),
            )
        })
    }

    /// A partition goes back to a device that has failed it only if no other is ready.
    fn may_use(&self, task: &Task, seat: &Seat) -> bool {
        let able = |seat: &Seat| seat.ready_worker().is_some() && seat.takes(task.ticket.kind);
        let untried = |seat: &Seat| !task.failed_on.contains(&seat.id);
        able(seat) && (untried(seat) || !self.seats.iter().any(|seat| able(seat) && untried(seat)))
    }
}
