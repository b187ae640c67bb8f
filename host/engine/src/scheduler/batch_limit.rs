//! The batch size that a device has memory for.

/// The most successful calls that a device must make before full batches are tried again.
const MAX_PENALTY: usize = 256;

/// When a batch runs out of memory, the limit becomes half of that batch's size. At first the lower limit
/// lasts for one successful call. It lasts four times as many calls each time that memory runs out again
/// before a larger batch has succeeded.
pub(super) struct BatchLimit {
    lowered_to: usize,
    /// For how many more successful calls the limit stays lowered.
    calls_left: usize,
    next_penalty: usize,
}

impl BatchLimit {
    pub(super) const NONE: Self = Self { lowered_to: usize::MAX, calls_left: 0, next_penalty: 1 };

    pub(super) fn get(&self) -> usize {
        if self.calls_left > 0 { self.lowered_to } else { usize::MAX }
    }

    pub(super) fn ran_out_of_memory(&mut self, batch: usize) {
        if batch > 1 {
            self.lowered_to = batch / 2;
            self.calls_left = self.next_penalty;
            self.next_penalty = MAX_PENALTY.min(4 * self.next_penalty);
        }
    }

    pub(super) fn succeeded(&mut self, batch: usize) {
        match batch > self.lowered_to {
            true => *self = Self::NONE,
            false => self.calls_left = self.calls_left.saturating_sub(1),
        }
    }
}
