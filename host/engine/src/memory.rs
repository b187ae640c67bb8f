//! The arithmetic of the host memory budget. Both the scheduler and `proofbay plan` use it.
//!
//! Requests have a share of their own, so that a long queue can never use up the memory that the job at
//! its head needs. Keys and witnesses get the rest.

use bytesize::GIB;
use proofbay_groth16::CompiledCircuit;
use proofbay_plugin_api::{G1, G2, Priority};

use crate::JobClass;

/// A cap on the footprint that a backend reports, so that an absurd value cannot overflow the budget's
/// sums.
const MAX_FOOTPRINT_BYTES: u64 = 1 << 56;

/// The memory that the host itself takes for a key.
#[derive(Clone, Copy)]
pub struct KeyBytes {
    /// The circuit and the verifier.
    pub fixed: u64,
    /// The points. They do not count against the budget if their file is mapped.
    pub queries: u64,
}

impl KeyBytes {
    /// Computes the sizes for a key of `circuit`.
    pub fn of(circuit: &CompiledCircuit) -> Self {
        let shape = circuit.view();
        let g1_points = shape.domain_size() + shape.variables as usize + shape.in_a.count();
        let queries = g1_points * size_of::<G1>() + shape.in_b.count() * size_of::<G2>();
        // bellperson's verifier keeps 255 multiples of each input's point.
        let verifier = 255 * shape.inputs as usize * size_of::<G1>();
        Self { fixed: circuit.buffer().size() + verifier as u64, queries: queries as u64 }
    }

    /// The bytes that count against the budget, including the `backend_bytes` that the backend needs for
    /// each of `devices` devices.
    pub fn counted(self, is_mapped: bool, backend_bytes: u64, devices: usize) -> u64 {
        let backend_bytes = backend_bytes.saturating_mul(devices as u64).min(MAX_FOOTPRINT_BYTES);
        self.fixed + if is_mapped { 0 } else { self.queries } + backend_bytes
    }
}

/// The part of `budget` that is for requests.
pub fn request_share(budget: u64) -> u64 {
    (budget / 8).min(16 * GIB)
}

/// The most memory that keys and witnesses may use together, when a job of this priority asks for more. A
/// small reserve is kept for critical jobs.
pub fn working_limit(budget: u64, priority: Priority) -> u64 {
    let reserve = if priority >= Priority::CRITICAL { 0 } else { (budget / 32).min(GIB) };
    budget - request_share(budget) - reserve
}

/// How much of the `spare` budget may go to page-locking a mapped key that streams to the device. Some is
/// always left for later keys. Jobs that batch get more, because they pass over their key many times and
/// so gain most.
pub fn lockable_share(spare: u64, class: JobClass) -> u64 {
    if class.batches { spare / 2 } else { spare / 8 }
}
