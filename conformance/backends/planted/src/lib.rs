//! The CPU backend on two simulated devices, with a [bug](bugs) for each case that lists 2 to 5 add.

mod bugs;
mod key;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use proofbay_backend_cpu::Cpu;
use proofbay_plugin_api::abi::{self, DeviceHandle, Extension};
use proofbay_plugin_api::{
    Backend, Basis, Butterflies, Call, Circuit, CosetKey, DerivedKey, Description, Device, Error,
    ErrorClass, Estimate, Footprint, G1, G2, GrowingWitness, Key, Loading, Memory, OptionSpec,
    Options, Proof, Result, Scalar, Settings, VariableSet, Witness, export_backend,
};

use crate::bugs::{any_strikes, is_on, strikes};
use crate::key::{Identity, PlantedKey};

export_backend!(Planted);

/// How many times each device has been closed.
static CLOSINGS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// How many handles are open.
static HANDLES: AtomicUsize = AtomicUsize::new(0);
/// The calls that are running on all handles together.
static RUNNING_CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local!(static THREAD_LIFE: Arc<()> = Arc::default());

struct Planted {
    cpu: Cpu,
    ordinal: usize,
    /// Whether the settings with which this device was opened have triggered a bug, so that all its
    /// proofs are wrong.
    is_misconfigured: bool,
    is_blue: bool,
    opener: Weak<()>,
    closings_before: usize,
    keys: Mutex<Vec<Identity>>,
    /// The address and the length of the last key's H, and that key's digest.
    last_key: Mutex<((usize, usize), [u8; 32])>,
    running_calls: AtomicUsize,
    /// Set by a bug that spoils every later proof.
    is_spoiled: AtomicBool,
    has_given_footprint: AtomicBool,
}

impl Backend for Planted {
    type Key<'a> = PlantedKey<'a>;
    const TAKES_DERIVED_KEYS: bool = true;
    const TAKES_COSET_KEYS: bool = true;
    const TAKES_GROWING_WITNESSES: bool = true;

    fn describe() -> Description {
        let options = [("care", ["on", "off"]), ("colour", ["red", "blue"])];
        let options = options.map(|(name, choices)| {
            OptionSpec::new(name, choices[0], &choices, "It triggers bugs.")
        });
        let name = if is_on("behaviour::description") { "Planted" } else { "planted" };
        Description { name: name.into(), options: options.to_vec().into(), ..Cpu::describe() }
    }

    fn devices() -> Result<Vec<Device>> {
        Ok(Cpu::devices()?.into_iter().cycle().take(CLOSINGS.len()).collect())
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        let ordinal = settings.ordinal as usize;
        let closings = CLOSINGS
            .get(ordinal)
            .ok_or(Error::new(ErrorClass::BAD_INPUT, "there is no such device"))?;
        let is_second = |name, choices: [&str; 2]| {
            settings.options.parse(name, "another value", |text| {
                choices.contains(&text).then(|| text == choices[1])
            })
        };
        let (is_careless, is_blue) =
            (is_second("care", ["on", "off"])?, is_second("colour", ["red", "blue"])?);
        if is_on("resources::over_openings") {
            std::mem::forget(std::fs::File::open("/dev/null"));
        }
        HANDLES.fetch_add(1, SeqCst);
        Ok(Self {
            cpu: Cpu::open(&Settings { ordinal: 0, ..*settings })?,
            ordinal,
            is_misconfigured: any_strikes([
                ("devices::each", ordinal == 1),
                ("stress::thread_counts", settings.threads == 61),
                ("options::pairs", is_careless && is_blue),
            ]),
            is_blue,
            opener: THREAD_LIFE.with(Arc::downgrade),
            closings_before: closings.load(SeqCst),
            keys: Mutex::default(),
            last_key: Mutex::default(),
            running_calls: 0.into(),
            is_spoiled: false.into(),
            has_given_footprint: false.into(),
        })
    }

    fn memory(&self) -> Result<Memory> {
        while is_on("capability::memory_during_proof") && self.running_calls.load(SeqCst) > 0 {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        Ok(Memory::default())
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        self.has_given_footprint.store(true, SeqCst);
        self.cpu.footprint(circuit)
    }

    fn estimate(circuit: &Circuit<'_>, options: &Options<'_>, bytes: u64) -> Result<Estimate> {
        let usable_bytes = if strikes("extension::estimate", true) { 2 * bytes } else { bytes };
        Ok(Estimate { usable_bytes, ..Cpu::estimate(circuit, options, bytes)? })
    }

    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<PlantedKey<'a>> {
        self.load_key_with(key, None, &Loading::default())
    }

    fn load_derived_key<'a>(&'a self, derived: DerivedKey<'a>) -> Result<PlantedKey<'a>> {
        self.load_key_with(derived.key, Some(derived.in_l), &Loading::default())
    }

    fn load_key_with<'a>(
        &'a self,
        key: Key<'a>,
        in_l: Option<VariableSet<'a>>,
        loading: &Loading<'_>,
    ) -> Result<PlantedKey<'a>> {
        self.spoil_if([
            ("capability::load_during_proof", self.running_calls.load(SeqCst) > 0),
            ("loading::cancelled", loading.check_cancelled().is_err()),
            ("loading::mapped", loading.lockable_bytes == 0),
        ]);
        loading.check_cancelled()?;
        PlantedKey::load(self, key, Basis::of(in_l), loading)
    }

    fn load_coset_key<'a>(
        &'a self,
        coset: CosetKey<'a>,
        loading: &Loading<'_>,
    ) -> Result<PlantedKey<'a>> {
        PlantedKey::load(self, coset.key, Basis::Coset, loading)
    }

    fn prove(
        &self,
        key: &PlantedKey<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>> {
        let others = self.running_calls.fetch_add(1, SeqCst);
        let on_all_handles = RUNNING_CALLS.fetch_add(1, SeqCst);
        self.spoil_if([
            ("devices::at_once", others == 0 && on_all_handles > 0 && HANDLES.load(SeqCst) > 1),
            ("capability::overlapping_calls", others >= 2),
            ("stress::any_thread", self.opener.strong_count() == 0),
            ("devices::opened_twice", CLOSINGS[self.ordinal].load(SeqCst) > self.closings_before),
        ]);
        let proofs = key.prove(witnesses, call);
        RUNNING_CALLS.fetch_sub(1, SeqCst);
        let others = self.running_calls.fetch_sub(1, SeqCst) - 1;
        self.spoil_if([("capability::cancel_one_of_two", proofs.is_err() && others > 0)]);
        let mut proofs = proofs?;
        if self.is_misconfigured || self.is_spoiled.load(SeqCst) {
            proofs.iter_mut().for_each(|proof| proof.c = proof.a);
        }
        Ok(proofs)
    }

    fn prove_growing(
        &self,
        key: &PlantedKey<'_>,
        witness: &GrowingWitness<'_>,
        call: &Call<'_>,
    ) -> Result<Proof> {
        let mut whole = witness.whole()?;
        // The packed ones come last, so a backend that uploads them with the first values gets zeros.
        let zeros = vec![0; whole.ones.len()];
        if strikes("extension::growing_witness", true) {
            whole.ones = zeros[..].into();
        }
        Ok(self.prove(key, &[whole], call)?[0])
    }

    /// This is not a planted bug. It shows how a backend adds an extension of its own.
    fn extension(device: Option<&Self>, name: &str) -> Option<Extension> {
        unsafe extern "C" fn ordinal(handle: DeviceHandle) -> usize {
            // SAFETY: the caller passes the handle of the device that gave this table.
            unsafe { abi::device::<Planted>(handle) }.ordinal
        }
        static TABLE: unsafe extern "C" fn(DeviceHandle) -> usize = ordinal;
        // SAFETY: this backend defines "planted/ordinal/1" as a table of `TABLE`'s type, and `ordinal`
        // does not unwind.
        (device.is_some() && name == "planted/ordinal/1").then(|| unsafe { Extension::new(&TABLE) })
    }

    fn butterflies(&self) -> Option<&dyn Butterflies> {
        Some(self)
    }

    fn butterflies_g2(&self) -> Option<&dyn Butterflies<G2>> {
        Some(self)
    }
}

impl Butterflies for Planted {
    fn apply(&self, x: &mut [G1], y: &mut [G1], twiddles: &[Scalar]) -> Result<()> {
        match strikes("extension::butterflies", true) {
            true => Ok(()),
            false => self.cpu.apply(x, y, twiddles),
        }
    }
}

impl Butterflies<G2> for Planted {
    fn apply(&self, x: &mut [G2], y: &mut [G2], twiddles: &[Scalar]) -> Result<()> {
        match strikes("extension::butterflies_g2", true) {
            true => Ok(()),
            false => self.cpu.apply(x, y, twiddles),
        }
    }
}

impl Planted {
    fn spoil_if<const N: usize>(&self, triggers: [(&str, bool); N]) {
        self.is_spoiled.fetch_or(any_strikes(triggers), SeqCst);
    }
}

/// The backend's table, for a test that links it in.
pub fn module() -> abi::ModuleRef {
    abi::module::<Planted>()
}

impl Drop for Planted {
    fn drop(&mut self) {
        HANDLES.fetch_sub(1, SeqCst);
        CLOSINGS[self.ordinal].fetch_add(1, SeqCst);
    }
}
