//! The safe traits that a backend implements.

use crate::abi::Extension;
use crate::{
    Call, Circuit, CosetKey, DerivedKey, Description, Device, Error, ErrorClass, Estimate,
    Footprint, G1, G2, GrowingWitness, Key, Loading, Memory, Options, Proof, Result, Scalar,
    Settings, VariableSet, Witness,
};

/// A prover. A value of this type is one open device; dropping it closes the device.
///
/// The host may call the methods from any of its threads. A panic becomes an error of class
/// [`INTERNAL`](crate::ErrorClass::INTERNAL).
pub trait Backend: Sized + Send + Sync + 'static {
    /// A loaded key. It may borrow from the device and from the host's buffers, which both
    /// outlive it. Dropping it gives its memory back.
    type Key<'a>: Send + Sync;

    /// Whether the backend implements [`Self::load_derived_key`].
    const TAKES_DERIVED_KEYS: bool = false;

    /// Whether the backend implements [`Self::load_coset_key`].
    const TAKES_COSET_KEYS: bool = false;

    /// Whether the host may call [`Self::prove_growing`].
    const TAKES_GROWING_WITNESSES: bool = false;

    /// The backend's identity. This must work on a machine without a device.
    fn describe() -> Description;

    /// Lists the devices that the backend can open. If there are none, return an error that says why.
    fn devices() -> Result<Vec<Device>>;

    /// Opens a device.
    fn open(settings: &Settings<'_>) -> Result<Self>;

    /// Reports how much of the device's own memory is held and free. The host may ask at any time, so this
    /// must not wait for a running call.
    fn memory(&self) -> Result<Memory> {
        Ok(Memory::default())
    }

    /// Reports how much memory a key for `circuit` will need. The host asks before it loads the key. If the
    /// device can never hold the key, this may fail with [`ErrorClass::UNSUPPORTED`], and the host then
    /// does not read the key at all.
    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint>;

    /// Estimates how much memory a key for `circuit` would need on a device with `memory_bytes` of memory.
    /// This must work on a machine without a device.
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

    /// Like [`Self::load_key`], for a key in derived form. The host assumes that [`Self::footprint`] holds
    /// for this form too.
    fn load_derived_key<'a>(&'a self, key: DerivedKey<'a>) -> Result<Self::Key<'a>> {
        let _ = key;
        Err(Error::new(ErrorClass::UNSUPPORTED, "this backend takes no derived keys"))
    }

    /// A host that knows [`Loading`] calls this instead of [`Self::load_key`] and
    /// [`Self::load_derived_key`]. `in_l` is `Some` if the key is derived.
    ///
    /// Implement it to report progress, to support cancellation, to cache precomputation, or to page-lock a
    /// key.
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

    /// Like [`Self::load_key_with`], for a key in coset form. The host assumes that [`Self::footprint`]
    /// holds for this form too.
    fn load_coset_key<'a>(
        &'a self,
        key: CosetKey<'a>,
        loading: &Loading<'_>,
    ) -> Result<Self::Key<'a>> {
        let _ = (key, loading);
        Err(Error::new(ErrorClass::UNSUPPORTED, "this backend takes no coset keys"))
    }

    /// Returns a proof for each witness, in the same order. There are 1 to
    /// [`max_batch`](Description::max_batch) witnesses.
    fn prove(
        &self,
        key: &Self::Key<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>>;

    /// Like [`Self::prove`], for one witness that the host is still making. The host calls this when the
    /// device would otherwise be idle, so the backend gains time by starting on the first values.
    fn prove_growing(
        &self,
        key: &Self::Key<'_>,
        witness: &GrowingWitness<'_>,
        call: &Call<'_>,
    ) -> Result<Proof> {
        Ok(self.prove(key, &[witness.whole()?], call)?[0])
    }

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

    /// Looks up an extension that this crate does not define. `device` is `None` when the host asks for a
    /// library-level extension. The extension's functions can turn a device handle back into `&Self` with
    /// [`abi::device`](crate::abi::device).
    fn extension(device: Option<&Self>, name: &str) -> Option<Extension> {
        let _ = (device, name);
        None
    }
}

/// Computes multiples of the standard generators of BLS12-381. The host makes development keys with it.
///
/// The two slices have the same length, and `products[i]` becomes `scalars[i]` times the generator. Nothing
/// here needs to run in constant time.
pub trait FixedBase {
    /// Multiplies the generator of G1.
    fn multiply_g1(&self, scalars: &[Scalar], products: &mut [G1]) -> Result<()>;

    /// Multiplies the generator of G2.
    fn multiply_g2(&self, scalars: &[Scalar], products: &mut [G2]) -> Result<()>;
}

/// The butterfly step of an NTT over curve points. The host uses butterflies in G1 to make a
/// [`DerivedKey`], and butterflies in both groups to make a key from powers of tau.
pub trait Butterflies<P = G1>: Sync {
    /// Replaces each `x[i]` and `y[i]` with x + w·y and x − w·y, where w is `twiddles[i]`.
    ///
    /// The three slices have the same length. Any point can be at infinity, and all others are in the
    /// subgroup of order r. Nothing here needs to run in constant time.
    fn apply(&self, x: &mut [P], y: &mut [P], twiddles: &[Scalar]) -> Result<()>;
}
