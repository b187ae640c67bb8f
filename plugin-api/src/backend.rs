//! The safe traits that a backend implements.

use crate::abi::Extension;
use crate::{
    Call, Circuit, CosetKey, DerivedKey, Description, Device, Error, ErrorClass, Estimate,
    Footprint, G1, G2, Key, Loading, Memory, Options, Proof, Result, Scalar, Settings, VariableSet,
    Witness,
};

/// A prover. A value of this type is one open device; dropping it closes the device.
///
/// The host calls it from any of its threads. A panic becomes an error of class
/// [`INTERNAL`](crate::ErrorClass::INTERNAL).
pub trait Backend: Sized + Send + Sync + 'static {
    /// A loaded key. It may borrow from the device and from the host's buffers, which both
    /// outlive it. Dropping it gives its memory back.
    type Key<'a>: Send + Sync;

    /// Whether it implements [`Self::load_derived_key`].
    const TAKES_DERIVED_KEYS: bool = false;

    /// Whether it implements [`Self::load_coset_key`].
    const TAKES_COSET_KEYS: bool = false;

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

    /// What a key for `circuit` will cost, asked before it is loaded. If the device can never hold
    /// it, this may fail with [`ErrorClass::UNSUPPORTED`], and the host then reads no key.
    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint>;

    /// What that key would cost on a device of `memory_bytes`. This must work on a machine without
    /// a device.
    fn estimate(
        circuit: &Circuit<'_>,
        options: &Options<'_>,
        memory_bytes: u64,
    ) -> Result<Estimate> {
        let _ = (circuit, options, memory_bytes);
        Err(Error::new(ErrorClass::UNSUPPORTED, "this backend gives no estimates"))
    }

    /// Gets ready to prove with `key`. Several keys can be loaded at once.
    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<Self::Key<'a>>;

    /// As [`Self::load_key`], for a key in derived form. Its footprint is taken to be the same.
    fn load_derived_key<'a>(&'a self, key: DerivedKey<'a>) -> Result<Self::Key<'a>> {
        let _ = key;
        Err(Error::new(ErrorClass::UNSUPPORTED, "this backend takes no derived keys"))
    }

    /// What a newer host calls in place of those two: a derived key comes with its `in_l`. Implement
    /// it to report progress, to be cancelled, to cache precomputation, or to page-lock a key.
    fn load_key_with<'a>(
        &'a self,
        key: Key<'a>,
        in_l: Option<VariableSet<'a>>,
        loading: &Loading<'_>,
    ) -> Result<Self::Key<'a>> {
        let _ = loading;
        match in_l {
            Some(in_l) => self.load_derived_key(DerivedKey { key, in_l }),
            None => self.load_key(key),
        }
    }

    /// As [`Self::load_key_with`], for a key in coset form. Its footprint is taken to be the same.
    fn load_coset_key<'a>(
        &'a self,
        key: CosetKey<'a>,
        loading: &Loading<'_>,
    ) -> Result<Self::Key<'a>> {
        let _ = (key, loading);
        Err(Error::new(ErrorClass::UNSUPPORTED, "this backend takes no coset keys"))
    }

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

    /// The butterflies extension, if the backend has it.
    fn butterflies(&self) -> Option<&dyn Butterflies> {
        None
    }

    /// The butterflies extension for G2, if the backend has it.
    fn butterflies_g2(&self) -> Option<&dyn Butterflies<G2>> {
        None
    }

    /// An extension that this crate does not know, of an open device or of the library itself. Its
    /// functions get the device back from its handle with [`abi::device`](crate::abi::device).
    fn extension(device: Option<&Self>, name: &str) -> Option<Extension> {
        let _ = (device, name);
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

/// The step of an NTT over points. A [`DerivedKey`] is made from those in G1, and a key from powers of
/// tau from those in both groups.
pub trait Butterflies<P = G1>: Sync {
    /// Replaces each `x[i]` and `y[i]` with x + w·y and x − w·y, where w is `twiddles[i]`.
    ///
    /// The three slices have one length. Any point can be at infinity, and the rest are in the
    /// subgroup of order r. Nothing here needs to run in constant time.
    fn apply(&self, x: &mut [P], y: &mut [P], twiddles: &[Scalar]) -> Result<()>;
}
