//! The native path builds no linear combination, so its allocations do not grow with the rows.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use proofbay_filecoin::{Job, WitnessPath};
use proofbay_groth16::Statement;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work, and the counter needs no allocation of its own.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc`, which `System` shares.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `alloc` above, and so from `System`, with this `layout`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_native_witness_takes_hundreds_of_allocations_and_a_generic_one_millions() {
    let request = crate::sample("porep-2k");
    let count = |path| {
        let job = Job::new(&request, path).unwrap();
        // Run `check` first, so that initialising the hashes' constants is not counted. The counter
        // is thread-local, so the witness is then made on a pool of one thread.
        job.check(0).unwrap();
        rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
            let before = ALLOCATIONS.get();
            (job.witness(0, None).unwrap().variables(), ALLOCATIONS.get() - before)
        })
    };
    let (variables, native) = count(WitnessPath::Native);
    let (_, generic) = count(WitnessPath::Generic);
    assert!(
        variables > 2_000_000 && native < 1000 && generic > variables,
        "{native} and {generic} for {variables}"
    );
}
