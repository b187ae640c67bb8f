//! What is counted against the [budget](crate::memory) for host memory. Urgent jobs may use more of each
//! share of the budget than other jobs.

use bytesize::ByteSize;
use proofbay_plugin_api::Priority;

use crate::{Failure, memory};

/// The budget's total, and the requests and witnesses that count against it. The key store counts the
/// keys.
pub(crate) struct Budget {
    pub(crate) total: u64,
    pub(crate) request_bytes: u64,
    /// The memory of the witnesses that jobs hold, or have been granted.
    pub(super) live_witness_bytes: u64,
    /// The memory of the witnesses that are being dropped.
    pub(super) freeing_witness_bytes: u64,
}

impl Budget {
    pub(super) fn new(total: u64) -> Self {
        Self { total, request_bytes: 0, live_witness_bytes: 0, freeing_witness_bytes: 0 }
    }

    pub(crate) fn witness_bytes(&self) -> u64 {
        self.live_witness_bytes + self.freeing_witness_bytes
    }

    pub(super) fn working_limit(&self, priority: Priority) -> u64 {
        memory::working_limit(self.total, priority)
    }

    /// Fails unless a request has room now.
    pub(crate) fn check_request(&self, bytes: u64, priority: Priority) -> Result<(), Failure> {
        let sixteenths = match priority {
            _ if priority >= Priority::CRITICAL => 16,
            _ if priority >= Priority::HIGH => 15,
            _ => 12,
        };
        let room = memory::request_share(self.total) / 16 * sixteenths;
        let free = room.saturating_sub(self.request_bytes);
        let [needed, room, free, total] = [bytes, room, free, self.total].map(ByteSize);
        if needed > room {
            Err(Failure::RequestNeverFits { needed, room, total })
        } else if needed > free {
            Err(Failure::NoRoomInQueue { needed, free, total })
        } else {
            Ok(())
        }
    }

    /// Counts a request against the budget, or refuses it at once.
    pub(crate) fn reserve_request(
        &mut self,
        bytes: u64,
        priority: Priority,
    ) -> Result<(), Failure> {
        self.check_request(bytes, priority)?;
        self.request_bytes += bytes;
        Ok(())
    }

    pub(crate) fn release_request(&mut self, bytes: u64) {
        self.request_bytes -= bytes;
    }
}
