//! Distinguishing a temporary lack of device memory from a permanent one.
//!
//! There is no way to know how long another program will keep its memory, so the device's history
//! decides. If a device has ever had room for a key, a partition waits for that room to return. If the
//! device has been watched for a while and has never had room, it is too small for the key.

use std::time::Duration;

use bytesize::{ByteSize, MIB};
use proofbay_runtime::executor::DeviceMemory;

use super::state::MemoryHistory;
use super::{DeviceId, JobId, Payloads, Scheduler};
use crate::Failure;

/// A device's peak of usable memory is trusted only once it has not grown for this long.
const SETTLING_TIME: Duration = Duration::from_secs(10);
/// The driver's own use of a device changes by up to this much.
const NOISE_BYTES: u64 = 64 * MIB;
impl<P: Payloads> Scheduler<P> {
    /// Records the backend's latest report of a device's memory.
    pub(crate) fn device_memory_seen(&mut self, id: DeviceId, memory: DeviceMemory) {
        let now = self.now;
        let Some(device) = self.device_mut(id) else { return };
        let history = &mut device.memory;
        let usable = memory.held_bytes.saturating_add(memory.free_bytes);
        if usable.saturating_sub(history.most_bytes) > NOISE_BYTES {
            history.most_bytes = usable;
            history.most_since = now;
        }
        history.latest = memory;
    }

    /// Records that a partition has run out of memory on a device. Returns whether the shortage is
    /// permanent, so that waiting would not help on that device.
    pub(super) fn judge_shortage(&mut self, id: JobId, partition: usize, device: DeviceId) -> bool {
        let reason = self.why_too_small(id, device);
        let shortages = &mut self.jobs[id].partition(partition).failures.shortages;
        let earlier = shortages.0.remove(&device).map_or(0, |(findings, _)| findings);
        shortages.0.extend(reason.map(|reason| (device, (earlier + 1, reason))));
        shortages.lasting_on(device).is_some()
    }

    /// Fails a job if one of its partitions has found every device too small.
    pub(super) fn fail_if_no_device_has_room(&mut self, id: JobId) {
        let job = &self.jobs[id];
        // A failed canary is about to be replaced along with its devices, so the job waits for the next
        // backend.
        if self.has_canary_failed() {
            return;
        }
        let mut short = job.partitions.values().filter(|it| !it.failures.shortages.0.is_empty());
        let reason = short.find_map(|partition| {
            let devices = self.devices_for(job.class.kind, job.key()).filter(|d| !d.is_retired());
            let reasons = devices.map(|device| partition.failures.shortages.lasting_on(device.id));
            reasons.collect::<Option<Vec<_>>>()?.pop()
        });
        if let Some(reason) = reason {
            let name = job.needs().key.name.clone();
            let failure = Failure::NoDeviceFits { name, reason: reason.into() };
            self.blame_key(job.key(), &failure);
            self.give_up(id, failure);
        }
    }

    fn why_too_small(&self, id: JobId, device: DeviceId) -> Option<String> {
        let device = self.device(device)?;
        let MemoryHistory { latest, most_bytes, most_since } = device.memory;
        let holds_evictable_key =
            self.keys.current().any(|(_, key)| key.spec.is_evictable() && key.is_on(device.id));
        // The previous backend during a swap, and the previous process during a take-over, will release
        // their memory.
        let more_may_come = self.handing_over
            || self.key_size_limit < u64::MAX
            || self.now < most_since + SETTLING_TIME
            || self.is_busy(device.id)
            || holds_evictable_key;
        let usable = latest.held_bytes.saturating_add(latest.free_bytes);
        if more_may_come || usable == 0 {
            return None;
        }
        let most =
            if most_bytes.saturating_sub(usable) > NOISE_BYTES { most_bytes } else { usable };
        let room = most - latest.held_bytes;
        let needed = self.keys[self.jobs[id].key()].cost.least_device_bytes;
        let missing = needed.checked_sub(room).filter(|&missing| missing > 0)?;
        let [needed, missing, room, total, most, kept] =
            [needed, missing, room, device.memory_bytes, most, latest.held_bytes].map(ByteSize);
        Some(format!(
            "it needs at least {needed}, which is {missing} more than the {room} that device {} can give it: of its {total}, the driver and other programs have never left more than {most}, and keys that are never evicted hold {kept} of that; stop those programs, or use a larger card",
            device.ordinal
        ))
    }
}
