//! The function tables that cross the library boundary. Hosts call them; backends get theirs from
//! [`export_backend!`](crate::export_backend).
//!
//! abi_stable refuses a library whose table is shorter than the host's, so these never grow.

use std::ffi::c_void;

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RResult, RSlice, RSliceMut, RStr, RVec};
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};

pub use crate::export::{OnBase, device, guard, header, into_device_handle, module};
use crate::{
    Call, Circuit, CosetKey, DerivedKey, Description, Device, Error, Estimate, Footprint, G1, G2,
    Key, Loading, Memory, Options, Proof, Scalar, Settings, Slab, VariableSet, Witness,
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

/// The root table. Each entry is the [`Backend`](crate::Backend) method of its name, and none
/// unwinds.
///
/// # Safety
///
/// A caller passes only live handles that came from this table, a key only with the device that
/// loaded it, and data that is as its type describes.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = ModuleRef, prefix_fields = ModuleFields)))]
pub struct Module {
    /// The backend's identity.
    pub describe: extern "C" fn() -> RResult<Description, Error>,
    /// The devices that it can open.
    pub devices: extern "C" fn() -> RResult<RVec<Device>, Error>,
    /// Opens a device.
    pub open: extern "C" fn(&Settings<'_>) -> RResult<DeviceHandle, Error>,
    /// Closes a device that has no key loaded and no call running. The handle is dead afterwards,
    /// whatever the result.
    pub close: unsafe extern "C" fn(DeviceHandle) -> RResult<(), Error>,
    /// The state of the device's own memory.
    pub memory: unsafe extern "C" fn(DeviceHandle) -> RResult<Memory, Error>,
    /// What a key will cost.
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
    /// The table of the extension with this name, or null. A name fixes its table's type for
    /// ever, and the table lives as long as the process. A null handle asks for an extension of the
    /// library itself, which needs no open device.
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
    /// `table` has the type that the name under which it is returned stands for. None of its
    /// functions unwinds.
    pub unsafe fn new<T: Sync>(table: &'static T) -> Self {
        Self(std::ptr::from_ref(table).cast())
    }
}

/// The table of a backend that takes a [`Loading`]. It is an extension of the library itself.
#[repr(C)]
#[derive(StableAbi)]
pub struct LoadingTable {
    /// As [`Module::load_key`]. A derived key comes with its [`DerivedKey::in_l`], and only to a
    /// backend that has a [`DerivedKeyTable`].
    pub load_key: unsafe extern "C" fn(
        DeviceHandle,
        &Key<'_>,
        Option<&VariableSet<'_>>,
        &Loading<'_>,
    ) -> RResult<KeyHandle, Error>,
}

impl LoadingTable {
    /// The name that [`Module::extension`] knows it by.
    pub const NAME: &str = "proofbay/loading/1";
}

/// The table of [`Backend::estimate`](crate::Backend::estimate). It is an extension of the library itself.
#[repr(C)]
#[derive(StableAbi)]
pub struct EstimateTable {
    /// Takes the circuit, the options and the bytes of the device's memory.
    pub estimate: unsafe extern "C" fn(&Circuit<'_>, &Options<'_>, u64) -> RResult<Estimate, Error>,
}

impl EstimateTable {
    /// The name that [`Module::extension`] knows it by.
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
    /// The name that [`Module::extension`] knows it by.
    pub const NAME: &str = "proofbay/fixed-base/1";
}

/// The table of a backend that takes [`DerivedKey`]s. It is an extension of the library itself.
#[repr(C)]
#[derive(StableAbi)]
pub struct DerivedKeyTable {
    /// As [`Module::load_key`]. The handle is proved with and dropped like any other.
    pub load_key: unsafe extern "C" fn(DeviceHandle, &DerivedKey<'_>) -> RResult<KeyHandle, Error>,
}

impl DerivedKeyTable {
    /// The name that [`Module::extension`] knows it by.
    pub const NAME: &str = "proofbay/derived-key/1";
}

/// The table of a backend that takes [`CosetKey`]s. It is an extension of the library itself.
#[repr(C)]
#[derive(StableAbi)]
pub struct CosetKeyTable {
    /// As [`Module::load_key`]. The handle is proved with and dropped like any other.
    pub load_key: unsafe extern "C" fn(
        DeviceHandle,
        &CosetKey<'_>,
        &Loading<'_>,
    ) -> RResult<KeyHandle, Error>,
}

impl CosetKeyTable {
    /// The name that [`Module::extension`] knows it by.
    pub const NAME: &str = "proofbay/coset-key/1";
}

/// The table of the [`Butterflies`](crate::Butterflies) extension. The caller owns the slices, and
/// lends them until the call returns.
#[repr(C)]
#[derive(StableAbi)]
pub struct ButterfliesTable<P = G1> {
    /// Takes x, y and the twiddles.
    pub apply: unsafe extern "C" fn(
        DeviceHandle,
        RSliceMut<'_, P>,
        RSliceMut<'_, P>,
        RSlice<'_, Scalar>,
    ) -> RResult<(), Error>,
}

impl ButterfliesTable {
    /// The name that [`Module::extension`] knows it by.
    pub const NAME: &str = "proofbay/butterflies/1";
    /// The name of a `ButterfliesTable<G2>`.
    pub const G2_NAME: &str = "proofbay/butterflies-g2/1";
}

/// The symbol that holds the name of a library's base, as bytes that end in a zero. The host reads it
/// from the library's file.
pub const BASE_SYMBOL: &str = "proofbay_base";

/// The table of a library that replaces its base's MSM. It is an extension of the library itself, and
/// each entry is the [`DeviceMsm`](crate::DeviceMsm) method of its name.
#[repr(C)]
pub struct DeviceMsmTable {
    /// Gives `usize::MAX` to decline.
    pub workspace_bytes: unsafe extern "C" fn(DeviceHandle, usize) -> usize,
    /// Fails with [`UNSUPPORTED`](crate::ErrorClass::UNSUPPORTED) to decline.
    pub msm_g1: unsafe extern "C" fn(DeviceHandle, &Slab<'_>) -> RResult<G1, Error>,
}

impl DeviceMsmTable {
    /// The name that [`Module::extension`] knows it by.
    pub const NAME: &str = "proofbay/device-msm/1";
}

/// The table of a backend that can be another library's base. It is an extension of the library itself.
/// The first argument of each entry is an open device of the base.
#[repr(C)]
pub struct BaseTable {
    /// Makes the device's context current on this thread, for the other library's `open` and `close`.
    pub make_current: unsafe extern "C" fn(DeviceHandle) -> RResult<(), Error>,
    /// Sends the device's MSMs in G1 to an open device of the other library. The host calls this once,
    /// before it loads a key, and closes that device only after its last call to the base.
    pub replace_msm: unsafe extern "C" fn(DeviceHandle, &'static DeviceMsmTable, DeviceHandle),
    /// Uploads the bases and their scalars, and computes their MSM once for each of the runs.
    ///
    /// The other library gets all terms as one slab, between guard bytes. The call fails if the library
    /// changes the guard bytes or its inputs, and with [`UNSUPPORTED`](crate::ErrorClass::UNSUPPORTED)
    /// if the library declines.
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
    /// The name that [`Module::extension`] knows it by.
    pub const NAME: &str = "proofbay/base/1";
}

/// Whose MSM [`BaseTable::run_msm`] runs.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MsmKernel(pub u32);

impl MsmKernel {
    /// The base's own.
    pub const BASE: Self = Self(0);
    /// The one from [`BaseTable::replace_msm`].
    pub const REPLACEMENT: Self = Self(1);
}

/// The result of one MSM of [`BaseTable::run_msm`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MsmRun {
    /// The sum.
    pub sum: G1,
    /// The MSM's time, from terms that are on the card to the sum.
    pub nanoseconds: u64,
    /// The longest time in which a replacement did not yield. It is 0 for the base's own MSM.
    pub unyielding_nanoseconds: u64,
}
