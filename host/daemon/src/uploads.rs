//! The requests that are still arriving, whose memory a PoSt can take away.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_engine::{Engine, Failure, Reservation};
use proofbay_plugin_api::Priority;
use tokio_util::sync::CancellationToken;

/// An upload that has taken this long is slow: a PoSt takes less on a local network.
const SLOW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Uploads(Mutex<Vec<Weak<Upload>>>);

/// A request's memory, from its first bytes until it becomes a job.
pub(crate) struct Upload {
    bytes: usize,
    priority: Priority,
    start: Instant,
    pub(crate) received: AtomicUsize,
    reservation: Mutex<Option<Reservation>>,
    /// Cancelled when a PoSt has taken its memory.
    pub(crate) displaced: CancellationToken,
}

impl Uploads {
    /// Reserves memory for a request. If there is none, a PoSt takes that of unfinished uploads that
    /// are less urgent, larger or slow, beginning with the one that is furthest from its end.
    pub(crate) fn start(
        &self,
        engine: &Engine,
        bytes: usize,
        priority: Priority,
        is_post: bool,
    ) -> Result<Arc<Upload>, Failure> {
        let mut uploads = self.0.lock();
        uploads.retain(|upload| upload.upgrade().is_some());
        let mut reservation = engine.reserve(bytes as u64, priority);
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
                reservation = engine.reserve(bytes as u64, priority);
            }
        }
        let upload = Arc::new(Upload {
            bytes,
            priority,
            start: Instant::now(),
            received: 0.into(),
            reservation: Some(reservation?).into(),
            displaced: CancellationToken::new(),
        });
        uploads.push(Arc::downgrade(&upload));
        Ok(upload)
    }
}

impl Upload {
    /// None if it has been displaced.
    pub(crate) fn take_reservation(&self) -> Option<Reservation> {
        self.reservation.lock().take()
    }

    fn missing(&self) -> usize {
        self.bytes.saturating_sub(self.received.load(Ordering::Relaxed))
    }
}
