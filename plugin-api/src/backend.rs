//! The safe traits that a backend implements.

use crate::{
    Call, Circuit, Description, Device, Footprint, G1, G2, Key, Memory, Proof, Result, Scalar,
    Settings, Witness,
};

/// A prover. A value of this type is one open device; dropping it closes the device.
///
/// The host calls it from any of its threads. A panic becomes an error of class
/// [`INTERNAL`](crate::ErrorClass::INTERNAL).
pub trait Backend: Sized + Send + Sync + 'static {
    /// A loaded key. It may borrow from the device and from the host's buffers, which both
    /// outlive it. Dropping it gives its memory back.
    type Key<'a>: Send + Sync;

    /// The backend's identity. This must work on a machine without a device.
    fn describe() -> Description;

    /// The devices that it can open. The error says why there are none.
    fn devices() -> Result<Vec<Device>>;

    /// Opens a device.
    fn open(settings: &Settings<'_>) -> Result<Self>;

    /// The state of the device's own memory. The host may ask at any time, so this must not wait
    /// for a running call.
    fn memory(&self) -> Result<Memory> {
        Ok(Memory::default())
    }

    /// What a key for `circuit` will cost, asked before it is loaded.
    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint>;

    /// Gets ready to prove with `key`. Several keys can be loaded at once.
    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<Self::Key<'a>>;

    /// Proves each of 1 to [`max_batch`](Description::max_batch) witnesses, in their order.
    fn prove(
        &self,
        key: &Self::Key<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>>;

    /// The fixed-base extension, if the backend has it.
    fn fixed_base(&self) -> Option<&dyn FixedBase> {
        None
    }
}

/// Multiples of the standard generators of BLS12-381, from which development keys are made.
///
/// The two slices have one length, and `products[i]` becomes `scalars[i]` times the generator.
/// Nothing here needs to run in constant time.
pub trait FixedBase {
    /// Multiplies the generator of G1.
    fn multiply_g1(&self, scalars: &[Scalar], products: &mut [G1]) -> Result<()>;

    /// Multiplies the generator of G2.
    fn multiply_g2(&self, scalars: &[Scalar], products: &mut [G2]) -> Result<()>;
}
