//! Implements [`Backend`] for an open device of a C library.

use bytemuck::Zeroable;
use proofbay_plugin_api::abi::{self, DeviceHandle, DeviceMsmTable, Extension, ModuleRef};
use proofbay_plugin_api::{
    Backend, Basis, Call, Circuit, CosetKey, DerivedKey, Description, Device, Error, Footprint, G1,
    Key, Loading, Memory, Proof, RResult, Result, Settings, Slab, VariableSet, Witness,
};

use crate::callbacks::with_settings;
use crate::device_msm::DeviceMsm;
use crate::kernel_key::KernelKey;
use crate::kernels::Kernels;
use crate::library::{CHECKED, CLibrary, LibraryKind};
use crate::prover::{Prover, ProverKey};
use crate::raw::{self, Handle, attempt, text};

const MAX_DEVICES: usize = 256;
const ASKS_THE_BASE: &str = "the loader sends keys to the base";

pub(crate) struct Adapter {
    work: Work,
    device: DeviceGuard,
}

enum Work {
    Kernels(Kernels),
    Prover(Prover),
    DeviceMsm(DeviceMsm),
}

/// Closes the device when it is dropped.
struct DeviceGuard(&'static CLibrary, Handle);

pub(crate) enum LoadedKey<'a> {
    Kernels(Box<KernelKey<'a>>),
    Prover(ProverKey<'a>),
}

/// The ABI's entries that take no device handle. All C libraries share one [table](Self::module), and
/// without a handle that table cannot tell which library is meant. So the loader calls these methods
/// directly.
impl CLibrary {
    /// The table for the entries that take a device or a key. Each call leaks one table.
    pub fn module() -> ModuleRef {
        abi::module::<Adapter>()
    }

    /// The library's name, version, capabilities and options.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Lists the devices that the library can open.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let list = self.root.devices.expect(CHECKED);
        let mut devices = vec![raw::Device::zeroed(); MAX_DEVICES];
        let mut count = 0;
        // SAFETY: `devices` has room for `MAX_DEVICES` entries.
        attempt("devices", |error| unsafe {
            list(devices.as_mut_ptr(), MAX_DEVICES, &mut count, error)
        })?;
        let device = |device: &raw::Device| Device {
            name: text(&device.name).into(),
            uuid: text(&device.uuid).into(),
            driver: text(&device.driver).into(),
            memory_bytes: device.memory_bytes,
        };
        Ok(devices.iter().take(count).map(device).collect())
    }

    /// Opens a device. Use the returned handle with the table from [`Self::module`].
    pub fn open(&'static self, settings: &Settings<'_>) -> Result<DeviceHandle> {
        let open = self.root.open.expect(CHECKED);
        let mut handle = Handle::NULL;
        with_settings(settings, &self.description.options, |settings| {
            // SAFETY: `with_settings` builds the settings that the header describes, and keeps their
            // strings alive during the call.
            attempt("open", |error| unsafe { open(settings, &mut handle, error) })
        })?;
        let device = DeviceGuard(self, handle);
        let work = match self.level {
            LibraryKind::Kernels(table) => {
                Work::Kernels(Kernels::new(table, handle, settings.threads)?)
            }
            LibraryKind::Prover(table, coset_keys) => {
                Work::Prover(Prover { table, coset_keys, device: handle })
            }
            LibraryKind::DeviceMsm(table) => Work::DeviceMsm(DeviceMsm { table, device: handle }),
        };
        Ok(abi::into_device_handle(Adapter { work, device }))
    }

    /// The kernels of an open device, or `None` if the library is a whole prover or replaces a base's MSM.
    ///
    /// # Safety
    ///
    /// `device` came from [`Self::open`], and is not closed during `'a`.
    pub unsafe fn kernels<'a>(&self, device: DeviceHandle) -> Option<&'a Kernels> {
        // SAFETY: `Self::open` made the handle from an `Adapter`, and the caller keeps it open.
        match &unsafe { abi::device::<Adapter>(device) }.work {
            Work::Kernels(kernels) => Some(kernels),
            Work::Prover(_) | Work::DeviceMsm(_) => None,
        }
    }
}

impl Adapter {
    fn load<'a>(
        &'a self,
        key: Key<'a>,
        basis: Basis<'a>,
        loading: &Loading<'_>,
    ) -> Result<LoadedKey<'a>> {
        Ok(match &self.work {
            Work::Kernels(kernels) => {
                LoadedKey::Kernels(KernelKey::load(kernels, key, basis, loading)?.into())
            }
            Work::Prover(prover) => LoadedKey::Prover(prover.load_key(key, basis, loading)?),
            Work::DeviceMsm(_) => unreachable!("{ASKS_THE_BASE}"),
        })
    }
}

/// The adapter claims every form of key, because it serves all C libraries. The loader asks [`CLibrary`]
/// which forms a particular library accepts, and offers it only those.
impl Backend for Adapter {
    type Key<'a> = LoadedKey<'a>;
    const TAKES_DERIVED_KEYS: bool = true;
    const TAKES_COSET_KEYS: bool = true;

    fn describe() -> Description {
        unreachable!("the loader asks the CLibrary")
    }

    fn devices() -> Result<Vec<Device>> {
        unreachable!("the loader asks the CLibrary")
    }

    fn open(_: &Settings<'_>) -> Result<Self> {
        unreachable!("the loader asks the CLibrary")
    }

    fn memory(&self) -> Result<Memory> {
        let (DeviceGuard(library, handle), mut memory) = (&self.device, Memory::default());
        if let Some(ask) = library.root.memory {
            // SAFETY: the device is open.
            attempt("memory", |error| unsafe { ask(*handle, &mut memory, error) })?;
        }
        Ok(memory)
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        match &self.work {
            Work::Kernels(kernels) => KernelKey::footprint(kernels, circuit),
            Work::Prover(prover) => prover.footprint(circuit),
            Work::DeviceMsm(_) => unreachable!("{ASKS_THE_BASE}"),
        }
    }

    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<LoadedKey<'a>> {
        self.load_key_with(key, None, &Loading::default())
    }

    fn load_derived_key<'a>(&'a self, derived: DerivedKey<'a>) -> Result<LoadedKey<'a>> {
        self.load_key_with(derived.key, Some(derived.in_l), &Loading::default())
    }

    fn load_key_with<'a>(
        &'a self,
        key: Key<'a>,
        in_l: Option<VariableSet<'a>>,
        loading: &Loading<'_>,
    ) -> Result<LoadedKey<'a>> {
        self.load(key, Basis::of(in_l), loading)
    }

    fn load_coset_key<'a>(
        &'a self,
        coset: CosetKey<'a>,
        loading: &Loading<'_>,
    ) -> Result<LoadedKey<'a>> {
        self.load(coset.key, Basis::Coset, loading)
    }

    fn prove(
        &self,
        key: &LoadedKey<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>> {
        match key {
            LoadedKey::Kernels(key) => {
                witnesses.iter().map(|witness| key.prove(witness, call)).collect()
            }
            LoadedKey::Prover(key) => key.prove(witnesses, call),
        }
    }

    fn extension(_: Option<&Self>, name: &str) -> Option<Extension> {
        // SAFETY: `DeviceMsmTable::NAME` stands for this type of table, and its functions do not unwind.
        (name == DeviceMsmTable::NAME)
            .then(|| unsafe { Extension::new(&DeviceMsmTable { workspace_bytes, msm_g1 }) })
    }
}

/// # Safety
///
/// `handle` came from [`CLibrary::open`], and is not closed during `'a`.
unsafe fn device_msm<'a>(handle: DeviceHandle) -> &'a DeviceMsm {
    // SAFETY: `CLibrary::open` made the handle from an `Adapter`, and the caller keeps it open.
    match &unsafe { abi::device::<Adapter>(handle) }.work {
        Work::DeviceMsm(msm) => msm,
        _ => unreachable!("the loader gives a base only a library that replaces its MSM"),
    }
}

unsafe extern "C" fn workspace_bytes(handle: DeviceHandle, count: usize) -> usize {
    // SAFETY: the caller passes a live handle of this table.
    unsafe { device_msm(handle) }.workspace_bytes(count)
}

unsafe extern "C" fn msm_g1(handle: DeviceHandle, slab: &Slab<'_>) -> RResult<G1, Error> {
    // SAFETY: the caller passes a live handle of this table.
    abi::guard(|| unsafe { device_msm(handle) }.msm_g1(slab))
}

impl Drop for DeviceGuard {
    fn drop(&mut self) {
        // SAFETY: loaded keys and running calls borrow the adapter, so none is left when it is dropped.
        unsafe { self.0.root.close.expect(CHECKED)(self.1) }
    }
}
