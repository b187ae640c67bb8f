//! Which kernel a launch runs, and in how many threads.

/// A kernel of the module, with the type of its one argument.
pub(crate) struct Kernel<Args> {
    pub(super) name: &'static str,
    pub(super) threads: u32,
    /// The shared memory that a launch gives each block, beyond what the kernel declares.
    pub(super) shared_bytes: u32,
    args: std::marker::PhantomData<fn(Args)>,
}

impl<Args> Clone for Kernel<Args> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Args> Copy for Kernel<Args> {}

impl<Args> Kernel<Args> {
    /// The kernel `name`, whose blocks have `threads` threads.
    pub(crate) const fn new(name: &'static str, threads: u32) -> Self {
        Self { name, threads, shared_bytes: 0, args: std::marker::PhantomData }
    }

    pub(crate) const fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// The same kernel, in blocks of fewer threads.
    pub(crate) fn with_threads(self, threads: u32) -> Self {
        Self { threads: threads.min(self.threads), ..self }
    }
}

/// The size of a launch.
#[derive(Clone, Copy)]
pub(crate) enum Grid {
    Threads(usize),
    Blocks(usize),
    /// A two-dimensional grid: `rows` rows of `threads` threads each. CUDA allows at most 65,535 rows.
    Rows {
        threads: usize,
        rows: usize,
    },
}
