//! A C library's device as a [`Backend`].

use std::cell::Cell;

use bytemuck::Zeroable;
use proofbay_plugin_api::abi::{self, DeviceHandle, ModuleRef};
use proofbay_plugin_api::{
    Backend, Call, Circuit, DerivedKey, Description, Device, Footprint, Key, Loading, Memory,
    Proof, Result, Settings, VariableSet, Witness,
};

use crate::callbacks::with_settings;
use crate::kernel_key::KernelKey;
use crate::kernels::Kernels;
use crate::library::{CHECKED, CLibrary, Level};
use crate::prover::{Prover, ProverKey};
use crate::raw::{self, Handle, attempt, text};

const MAX_DEVICES: usize = 256;

thread_local!(static SELECTED: Cell<Option<&'static CLibrary>> = const { Cell::new(None) });

pub(crate) struct Adapter<const TAKES_DERIVED_KEYS: bool> {
    work: Work,
    device: OpenDevice,
}

enum Work {
    Kernels(Kernels),
    Prover(Prover),
}

/// Closes the device when it is dropped.
struct OpenDevice(&'static CLibrary, Handle);

pub(crate) enum LoadedKey<'a> {
    Kernels(Box<KernelKey<'a>>),
    Prover(ProverKey<'a>),
}

impl CLibrary {
    /// The table through which it is called. Each call leaks one.
    pub fn module(&self) -> ModuleRef {
        match self.takes_derived_keys() {
            true => abi::module::<Adapter<true>>(),
            false => abi::module::<Adapter<false>>(),
        }
    }

    /// All C libraries share those tables. So before calling an entry that takes no device, say which
    /// library this thread means.
    pub fn select(&'static self) {
        SELECTED.set(Some(self));
    }

    /// The kernels of an open device, if that is the library's level.
    ///
    /// # Safety
    ///
    /// `device` came from this library's table, and is not closed during `'a`.
    pub unsafe fn kernels<'a>(&self, device: DeviceHandle) -> Option<&'a Kernels> {
        // SAFETY: as above. Kernels always take derived keys, so this is that table's type.
        matches!(self.level, Level::Kernels(_))
            .then(|| unsafe { abi::device::<Adapter<true>>(device) })?
            .kernels()
    }

    fn selected() -> &'static Self {
        SELECTED.get().expect("the loader selects a library before each call")
    }
}

impl<const DERIVED: bool> Adapter<DERIVED> {
    fn kernels(&self) -> Option<&Kernels> {
        match &self.work {
            Work::Kernels(kernels) => Some(kernels),
            Work::Prover(_) => None,
        }
    }
}

impl<const DERIVED: bool> Backend for Adapter<DERIVED> {
    type Key<'a> = LoadedKey<'a>;
    const TAKES_DERIVED_KEYS: bool = DERIVED;

    fn describe() -> Description {
        CLibrary::selected().description.clone()
    }

    fn devices() -> Result<Vec<Device>> {
        let list = CLibrary::selected().root.devices.expect(CHECKED);
        let (mut devices, mut count) = (vec![raw::Device::zeroed(); MAX_DEVICES], 0);
        // SAFETY: there is room for that many.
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

    fn open(settings: &Settings<'_>) -> Result<Self> {
        let library = CLibrary::selected();
        let (open, mut handle) = (library.root.open.expect(CHECKED), Handle::NULL);
        with_settings(settings, &library.description.options, |settings| {
            // SAFETY: the settings are as the header says.
            attempt("open", |error| unsafe { open(settings, &mut handle, error) })
        })?;
        let device = OpenDevice(library, handle);
        let work = match library.level {
            Level::Kernels(table) => Work::Kernels(Kernels::new(table, handle, settings.threads)?),
            Level::Prover(table) => Work::Prover(Prover { table, device: handle }),
        };
        Ok(Self { work, device })
    }

    fn memory(&self) -> Result<Memory> {
        let (OpenDevice(library, handle), mut memory) = (&self.device, Memory::default());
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
        Ok(match &self.work {
            Work::Kernels(kernels) => {
                LoadedKey::Kernels(KernelKey::load(kernels, key, in_l, loading)?.into())
            }
            Work::Prover(prover) => LoadedKey::Prover(prover.load_key(key, in_l, loading)?),
        })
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
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        // SAFETY: keys and calls borrow the adapter, so none is left.
        unsafe { self.0.root.close.expect(CHECKED)(self.1) }
    }
}
