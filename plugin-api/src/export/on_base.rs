//! Turns a [`DeviceMsm`] into a library that the host can load.

use abi_stable::std_types::RResult;

use super::{device, guard};
use crate::abi::{DeviceHandle, DeviceMsmTable, Extension};
use crate::{
    Backend, Call, Capabilities, Circuit, Description, Device, DeviceMsm, Error, ErrorClass,
    Footprint, G1, Key, Proof, Result, Settings, Slab, Witness,
};

/// Makes a `cdylib` crate a proofbay backend that replaces one kernel of its base. It takes the type
/// that implements [`DeviceMsm`], and the base's name: `export_device_msm!(MyMsm, base = "cuda");`
#[macro_export]
macro_rules! export_device_msm {
    ($msm:ty, base = $base:literal) => {
        $crate::export_backend!($crate::abi::OnBase<$msm>);

        #[unsafe(export_name = "proofbay_base")]
        static PROOFBAY_BASE: [u8; $base.len() + 1] =
            *concat!($base, "\0").as_bytes().first_chunk().unwrap();
    };
}

/// The [`Backend`] that [`export_device_msm!`] exports. It has no devices and no keys, since the host asks
/// the base for those.
#[doc(hidden)]
pub struct OnBase<M>(M);

impl<M: DeviceMsm> Backend for OnBase<M> {
    type Key<'a> = ();

    fn describe() -> Description {
        Description {
            name: M::NAME.into(),
            version: M::VERSION.into(),
            capabilities: Capabilities::NONE,
            max_batch: 1,
            options: M::options().into(),
        }
    }

    fn devices() -> Result<Vec<Device>> {
        needs_base()
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        M::open(settings).map(Self)
    }

    fn footprint(&self, _: &Circuit<'_>) -> Result<Footprint> {
        needs_base()
    }

    fn load_key<'a>(&'a self, _: Key<'a>) -> Result<()> {
        needs_base()
    }

    fn prove(&self, (): &(), _: &[Witness<'_>], _: &Call<'_>) -> Result<Vec<Proof>> {
        needs_base()
    }

    fn extension(_: Option<&Self>, name: &str) -> Option<Extension> {
        let table = &DeviceMsmTable { workspace_bytes: workspace_bytes::<M>, msm_g1: msm_g1::<M> };
        // SAFETY: `DeviceMsmTable::NAME` stands for this type of table, and both functions catch panics.
        (name == DeviceMsmTable::NAME).then(|| unsafe { Extension::new(table) })
    }
}

fn needs_base<T>() -> Result<T> {
    let message = "this library replaces one kernel of a base backend, which this host cannot do; upgrade proofbay";
    Err(Error::new(ErrorClass::UNSUPPORTED, message))
}

unsafe extern "C" fn workspace_bytes<M: DeviceMsm>(handle: DeviceHandle, count: usize) -> usize {
    // SAFETY: the caller passes a live handle of this library.
    let OnBase(msm) = unsafe { device::<OnBase<M>>(handle) };
    guard(|| Ok(msm.workspace_bytes(count))).unwrap_or(None).unwrap_or(usize::MAX)
}

unsafe extern "C" fn msm_g1<M: DeviceMsm>(
    handle: DeviceHandle,
    slab: &Slab<'_>,
) -> RResult<G1, Error> {
    // SAFETY: the caller passes a live handle of this library.
    let OnBase(msm) = unsafe { device::<OnBase<M>>(handle) };
    let declined = || Error::new(ErrorClass::UNSUPPORTED, "the library declines the slab");
    guard(|| msm.msm_g1(slab)?.ok_or_else(declined))
}
