//! A counting semaphore that serves jobs in their order.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::ticket::Order;

/// Lets a few through at a time. Only holders that are as urgent as a job count against it, so
/// urgent work never waits for the rest to finish.
#[derive(Clone)]
pub(super) struct Gate(Arc<Mutex<Line>>);

struct Line {
    capacity: usize,
    issued: u64,
    /// Those who wait have a sender, and those who hold have none.
    places: BTreeMap<(Order, u64), Option<oneshot::Sender<()>>>,
}

/// A place in a gate's line, and then beyond it. Dropping it lets the next one through.
pub(super) struct Pass {
    gate: Gate,
    place: (Order, u64),
    grant: Option<oneshot::Receiver<()>>,
}

impl Gate {
    pub(super) fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Line { capacity, issued: 0, places: BTreeMap::new() })))
    }

    pub(super) fn resize(&self, capacity: usize) {
        let mut line = self.0.lock();
        line.capacity = capacity;
        line.advance();
    }

    /// Takes a place at once.
    pub(super) fn queue(&self, order: Order) -> Pass {
        let (sender, grant) = oneshot::channel();
        let mut line = self.0.lock();
        line.issued += 1;
        let place = (order, line.issued);
        line.places.insert(place, Some(sender));
        line.advance();
        Pass { gate: self.clone(), place, grant: Some(grant) }
    }
}

impl Line {
    fn advance(&mut self) {
        let holders = self.places.iter().filter(|(_, waiter)| waiter.is_none());
        let mut held: Vec<_> = holders.map(|((order, _), _)| order.priority()).collect();
        for ((order, _), waiter) in self.places.iter_mut().filter(|(_, waiter)| waiter.is_some()) {
            if held.iter().filter(|&&holder| holder >= order.priority()).count() >= self.capacity {
                return;
            }
            held.push(order.priority());
            waiter.take().map(|waiter| waiter.send(()));
        }
    }
}

impl Pass {
    pub(super) async fn granted(mut self) -> Self {
        if let Some(grant) = self.grant.take() {
            let _ = grant.await;
        }
        self
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut line = self.gate.0.lock();
        line.places.remove(&self.place);
        line.advance();
    }
}

#[cfg(test)]
mod tests {
    use proofbay_plugin_api::Priority;

    use super::*;

    fn holds(pass: &Pass) -> bool {
        pass.gate.0.lock().places[&pass.place].is_none()
    }

    #[test]
    fn the_oldest_goes_first_and_the_urgent_never_wait_for_the_rest() {
        let gate = Gate::new(1);
        let queue = |priority, number| gate.queue(Order::new(priority, number, number));
        let first = queue(Priority::NORMAL, 1);
        let [low, younger, older] =
            [(Priority::LOW, 2), (Priority::NORMAL, 4), (Priority::NORMAL, 3)]
                .map(|(priority, number)| queue(priority, number));
        let urgent = queue(Priority::CRITICAL, 5);
        assert_eq!([&first, &urgent, &older, &low].map(holds), [true, true, false, false]);
        drop((first, urgent));
        assert_eq!([&older, &younger, &low].map(holds), [true, false, false]);
        gate.resize(3);
        assert!(holds(&younger) && holds(&low));
    }
}
