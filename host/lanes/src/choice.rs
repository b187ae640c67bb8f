//! Which arithmetic a thread uses.

use std::cell::Cell;
use std::sync::LazyLock;

/// A way to compute on [`Lanes`](crate::Lanes).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// AVX-512 IFMA.
    Ifma,
    /// blst's arithmetic on one element at a time, which runs on any processor.
    Portable,
}

thread_local!(static CURRENT: Cell<Arithmetic> = Cell::new(Arithmetic::usual()));

impl Arithmetic {
    /// The default: the fastest arithmetic that the processor supports, unless
    /// `PROOFBAY_ARITHMETIC` is `portable`.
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

    /// Whether this processor supports the arithmetic.
    #[inline(always)]
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self == Self::Portable || is_x86_feature_detected!("avx512ifma");
        #[cfg(not(target_arch = "x86_64"))]
        return self == Self::Portable;
    }

    /// Makes this thread use the arithmetic from now on. Panics unless it [is
    /// available](Self::is_available).
    pub fn use_on_this_thread(self) {
        assert!(self.is_available());
        CURRENT.set(self);
    }
}

/// Runs `work` if this thread uses IFMA, and otherwise returns `None`. Code that is inlined into
/// `work` is compiled with AVX-512 enabled.
#[inline]
pub fn with_ifma<T>(work: impl FnOnce() -> T) -> Option<T> {
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx512ifma"))]
    unsafe fn run<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: `CURRENT` is set to `Ifma` only after checking that the processor supports IFMA.
    (CURRENT.get() == Arithmetic::Ifma).then(|| unsafe { run(work) })
}
