//! Memory for the requests that are arriving. A PoSt can take memory away from an upload that has not
//! finished.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_engine::{Engine, Failure, Reservation};
use proofbay_plugin_api::Priority;
use tokio_util::sync::CancellationToken;

use super::turns::Turns;

/// An upload counts as slow after this long. A PoSt's request arrives sooner than that on a local network.
const SLOW: Duration = Duration::from_secs(2);

pub(crate) struct Uploads {
    engine: Engine,
    unfinished: Mutex<Vec<Weak<Upload>>>,
    /// The lines in which requests wait for memory, one for each priority.
    turns: Turns<Priority>,
}

/// A request's memory, from its first bytes to its last.
pub(crate) struct Upload {
    bytes: usize,
    priority: Priority,
    start: Instant,
    pub(crate) missing: AtomicUsize,
    reservation: Mutex<Option<Reservation>>,
    /// Cancelled when a PoSt has taken this upload's memory.
    pub(crate) displaced: CancellationToken,
}

impl Uploads {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, unfinished: Mutex::default(), turns: Turns::default() }
    }

    /// Reserves memory for a request that is about to arrive. Returns none if the request has to wait.
    pub(crate) fn start(
        &self,
        bytes: usize,
        priority: Priority,
        is_post: bool,
    ) -> Result<Option<Arc<Upload>>, Failure> {
        let reservation = self.reserve(bytes, priority, is_post)?;
        let reservation = reservation.filter(|_| !self.turns.is_anyone_waiting(priority));
        Ok(reservation.map(|reservation| {
            let upload = Arc::new(Upload {
                bytes,
                priority,
                start: Instant::now(),
                missing: bytes.into(),
                reservation: Some(reservation).into(),
                displaced: CancellationToken::new(),
            });
            self.unfinished.lock().push(Arc::downgrade(&upload));
            upload
        }))
    }

    /// Waits until there is memory for a request that has arrived.
    pub(crate) async fn wait_for_room(
        &self,
        bytes: usize,
        priority: Priority,
        is_post: bool,
    ) -> Result<Reservation, Failure> {
        let _turn = self.turns.wait(priority).await;
        loop {
            if let Some(reservation) = self.reserve(bytes, priority, is_post)? {
                return Ok(reservation);
            }
            // Retry after a timeout too: by then, an upload that holds the memory may count as slow, so that
            // a PoSt can displace it.
            let room = self.engine.until_room_for_request(bytes as u64, priority);
            let _ = tokio::time::timeout(SLOW, room).await;
        }
    }

    /// Reserves memory, or returns `None` if there is no room now. When there is no room for a PoSt, the PoSt
    /// takes memory from unfinished uploads that are less urgent, larger or slow. The upload with the most
    /// bytes missing is displaced first.
    fn reserve(
        &self,
        bytes: usize,
        priority: Priority,
        is_post: bool,
    ) -> Result<Option<Reservation>, Failure> {
        let mut uploads = self.unfinished.lock();
        uploads.retain(|upload| upload.strong_count() > 0);
        let mut reservation = self.engine.reserve(bytes as u64, priority);
        if is_post && let Err(Failure::NoRoomInQueue { needed, free, .. }) = reservation {
            let yields = |other: &Arc<Upload>| {
                other.missing() > 0
                    && (other.priority < priority
                        || other.bytes > bytes
                        || other.start.elapsed() > SLOW)
            };
            let mut victims: Vec<_> =
                uploads.iter().filter_map(Weak::upgrade).filter(yields).collect();
            victims.sort_by_cached_key(|victim| victim.missing());
            let held = |victim: &Arc<Upload>| {
                victim.reservation.lock().as_ref().map_or(0, Reservation::bytes)
            };
            let would_fit = free.0 + victims.iter().map(held).sum::<u64>() >= needed.0;
            while would_fit
                && reservation.is_err()
                && let Some(victim) = victims.pop()
            {
                victim.take_reservation();
                victim.displaced.cancel();
                reservation = self.engine.reserve(bytes as u64, priority);
            }
        }
        match reservation {
            Err(Failure::NoRoomInQueue { .. }) => Ok(None),
            reservation => reservation.map(Some),
        }
    }
}

impl Upload {
    /// Takes the reservation out. Returns `None` if a PoSt has displaced this upload.
    pub(crate) fn take_reservation(&self) -> Option<Reservation> {
        self.reservation.lock().take()
    }

    fn missing(&self) -> usize {
        self.missing.load(Ordering::Relaxed)
    }
}
