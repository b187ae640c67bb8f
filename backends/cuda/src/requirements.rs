//! A key's memory requirements, on the card and on the host.

use bytesize::ByteSize;
use proofbay_plugin_api::{Circuit, Error, ErrorClass, Footprint, G1, G2};

use crate::options::G2Placement;
use crate::priority_stream::PINNED_BYTES;
use crate::quotient::NttTables;
use crate::tables::CircuitTables;
use crate::{Cuda, prover};

/// All sizes are in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requirements {
    pub(crate) tables: usize,
    pub(crate) ntt: usize,
    /// H, L, A and B. 0 for a query that is empty, or whose MSM runs on the host.
    pub(crate) queries: [usize; 4],
    /// The workspace for full speed.
    pub(crate) workspace: usize,
    /// The workspace below which a proof cannot run.
    pub(crate) min_workspace: usize,
    /// The part of `min_workspace` that the MSMs over L, A and B need, apart from their witnesses.
    pub(crate) min_for_sums: usize,
    pub(crate) host: usize,
}

impl Requirements {
    pub(crate) fn of(cuda: &Cuda, circuit: &Circuit<'_>) -> Self {
        let in_b = circuit.in_b.count();
        let b_on_card = cuda.options.b_g2 == G2Placement::Gpu;
        let g1 = [
            circuit.domain_size() - 1,
            (circuit.variables - circuit.inputs) as usize,
            circuit.in_a.count(),
        ];
        let [h, l, a] = g1.map(|points| points * size_of::<G1>());
        let [min_for_sums, min_workspace, workspace] = prover::workspace_bytes(cuda, circuit);
        Self {
            tables: CircuitTables::bytes(circuit),
            ntt: NttTables::bytes(circuit.domain_size()),
            queries: [h, l, a, if b_on_card { in_b * size_of::<G2>() } else { 0 }],
            workspace,
            min_workspace,
            min_for_sums,
            host: PINNED_BYTES
                + if b_on_card { 0 } else { 2 * size_of::<proofbay_backend_common::Term>() * in_b },
        }
    }

    /// The device memory for full speed, with every query cached.
    pub(crate) fn full_bytes(&self) -> usize {
        self.tables + self.ntt + self.queries.iter().sum::<usize>() + self.workspace
    }

    /// The least device memory that works, with every query streamed.
    pub(crate) fn min_bytes(&self) -> usize {
        self.tables + self.ntt + self.min_workspace
    }

    pub(crate) fn footprint(&self) -> Footprint {
        Footprint {
            host_bytes: self.host as u64,
            device_bytes: self.full_bytes() as u64,
            least_device_bytes: self.min_bytes() as u64,
        }
    }

    /// The error for a key whose [`Self::min_bytes`] do not fit.
    pub(crate) fn out_of_memory(&self, cuda: &Cuda) -> Error {
        let memory = cuda.gpu.memory().unwrap_or_default();
        let [needed, usable] =
            [self.min_bytes() as u64, memory.held_bytes + memory.free_bytes].map(ByteSize);
        let (class, remedy) = match cuda.options.memory_limit {
            Some(limit) if limit < needed.0 => (ErrorClass::UNSUPPORTED, "raise memory_limit"),
            _ => (
                ErrorClass::OUT_OF_MEMORY,
                "unload other keys, stop other programs, or use a larger card",
            ),
        };
        let message = format_args!(
            "this key needs at least {needed} ({} bytes) on the card, and all keys together can have {usable}; {remedy}",
            needed.0
        );
        Error::new(class, message)
    }
}

#[cfg(test)]
mod tests;
