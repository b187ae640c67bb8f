//! Cases for the MSM with which a library replaces its base's, called directly and not in a proof. The
//! base puts guard bytes around each buffer, and checks that the inputs stay unchanged.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use proofbay_plugin_api::abi::MsmKernel;
use proofbay_plugin_api::{Call, Error, ErrorClass, G1, Priority};
use proofbay_runtime::OpenDevice;

use super::{Case, Subject, Unclaimed};
use crate::terms::{Sizes, Terms, check_each_size, sample};
use crate::{KeyPoints, Values};

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("kernel::device_msm", |subject| {
            each_size(subject, Sizes { powers: 5..=11, thorough_power: 11 })
        }),
        Case::new("kernel::device_msm_at_size", |subject| {
            each_size(subject, Sizes { powers: 12..=22, thorough_power: 18 })
        }),
        Case::new("kernel::device_msm_cancelled", cancelled),
    ]
}

/// The case for `--large`. Its last size exceeds the largest slab that a base passes by default.
pub(super) fn large_case() -> Case {
    Case::new("kernel::device_msm", |subject| {
        each_size(subject, Sizes { powers: 23..=25, thorough_power: 18 })
    })
}

/// The library's MSM on an open device.
struct Kernel {
    device: Arc<OpenDevice>,
    has_taken_a_slab: AtomicBool,
}

impl Kernel {
    fn open(subject: &Subject) -> Result<Self> {
        ensure!(subject.library.base().is_some(), Unclaimed);
        Ok(Self { device: subject.open()?, has_taken_a_slab: false.into() })
    }

    /// The library's sum of the first `size` terms. The list is empty if the library declines the slab.
    fn sums(&self, terms: &Terms<G1>, size: usize, is_cancelled: bool) -> Result<Vec<G1>> {
        let cancel = AtomicBool::new(is_cancelled);
        let call = Call::new(Priority::NORMAL, &cancel, &|_| ());
        let runs = terms.run_on_card(&self.device, MsmKernel::REPLACEMENT, size, 1, &call)?;
        self.has_taken_a_slab.fetch_or(!runs.is_empty(), Ordering::Relaxed);
        Ok(runs.iter().map(|run| run.sum).collect())
    }

    /// Fails with [`Unclaimed`] if the library has declined every slab. Such a case has tested nothing,
    /// and must not count as passed.
    fn finish(self) -> Result<()> {
        ensure!(self.has_taken_a_slab.into_inner(), Unclaimed);
        Ok(())
    }
}

fn each_size(subject: &Subject, sizes: Sizes) -> Result<()> {
    let kernel = Kernel::open(subject)?;
    check_each_size(sizes, subject.seed, |terms, size| kernel.sums(terms, size, false))?;
    kernel.finish()
}

/// In a cancelled call, the slab's `yield` always fails. A library that yields must return that status,
/// and one that has finished without yielding must give the right sum.
fn cancelled(subject: &Subject) -> Result<()> {
    const SIZE: usize = 3000;
    let kernel = Kernel::open(subject)?;
    let mut terms =
        Terms::new(KeyPoints::Distinct, sample(Values::Dense, SIZE, subject.seed), subject.seed);
    let is_cancellation = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|error: &Error| error.class == ErrorClass::CANCELLED)
    };
    match terms.check(SIZE, || kernel.sums(&terms, SIZE, true)) {
        Err(error) if is_cancellation(&error) => {}
        outcome => outcome
            .context("in a cancelled call, which must end with the status that yield gave")?,
    }
    terms.replace_points(!subject.seed);
    terms.check(SIZE, || kernel.sums(&terms, SIZE, false)).context("after a cancelled call")?;
    kernel.finish()
}
