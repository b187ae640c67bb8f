//! Turns a safe [`Backend`] into the raw tables of [`abi`](crate::abi).

mod extensions;
mod on_base;

use std::panic::{AssertUnwindSafe, catch_unwind};

use abi_stable::library::{CheckTypeLayout, LibHeader, RootModuleResult};
use abi_stable::prefix_type::{PrefixRefTrait, PrefixTypeTrait};
use abi_stable::std_types::{ROk, RResult, RSlice, RVec};

pub use self::on_base::OnBase;
use crate::abi::{DeviceHandle, KeyHandle, Module, ModuleRef};
use crate::{
    Backend, Call, Circuit, Description, Device, Error, ErrorClass, Footprint, Key, Memory, Proof,
    Result, Settings, Witness,
};

/// Makes a `cdylib` crate a proofbay backend. It takes the type that implements [`Backend`].
#[macro_export]
macro_rules! export_backend {
    ($backend:ty) => {
        #[unsafe(export_name = "proofbay_backend")]
        static PROOFBAY_BACKEND: $crate::abi::LibHeader = $crate::abi::header::<$backend>();
    };
}

/// The header that [`export_backend!`] exports for `B`.
pub const fn header<B: Backend>() -> LibHeader {
    extern "C" fn construct<B: Backend>() -> RootModuleResult {
        // SAFETY: only the type is erased, and the loader restores it after checking the layout.
        ROk(unsafe { module::<B>().to_prefix_ref().cast() })
    }
    // SAFETY: the constructor returns a `ModuleRef`, which is the type named here.
    unsafe { LibHeader::from_constructor::<ModuleRef>(construct::<B>, CheckTypeLayout::Yes) }
}

/// Builds the function table for `B`, so that a host can link the backend in statically. Each call leaks
/// one table.
pub fn module<B: Backend>() -> ModuleRef {
    Module {
        describe: describe::<B>,
        devices: devices::<B>,
        open: open::<B>,
        close: close::<B>,
        memory: memory::<B>,
        footprint: footprint::<B>,
        load_key: load_key::<B>,
        drop_key: drop_key::<B>,
        prove: prove::<B>,
        extension: extensions::find::<B>,
    }
    .leak_into_prefix()
}

/// Runs the body of a table's entry, and turns a panic into an error, because a panic must not cross the
/// library boundary.
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> RResult<T, Error> {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(ErrorClass::INTERNAL, format_args!("the backend panicked: {text}")))
    });
    result.into()
}

/// Turns an open device into a handle, in the same way as the `open` entry of `B`'s table.
#[doc(hidden)]
pub fn into_device_handle<B: Backend>(device: B) -> DeviceHandle {
    DeviceHandle(Box::into_raw(Box::new(device)).cast())
}

/// The open device behind a handle.
///
/// # Safety
///
/// `handle` came from the `open` of `B`'s table, and is not closed during `'a`.
pub unsafe fn device<'a, B: Backend>(handle: DeviceHandle) -> &'a B {
    // SAFETY: `open` made the handle by leaking a `Box<B>`, which only `close` frees.
    unsafe { &*handle.0.cast() }
}

extern "C" fn describe<B: Backend>() -> RResult<Description, Error> {
    guard(|| Ok(B::describe()))
}

extern "C" fn devices<B: Backend>() -> RResult<RVec<Device>, Error> {
    guard(|| B::devices().map(RVec::from))
}

extern "C" fn open<B: Backend>(settings: &Settings<'_>) -> RResult<DeviceHandle, Error> {
    guard(|| B::open(settings).map(into_device_handle))
}

unsafe extern "C" fn close<B: Backend>(handle: DeviceHandle) -> RResult<(), Error> {
    // SAFETY: the handle is the box from `open`, and the caller has no further use for it.
    let backend = unsafe { Box::from_raw(handle.0.cast::<B>()) };
    guard(|| {
        drop(backend);
        Ok(())
    })
}

unsafe extern "C" fn memory<B: Backend>(handle: DeviceHandle) -> RResult<Memory, Error> {
    // SAFETY: the caller passes a live handle of this table.
    guard(|| unsafe { device::<B>(handle) }.memory())
}

unsafe extern "C" fn footprint<B: Backend>(
    handle: DeviceHandle,
    circuit: &Circuit<'_>,
) -> RResult<Footprint, Error> {
    // SAFETY: the caller passes a live handle of this table.
    guard(|| unsafe { device::<B>(handle) }.footprint(circuit))
}

unsafe extern "C" fn load_key<B: Backend>(
    handle: DeviceHandle,
    key: &Key<'_>,
) -> RResult<KeyHandle, Error> {
    guard(|| {
        // SAFETY: the loaded key borrows the device and the key's buffers, and the handle erases that
        // lifetime. The caller keeps both alive until `drop_key`, which ends the borrows.
        unsafe { device::<B>(handle) }.load_key(*key).map(into_handle::<B>)
    })
}

fn into_handle<B: Backend>(key: B::Key<'_>) -> KeyHandle {
    KeyHandle(Box::into_raw(Box::new(key)).cast())
}

unsafe extern "C" fn drop_key<B: Backend>(_: DeviceHandle, key: KeyHandle) -> RResult<(), Error> {
    // SAFETY: the handle is the box from `load_key`, and the caller has no further use for it.
    let key = unsafe { Box::from_raw(key.0.cast::<B::Key<'_>>()) };
    guard(|| {
        drop(key);
        Ok(())
    })
}

unsafe extern "C" fn prove<B: Backend>(
    handle: DeviceHandle,
    key: KeyHandle,
    witnesses: RSlice<'_, Witness<'_>>,
    call: &Call<'_>,
) -> RResult<RVec<Proof>, Error> {
    // SAFETY: the caller passes live handles of this table. The key's real lifetime is erased, but
    // `Backend::prove` must accept a key of any lifetime, so it cannot store a reference to one of its
    // other arguments in the key.
    let (backend, key) = unsafe { (device::<B>(handle), &*key.0.cast::<B::Key<'_>>()) };
    guard(|| backend.prove(key, witnesses.as_slice(), call).map(RVec::from))
}
