//! A CUDA stream: an ordered queue of copies and kernel launches.

use std::ptr::null_mut;
use std::sync::Arc;

use bytemuck::Pod;

use proofbay_plugin_api::{Error, Result};

use super::status::call;
use super::{Gpu, Grid, Kernel, Span, raw};

pub(crate) struct Stream {
    gpu: Arc<Gpu>,
    raw: raw::CUstream,
}

// SAFETY: the driver's streams can be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: the driver's functions on a stream are thread-safe.
unsafe impl Sync for Stream {}

impl Stream {
    /// A non-blocking stream. An `urgent` one has the highest priority, so its
    /// blocks are scheduled first.
    pub(crate) fn new(gpu: &Arc<Gpu>, urgent: bool) -> Result<Self> {
        let mut raw = null_mut();
        let mut least = 0;
        let mut greatest = 0;
        let flags = raw::CU_STREAM_NON_BLOCKING;
        // SAFETY: each call writes only to the locals that it is given.
        unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            call!(cuStreamCreateWithPriority(
                &mut raw,
                flags,
                if urgent { greatest } else { least }
            ))?;
        }
        Ok(Self { gpu: gpu.clone(), raw })
    }

    /// The raw `CUstream`, so that another library can queue its kernels on this stream.
    pub(crate) fn as_raw(&self) -> raw::CUstream {
        self.raw
    }

    /// Queues a kernel. This is safe, because wrong arguments can fault the CUDA context but cannot corrupt
    /// host memory.
    pub(crate) fn launch<Args>(&self, kernel: Kernel<Args>, grid: Grid, args: &Args) -> Result<()> {
        let blocks = |threads: usize| threads.div_ceil(kernel.threads as usize);
        let (columns, rows) = match grid {
            Grid::Threads(threads) => (blocks(threads), 1),
            Grid::Blocks(blocks) => (blocks, 1),
            Grid::Rows { threads, rows } => (blocks(threads), rows),
        };
        if columns * rows == 0 {
            return Ok(());
        }
        let function = self.gpu.module.function(kernel.name)?;
        let mut parameters = [std::ptr::from_ref(args).cast_mut().cast()];
        // SAFETY: the kernel has one parameter, of type `Args`, which the driver copies at once.
        let launched = unsafe {
            call!(cuLaunchKernel(
                function,
                columns as u32,
                rows as u32,
                1,
                kernel.threads,
                1,
                1,
                kernel.shared_bytes,
                self.raw,
                parameters.as_mut_ptr(),
                null_mut()
            ))
        };
        launched.map_err(|error| {
            Error::new(error.class, format_args!("kernel {}: {}", kernel.name, error.message))
        })
    }

    /// Queues setting `span` to zeros.
    pub(crate) fn zero<T>(&self, span: Span<T>) -> Result<()> {
        self.fill(span, 0)
    }

    /// Queues setting each four bytes of `span` to `word`.
    pub(crate) fn fill<T>(&self, span: Span<T>, word: u32) -> Result<()> {
        match span.cast::<u32>() {
            Span { len: 0, .. } => Ok(()),
            // SAFETY: the stream is live, and a memset writes only device memory, never the host's.
            words => unsafe { call!(cuMemsetD32Async(words.ptr.0, word, words.len, self.raw)) },
        }
    }

    /// Copies `source` to the start of `target`, and runs `meanwhile` during the copy. This returns
    /// when both are done.
    pub(crate) fn upload<T>(
        &self,
        target: Span<u8>,
        source: &[u8],
        meanwhile: impl FnOnce() -> T,
    ) -> Result<T> {
        /// Waits on every return path, including a panic, so that the copy never outlives `source`.
        struct Wait<'a>(&'a Stream);
        impl Drop for Wait<'_> {
            fn drop(&mut self) {
                let _ = self.0.wait();
            }
        }

        let target = target.slice(0..source.len());
        let _wait = Wait(self);
        if !source.is_empty() {
            // SAFETY: the lengths agree, and `source` is borrowed until the stream is idle.
            unsafe {
                call!(cuMemcpyHtoDAsync_v2(
                    target.ptr.0,
                    source.as_ptr().cast(),
                    source.len(),
                    self.raw
                ))
            }?;
        }
        let output = meanwhile();
        self.wait().map(|()| output)
    }

    /// Waits for all queued work, and then fills `target` from the start of `source`.
    pub(crate) fn download<T: Pod>(&self, target: &mut [T], source: Span<T>) -> Result<()> {
        let source = source.slice(0..target.len());
        // Wait first. A copy to pageable memory would otherwise wait inside the driver, where it blocks other
        // threads.
        self.wait()?;
        // SAFETY: the lengths agree, every bit pattern is a valid `T`, and `target` stays borrowed until the
        // wait below has ended the copy.
        let queued = unsafe {
            call!(cuMemcpyDtoHAsync_v2(
                target.as_mut_ptr().cast(),
                source.ptr.0,
                size_of_val(target),
                self.raw
            ))
        };
        queued.and(self.wait())
    }

    /// Waits until all queued work has finished.
    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the handle is valid until `self` is dropped.
        unsafe { call!(cuStreamSynchronize(self.raw)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is live, and is not used again.
        let _ = self.gpu.bind().and_then(|()| unsafe { call!(cuStreamDestroy_v2(self.raw)) });
    }
}
