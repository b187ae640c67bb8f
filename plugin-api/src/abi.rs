//! The function tables that cross the library boundary. The host calls them. A backend does not write them
//! by hand: [`export_backend!`](crate::export_backend) generates them.
//!
//! abi_stable refuses a library whose table is shorter than the host's, so these tables never grow.

use std::ffi::c_void;

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RResult, RSlice, RSliceMut, RStr, RVec};
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};

pub use crate::export::{OnBase, device, guard, header, into_device_handle, module};
use crate::{
    Call, Circuit, CosetKey, DerivedKey, Description, Device, Error, Estimate, Footprint, G1, G2,
    GrowingWitness, Key, Loading, Memory, Options, Proof, Scalar, Settings, Slab, VariableSet,
    Witness,
};

/// The symbol under which a library exports its abi_stable [`LibHeader`].
pub const SYMBOL: &str = "proofbay_backend";
#[doc(no_inline)]
pub use abi_stable::library::LibHeader;

/// An open device. The backend owns what it points to, from `open` until `close`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct DeviceHandle(pub *mut c_void);

/// A loaded key. The backend owns what it points to, from `load_key` until `drop_key`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct KeyHandle(pub *mut c_void);

/// The root table. Each entry corresponds to the [`Backend`](crate::Backend) method of the same name,
/// except `close` and `drop_key`, which drop the device and the key. No entry unwinds.
///
/// # Safety
///
/// The caller must pass only live handles that came from this table, and must pass a key only with the
/// device that loaded it. Every argument must meet the guarantees in its type's documentation.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = ModuleRef, prefix_fields = ModuleFields)))]
pub struct Module {
    /// Returns the backend's identity.
    pub describe: extern "C" fn() -> RResult<Description, Error>,
    /// Lists the devices that the backend can open.
    pub devices: extern "C" fn() -> RResult<RVec<Device>, Error>,
    /// Opens a device.
    pub open: extern "C" fn(&Settings<'_>) -> RResult<DeviceHandle, Error>,
    /// Closes a device that has no key loaded and no call running. The handle is dead afterwards,
    /// whatever the result.
    pub close: unsafe extern "C" fn(DeviceHandle) -> RResult<(), Error>,
    /// Reports how much of the device's own memory is held and free.
    pub memory: unsafe extern "C" fn(DeviceHandle) -> RResult<Memory, Error>,
    /// Reports how much memory a key for the circuit will need.
    pub footprint: unsafe extern "C" fn(DeviceHandle, &Circuit<'_>) -> RResult<Footprint, Error>,
    /// Loads a key. Its buffers must stay valid and unchanged until `drop_key` returns.
    pub load_key: unsafe extern "C" fn(DeviceHandle, &Key<'_>) -> RResult<KeyHandle, Error>,
    /// Drops a key that no call is using. The handle is dead afterwards, whatever the result.
    pub drop_key: unsafe extern "C" fn(DeviceHandle, KeyHandle) -> RResult<(), Error>,
    /// Proves a batch.
    pub prove: unsafe extern "C" fn(
        DeviceHandle,
        KeyHandle,
        RSlice<'_, Witness<'_>>,
        &Call<'_>,
    ) -> RResult<RVec<Proof>, Error>,
    /// Returns the table of the extension with this name, or null. A name always stands for the same type
    /// of table, and the table lives as long as the process.
    ///
    /// A null handle asks for a library-level extension, which can be looked up without an open device.
    #[sabi(last_prefix_field)]
    pub extension: unsafe extern "C" fn(DeviceHandle, RStr<'_>) -> *const c_void,
}

impl RootModule for ModuleRef {
    declare_root_module_statics! {ModuleRef}
    const BASE_NAME: &'static str = SYMBOL;
    const NAME: &'static str = SYMBOL;
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// An extension that a backend defines itself, for [`Backend::extension`](crate::Backend::extension).
#[derive(Clone, Copy)]
pub struct Extension(pub(crate) *const c_void);

impl Extension {
    /// # Safety
    ///
    /// `table` must have the type that the host expects for the extension's name. None of its functions may
    /// unwind.
    pub unsafe fn new<T: Sync>(table: &'static T) -> Self {
        Self(std::ptr::from_ref(table).cast())
    }
}

/// The extension for loading a key with a [`Loading`]. It is a library-level extension.
#[repr(C)]
#[derive(StableAbi)]
pub struct LoadingTable {
    /// Like [`Module::load_key`]. The third argument is the [`DerivedKey::in_l`] of a derived key, and
    /// `None` for a plain key. The host passes a derived key only to a backend that has a
    /// [`DerivedKeyTable`].
    pub load_key: unsafe extern "C" fn(
        DeviceHandle,
        &Key<'_>,
        Option<&VariableSet<'_>>,
        &Loading<'_>,
    ) -> RResult<KeyHandle, Error>,
}

impl LoadingTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/loading/1";
}

/// The table of [`Backend::estimate`](crate::Backend::estimate). It is a library-level extension.
#[repr(C)]
#[derive(StableAbi)]
pub struct EstimateTable {
    /// The arguments are the circuit, the options, and the size of the device's memory in bytes.
    pub estimate: unsafe extern "C" fn(&Circuit<'_>, &Options<'_>, u64) -> RResult<Estimate, Error>,
}

impl EstimateTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/estimate/1";
}

/// The table of the [`FixedBase`](crate::FixedBase) extension. The caller owns both slices, and
/// lends them until the call returns.
#[repr(C)]
#[derive(StableAbi)]
pub struct FixedBaseTable {
    /// Multiplies the generator of G1.
    pub multiply_g1: unsafe extern "C" fn(
        DeviceHandle,
        RSlice<'_, Scalar>,
        RSliceMut<'_, G1>,
    ) -> RResult<(), Error>,
    /// Multiplies the generator of G2.
    pub multiply_g2: unsafe extern "C" fn(
        DeviceHandle,
        RSlice<'_, Scalar>,
        RSliceMut<'_, G2>,
    ) -> RResult<(), Error>,
}

impl FixedBaseTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/fixed-base/1";
}

/// The table of a backend that accepts [`DerivedKey`]s. It is a library-level extension.
#[repr(C)]
#[derive(StableAbi)]
pub struct DerivedKeyTable {
    /// Like [`Module::load_key`]. `prove` and `drop_key` accept the returned handle like any other.
    pub load_key: unsafe extern "C" fn(DeviceHandle, &DerivedKey<'_>) -> RResult<KeyHandle, Error>,
}

impl DerivedKeyTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/derived-key/1";
}

/// The table of a backend that accepts [`CosetKey`]s. It is a library-level extension.
#[repr(C)]
#[derive(StableAbi)]
pub struct CosetKeyTable {
    /// Like [`Module::load_key`]. `prove` and `drop_key` accept the returned handle like any other.
    pub load_key: unsafe extern "C" fn(
        DeviceHandle,
        &CosetKey<'_>,
        &Loading<'_>,
    ) -> RResult<KeyHandle, Error>,
}

impl CosetKeyTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/coset-key/1";
}

/// The table of a backend that can start on a [`GrowingWitness`]. It is a library-level extension.
#[repr(C)]
#[derive(StableAbi)]
pub struct GrowingWitnessTable {
    /// Like [`Module::prove`], for one witness.
    pub prove: unsafe extern "C" fn(
        DeviceHandle,
        KeyHandle,
        &GrowingWitness<'_>,
        &Call<'_>,
    ) -> RResult<Proof, Error>,
}

impl GrowingWitnessTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/growing-witness/1";
}

/// The table of the [`Butterflies`](crate::Butterflies) extension. The caller owns the slices, and
/// lends them until the call returns.
#[repr(C)]
#[derive(StableAbi)]
pub struct ButterfliesTable<P = G1> {
    /// The slices are x, y and the twiddles, in that order.
    pub apply: unsafe extern "C" fn(
        DeviceHandle,
        RSliceMut<'_, P>,
        RSliceMut<'_, P>,
        RSlice<'_, Scalar>,
    ) -> RResult<(), Error>,
}

impl ButterfliesTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/butterflies/1";
    /// The name under which [`Module::extension`] returns a `ButterfliesTable<G2>`.
    pub const G2_NAME: &str = "proofbay/butterflies-g2/1";
}

/// The symbol that holds the name of a library's base backend, as a NUL-terminated string. The host reads
/// the name from the library's file, without running the library.
pub const BASE_SYMBOL: &str = "proofbay_base";

/// The table of a library that replaces the MSM of its base backend. It is a library-level extension. Each
/// entry calls the [`DeviceMsm`](crate::DeviceMsm) method of the same name.
#[repr(C)]
pub struct DeviceMsmTable {
    /// Returns `usize::MAX` to decline slabs of this size.
    pub workspace_bytes: unsafe extern "C" fn(DeviceHandle, usize) -> usize,
    /// Fails with [`UNSUPPORTED`](crate::ErrorClass::UNSUPPORTED) to decline the slab.
    pub msm_g1: unsafe extern "C" fn(DeviceHandle, &Slab<'_>) -> RResult<G1, Error>,
}

impl DeviceMsmTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/device-msm/1";
}

/// The table of a backend that can serve as a base: its MSM in G1 can be replaced by another library's. It
/// is a library-level extension. The first argument of each entry is an open device of the base.
#[repr(C)]
pub struct BaseTable {
    /// Makes the device's CUDA context current on this thread. The host calls this before the other
    /// library's `open` and `close`.
    pub make_current: unsafe extern "C" fn(DeviceHandle) -> RResult<(), Error>,
    /// Redirects the device's MSMs in G1 to an open device of the other library, which is the last
    /// argument. The host calls this once, before it loads any key. It closes the other library's device
    /// only when no call to the base's device remains but `close`.
    pub replace_msm: unsafe extern "C" fn(DeviceHandle, &'static DeviceMsmTable, DeviceHandle),
    /// Uploads the points and their scalars, and computes their MSM once for each [`MsmRun`] in the output
    /// slice.
    ///
    /// The other library gets all terms as one slab, with guard bytes around the buffers. The call fails if
    /// the library changes the guard bytes or its inputs. It fails with
    /// [`UNSUPPORTED`](crate::ErrorClass::UNSUPPORTED) if the library declines the slab.
    pub run_msm: unsafe extern "C" fn(
        DeviceHandle,
        MsmKernel,
        RSlice<'_, G1>,
        RSlice<'_, Scalar>,
        RSliceMut<'_, MsmRun>,
        &Call<'_>,
    ) -> RResult<(), Error>,
}

impl BaseTable {
    /// The name under which [`Module::extension`] returns this table.
    pub const NAME: &str = "proofbay/base/1";
}

/// Selects which implementation of the MSM [`BaseTable::run_msm`] runs.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MsmKernel(pub u32);

impl MsmKernel {
    /// The base backend's own MSM.
    pub const BASE: Self = Self(0);
    /// The MSM that was installed with [`BaseTable::replace_msm`].
    pub const REPLACEMENT: Self = Self(1);
}

/// The result of one MSM of [`BaseTable::run_msm`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MsmRun {
    /// The sum.
    pub sum: G1,
    /// How long the MSM took, from when the terms were on the card until the sum was known.
    pub nanoseconds: u64,
    /// The longest time that the replacement ran without yielding. It is 0 for the base's own MSM.
    pub unyielding_nanoseconds: u64,
}
