//! A witness that the host is still making, so that a backend can start on its first values.

use std::ffi::c_void;

use abi_stable::StableAbi;
use abi_stable::std_types::{RResult, RSlice};

use crate::{Error, Result, Scalar, VariableSet, Witness};

/// A witness whose wide values become available in the order of the variables. Any thread may use it until
/// [`prove_growing`](crate::Backend::prove_growing) returns.
///
/// Both methods wait for the host. They fail if the call is cancelled, or if the host cannot finish the
/// witness. The backend must then return that error.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct GrowingWitness<'a> {
    /// The [`Witness::wide`] of the whole witness, which is known from the start.
    pub wide: VariableSet<'a>,
    values: unsafe extern "C" fn(*const c_void, usize) -> RResult<RSlice<'a, Scalar>, Error>,
    whole: unsafe extern "C" fn(*const c_void) -> RResult<Witness<'a>, Error>,
    source: *const c_void,
}

// SAFETY: `source` is a shared reference to a `Sync` value, and the rest is plain data.
unsafe impl Send for GrowingWitness<'_> {}
// SAFETY: `source` is a shared reference to a `Sync` value, and no method changes a field.
unsafe impl Sync for GrowingWitness<'_> {}

/// The host's side of a [`GrowingWitness`]. A panic in a method aborts the process.
pub trait WitnessSource: Sync {
    /// As [`GrowingWitness::values`].
    fn values(&self, count: usize) -> Result<&[Scalar]>;

    /// As [`GrowingWitness::whole`].
    fn whole(&self) -> Result<Witness<'_>>;
}

impl<'a> GrowingWitness<'a> {
    /// The witness with these `wide` variables, whose values come from `source`.
    pub fn new<S: WitnessSource>(wide: VariableSet<'a>, source: &'a S) -> Self {
        unsafe extern "C" fn values<'a, S: WitnessSource + 'a>(
            source: *const c_void,
            count: usize,
        ) -> RResult<RSlice<'a, Scalar>, Error> {
            // SAFETY: `new` pairs this function with a `&'a S`, and no `GrowingWitness` outlives `'a`.
            unsafe { &*source.cast::<S>() }.values(count).map(RSlice::from).into()
        }
        unsafe extern "C" fn whole<'a, S: WitnessSource + 'a>(
            source: *const c_void,
        ) -> RResult<Witness<'a>, Error> {
            // SAFETY: `new` pairs this function with a `&'a S`, and no `GrowingWitness` outlives `'a`.
            unsafe { &*source.cast::<S>() }.whole().into()
        }
        let source = std::ptr::from_ref(source).cast();
        Self { wide, values: values::<S>, whole: whole::<S>, source }
    }

    /// Waits for the first `count` of the [`Witness::values`], and returns them. If the witness has fewer,
    /// it returns all.
    pub fn values(&self, count: usize) -> Result<&'a [Scalar]> {
        // SAFETY: the fields are private, so `new` set both, and `values` expects this `source`'s type.
        unsafe { (self.values)(self.source, count) }.into_result().map(|values| values.as_slice())
    }

    /// Waits for the whole witness, and returns it.
    pub fn whole(&self) -> Result<Witness<'a>> {
        // SAFETY: the fields are private, so `new` set both, and `whole` expects this `source`'s type.
        unsafe { (self.whole)(self.source) }.into_result()
    }
}
