//! The one budget for host memory.
//!
//! Requests have a share of their own, so a long queue can never take the memory that the job at its
//! head needs. Keys and witnesses have the rest. Urgent jobs can use more of each than others.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::{ByteSize, GIB};
use parking_lot::Mutex;
use proofbay_plugin_api::Priority;

use super::Failure;

#[derive(Clone, Copy)]
pub(super) enum Account {
    Requests,
    Keys,
    Witnesses,
}

#[derive(Default)]
pub(super) struct Budget {
    total: AtomicU64,
    used: Mutex<[u64; 3]>,
}

/// Memory that is counted until this is dropped.
pub(super) struct Charge {
    budget: Arc<Budget>,
    account: Account,
    bytes: AtomicU64,
}

impl Budget {
    pub(super) fn total(&self) -> u64 {
        self.total.load(Ordering::Relaxed)
    }

    pub(super) fn set_total(&self, bytes: u64) {
        self.total.store(bytes, Ordering::Relaxed);
    }

    pub(super) fn used(&self, account: Account) -> u64 {
        self.used.lock()[account as usize]
    }

    fn request_share(&self) -> u64 {
        (self.total() / 8).min(16 * GIB)
    }

    /// What keys and witnesses may take together, for a job of this priority to start.
    pub(super) fn working_room(&self, priority: Priority) -> u64 {
        let kept = if priority >= Priority::CRITICAL { 0 } else { (self.total() / 32).min(GIB) };
        self.total() - self.request_share() - kept
    }

    /// Counts a request, or refuses it at once.
    pub(super) fn charge_request(
        self: &Arc<Self>,
        bytes: u64,
        priority: Priority,
    ) -> Result<Charge, Failure> {
        let sixteenths = match priority {
            _ if priority >= Priority::CRITICAL => 16,
            _ if priority >= Priority::HIGH => 15,
            _ => 12,
        };
        let room = self.request_share() / 16 * sixteenths;
        let used = &mut self.used.lock()[Account::Requests as usize];
        if *used + bytes > room {
            let [needed, free, total] =
                [bytes, room.saturating_sub(*used), self.total()].map(ByteSize);
            return Err(Failure::NoRoomInQueue { needed, free, total });
        }
        *used += bytes;
        Ok(Charge { budget: self.clone(), account: Account::Requests, bytes: bytes.into() })
    }

    /// Counts memory for which the caller has found room.
    pub(super) fn charge(self: &Arc<Self>, account: Account, bytes: u64) -> Charge {
        self.used.lock()[account as usize] += bytes;
        Charge { budget: self.clone(), account, bytes: bytes.into() }
    }
}

impl Charge {
    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub(super) fn set(&self, bytes: u64) {
        let used = &mut self.budget.used.lock()[self.account as usize];
        *used = *used + bytes - self.bytes.swap(bytes, Ordering::Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
