//! A counting semaphore that serves jobs in their order.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::ticket::Order;

/// Lets a few through at a time. Only holders that are as urgent as a job count against it, so
/// urgent work never waits for the rest to finish.
#[derive(Clone, Default)]
pub(super) struct Gate(Arc<Mutex<Line>>);

#[derive(Default)]
struct Line {
    issued: u64,
    /// Those who hold are no longer waiters.
    places: BTreeMap<(Order, u64), Option<Waiter>>,
}

/// A capacity, and the way to tell of the grant.
type Waiter = (usize, oneshot::Sender<()>);

/// A place in a gate's line, and then beyond it. Dropping it lets the next one through.
pub(super) struct Pass {
    gate: Gate,
    place: (Order, u64),
    grant: Option<oneshot::Receiver<()>>,
}

impl Gate {
    /// Takes a place at once. It is granted when fewer than `capacity` hold one.
    pub(super) fn queue(&self, order: Order, capacity: usize) -> Pass {
        let (sender, grant) = oneshot::channel();
        let mut line = self.0.lock();
        line.issued += 1;
        let place = (order, line.issued);
        line.places.insert(place, Some((capacity, sender)));
        line.advance();
        Pass { gate: self.clone(), place, grant: Some(grant) }
    }
}

impl Line {
    fn advance(&mut self) {
        let holders = self.places.iter().filter(|(_, waiter)| waiter.is_none());
        let mut held: Vec<_> = holders.map(|((order, _), _)| order.priority()).collect();
        for ((order, _), waiter) in self.places.iter_mut().filter(|(_, waiter)| waiter.is_some()) {
            let rivals = held.iter().filter(|&&holder| holder >= order.priority()).count();
            let Some((_, grant)) = waiter.take_if(|(capacity, _)| rivals < *capacity) else {
                return;
            };
            held.push(order.priority());
            let _ = grant.send(());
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
        let gate = Gate::default();
        let queue = |priority, number| gate.queue(Order::new(priority, number, number), 1);
        let first = queue(Priority::NORMAL, 1);
        let [low, younger, older] =
            [(Priority::LOW, 2), (Priority::NORMAL, 4), (Priority::NORMAL, 3)]
                .map(|(priority, number)| queue(priority, number));
        let urgent = queue(Priority::CRITICAL, 5);
        assert_eq!([&first, &urgent, &older, &low].map(holds), [true, true, false, false]);
        drop((first, urgent));
        assert_eq!([&older, &younger, &low].map(holds), [true, false, false]);
        drop((older, younger));
        assert!(holds(&low));
    }
}
