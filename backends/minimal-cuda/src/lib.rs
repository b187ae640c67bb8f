//! The shortest GPU backend. It replaces the MSM in G1 of the `cuda` backend, which is its base and does the
//! rest of a proof. The kernels are in `msm.cu`, and `docs/guides/writing-a-backend.md` goes through the
//! steps.

use std::ptr::{from_ref, null_mut};

use cust::error::CudaError;
use cust::memory::{CopyDestination, DevicePointer, DeviceSlice};
use cust::module::Module;
use cust::sys;
use proofbay_plugin_api::{
    DeviceMsm, Error, ErrorClass, G1, Priority, Result, Settings, Slab, export_device_msm,
};

export_device_msm!(MinimalMsm, base = "cuda");

const WINDOWS: usize = 32;
/// A thread has 256 buckets, each of three coordinates.
const BYTES_PER_THREAD: usize = 256 * 3 * 48;
/// The terms that a thread adds in one launch. The MSM yields after each launch.
const TERMS_PER_LAUNCH: usize = 1024;

struct MinimalMsm(Module);

// SAFETY: the driver lets any thread use a module, and the base makes its context current first.
unsafe impl Send for MinimalMsm {}
// SAFETY: as for `Send`.
unsafe impl Sync for MinimalMsm {}

/// The argument of every kernel. It mirrors `Job` in `msm.cu`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Job {
    bases: u64,
    scalars: u64,
    buckets: u64,
    threads: u32,
    first: u32,
    end: u32,
}

/// How many lanes share a slab of `count` terms. A longer slab gets more lanes, and each lane has one thread
/// for each window.
fn lanes(count: usize) -> usize {
    (count / TERMS_PER_LAUNCH).next_power_of_two().min(1024)
}

impl DeviceMsm for MinimalMsm {
    const NAME: &str = "minimal_cuda";
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    fn open(_: &Settings<'_>) -> Result<Self> {
        let fatbin = include_bytes!(concat!(env!("OUT_DIR"), "/msm.fatbin"));
        match Module::from_fatbin(fatbin, &[]) {
            // After this class of error, a daemon frees memory on the card and tries again.
            Err(error @ CudaError::OutOfMemory) => {
                Err(Error::new(ErrorClass::OUT_OF_MEMORY, error))
            }
            loaded => loaded.map(Self).map_err(failure),
        }
    }

    fn workspace_bytes(&self, count: usize) -> Option<usize> {
        Some(lanes(count) * WINDOWS * BYTES_PER_THREAD)
    }

    fn msm_g1(&self, slab: &Slab<'_>) -> Result<Option<G1>> {
        // A WinningPoSt has a deadline, so decline it and leave it to the base's faster kernel.
        if slab.priority >= Priority::CRITICAL {
            return Ok(None);
        }
        let lanes = lanes(slab.count);
        let mut job = Job {
            bases: slab.bases,
            scalars: slab.scalars,
            buckets: slab.workspace,
            threads: (lanes * WINDOWS) as u32,
            first: 0,
            end: 0,
        };
        while (job.end as usize) < slab.count {
            job.first = job.end;
            job.end = slab.count.min(job.first as usize + lanes * TERMS_PER_LAUNCH) as u32;
            self.run("fill_buckets", &job, slab)?;
        }
        self.run("sum_buckets", &job, slab)?;
        while job.threads > 1 {
            job.threads /= 2;
            self.run("add_halves", &job, slab)?;
        }
        let mut sum = [[0u64; 6]; 2];
        // SAFETY: the workspace begins with the sum's two coordinates, and the kernels have ended.
        let on_card =
            unsafe { DeviceSlice::from_raw_parts(DevicePointer::from_raw(slab.workspace), 2) };
        on_card.copy_to(&mut sum).map_err(failure)?;
        Ok(Some(G1 { x: sum[0], y: sum[1] }))
    }
}

impl MinimalMsm {
    /// Launches a kernel with `job.threads` threads on the base's stream, and then yields. Yielding waits for
    /// the kernel to finish.
    fn run(&self, kernel: &str, job: &Job, slab: &Slab<'_>) -> Result<()> {
        let function = self.0.get_function(kernel).map_err(failure)?.to_raw();
        let block = job.threads.min(64);
        let mut parameters = [from_ref(job).cast_mut().cast()];
        let stream = slab.stream.cast();
        // SAFETY: each kernel takes one `Job`, and stays within the slab's buffers. This calls the driver
        // directly, because cust cannot launch on a stream that it did not create.
        let status = unsafe {
            sys::cuLaunchKernel(
                function,
                job.threads / block,
                1,
                1,
                block,
                1,
                1,
                0,
                stream,
                parameters.as_mut_ptr(),
                null_mut(),
            )
        };
        match status {
            sys::CUresult::CUDA_SUCCESS => slab.yield_now(),
            status => Err(failure(format_args!("cannot launch {kernel}: {status:?}"))),
        }
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::INTERNAL, cause)
}
