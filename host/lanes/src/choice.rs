//! Which arithmetic a thread uses.

use std::cell::Cell;
use std::sync::LazyLock;

/// A way to compute on [`Lanes`](crate::Lanes).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// AVX-512 IFMA.
    Ifma,
    /// Any processor's.
    Portable,
}

thread_local!(static CURRENT: Cell<Arithmetic> = Cell::new(Arithmetic::usual()));

impl Arithmetic {
    /// The fastest that the processor has, unless `PROOFBAY_ARITHMETIC` is `portable`.
    pub fn usual() -> Self {
        static USUAL: LazyLock<Arithmetic> = LazyLock::new(|| {
            let wanted = std::env::var("PROOFBAY_ARITHMETIC").unwrap_or_default();
            match Arithmetic::Ifma.is_available() && !wanted.eq_ignore_ascii_case("portable") {
                true => Arithmetic::Ifma,
                false => Arithmetic::Portable,
            }
        });
        *USUAL
    }

    /// Whether this processor has it.
    #[inline(always)]
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self == Self::Portable || is_x86_feature_detected!("avx512ifma");
        #[cfg(not(target_arch = "x86_64"))]
        return self == Self::Portable;
    }

    /// Has this thread use it from now on. It panics unless it [is available](Self::is_available).
    pub fn use_on_this_thread(self) {
        assert!(self.is_available());
        CURRENT.set(self);
    }
}

/// Runs `work` if this thread uses IFMA. What is inlined into it is compiled for AVX-512.
#[inline]
pub fn with_ifma<T>(work: impl FnOnce() -> T) -> Option<T> {
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx512ifma"))]
    unsafe fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: a thread uses IFMA only where the processor has it.
    (CURRENT.get() == Arithmetic::Ifma).then(|| unsafe { run(work) })
}
