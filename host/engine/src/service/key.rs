//! A key in the host's memory, which every worker maps.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use parking_lot::Mutex;
use proofbay_groth16::{CompiledCircuit, Verifier};
use proofbay_plugin_api::{G1, G2};
use tokio::runtime::Handle;

use super::budget::Charge;
use super::{Kind, Reason};
use crate::KeyMaterial;
use crate::worker::{Loan, Worker};

/// Where one circuit's key comes from. Its methods run on threads that may block.
pub trait KeySource: Send + Sync {
    /// The circuit's name. Sources of one name give one key.
    fn name(&self) -> String;

    /// The kind of job that uses it.
    fn kind(&self) -> Kind;

    /// Whether it stays in memory, and on the devices, whatever else needs the room.
    fn pinned(&self) -> bool;

    /// When its file last changed. A key under which nothing verifies is read again after a change.
    fn modified(&self) -> Option<SystemTime>;

    /// The circuit. This fails if it is plain already that [`Self::read`] would.
    fn compile(&self) -> Result<CompiledCircuit, Reason>;

    /// Reads and checks the key, with its queries.
    fn read(&self, circuit: CompiledCircuit) -> Result<(KeyMaterial, Verifier), Reason>;
}

/// What a key costs under the backend that serves.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// Of the budget.
    pub(super) bytes: u64,
    /// Whether a device is too small to hold it, so that a pass over it is worth sharing.
    pub(super) streams: bool,
}

/// When the last reference goes, workers drop the key, and then its memory is free.
pub(super) struct Key {
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) modified: Option<SystemTime>,
    pub(super) kind: Kind,
    pub(super) pinned: bool,
    /// Whether any proof under it has verified. Until then a failure may be its fault.
    pub(super) has_worked: AtomicBool,
    /// Whether a worker has died as it was offered this key, which then waits until a call needs it.
    pub(super) is_shunned: AtomicBool,
    pub(super) verifier: Verifier,
    /// Taken only by `drop`.
    memory: Option<(KeyMaterial, Arc<Charge>)>,
    borrowers: Mutex<Vec<Weak<Worker>>>,
    runtime: Handle,
}

impl Key {
    pub(super) fn new(
        source: &dyn KeySource,
        modified: Option<SystemTime>,
        (material, verifier): (KeyMaterial, Verifier),
        charge: Arc<Charge>,
    ) -> Self {
        /// Number 0 is the known answer's.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            name: source.name(),
            modified,
            is_shunned: false.into(),
            kind: source.kind(),
            pinned: source.pinned(),
            has_worked: false.into(),
            verifier,
            memory: Some((material, charge)),
            borrowers: Mutex::default(),
            runtime: Handle::current(),
        }
    }

    /// The memory that the host takes for a key of `circuit`.
    pub(super) fn host_bytes(circuit: &CompiledCircuit) -> u64 {
        let shape = circuit.view();
        let queries = shape.domain_size() + shape.variables as usize + shape.in_a.count();
        // bellperson's verifier keeps 255 multiples of each input's point.
        let g1 = queries + 255 * shape.inputs as usize;
        circuit.image().size()
            + (g1 * size_of::<G1>() + shape.in_b.count() * size_of::<G2>()) as u64
    }

    fn material(&self) -> &KeyMaterial {
        &self.memory.as_ref().expect("the key has not been dropped").0
    }

    pub(super) fn circuit(&self) -> &CompiledCircuit {
        &self.material().circuit
    }

    pub(super) fn lend(&self, worker: &Arc<Worker>) -> Loan<'_> {
        let (mut borrowers, worker) = (self.borrowers.lock(), Arc::downgrade(worker));
        borrowers.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&worker));
        borrowers.push(worker);
        Loan { id: self.id, pinned: self.pinned, material: self.material() }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        let (id, memory) = (self.id, self.memory.take());
        let workers: Vec<_> = self.borrowers.get_mut().iter().filter_map(Weak::upgrade).collect();
        self.runtime.spawn(async move {
            for worker in workers {
                if worker.forget(id).await.is_err() {
                    worker.gone().await;
                }
            }
            // Freeing tens of gigabytes takes seconds.
            tokio::task::spawn_blocking(move || drop(memory));
        });
    }
}
