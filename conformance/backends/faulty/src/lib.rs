//! The CPU backend, with whichever fault a test asks for.
//!
//! The option `fault` turns one fault on permanently. The option `script` names a [folder](script) whose
//! files turn faults on and off at run time. Most of those scripted faults spare the daemon's
//! known-answer proof. The host asks for the device count and the capabilities before it passes any
//! option, so these two come from the environment: `FAULTY_DEVICES` and `FAULTY_CAPABILITIES`.

mod base;
mod script;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use proofbay_backend_cpu::{Cpu, CpuKey};
use proofbay_plugin_api::abi::{BaseTable, Extension};
use proofbay_plugin_api::{
    Backend, Call, Capabilities, Circuit, Description, Device, Error, ErrorClass, Footprint, Key,
    Memory, OptionSpec, Phase, Priority, Proof, Result, Scalar, Settings, Witness, export_backend,
};

use crate::script::Script;

export_backend!(Faulty);

/// Each simulated device has this much memory, and each key takes [`KEY_BYTES`] of it.
const DEVICE_BYTES: u64 = 8 << 30;
const KEY_BYTES: u64 = 1 << 30;
/// The device memory that the fault `other_program` occupies. It leaves room for one key, but not for
/// two.
const OTHER_PROGRAM_BYTES: u64 = DEVICE_BYTES - 3 * KEY_BYTES / 2;
/// The known-answer circuit has fewer rows than this, and every Filecoin circuit more.
const MIN_FILECOIN_ROWS: u32 = 1000;

struct Faulty {
    cpu: Cpu,
    fault: String,
    careful: bool,
    script: Option<Script>,
    held_bytes: AtomicU64,
    /// Serialises calls under the fault `no_overtaking`.
    call_lock: Mutex<()>,
    /// The fingerprint of the key that was loaded last.
    newest_key: AtomicU64,
    /// Whether any key has been dropped on this device.
    has_dropped: AtomicBool,
    replacement: Mutex<Option<base::Replacement>>,
}

struct FaultyKey<'a> {
    device: &'a Faulty,
    inner: CpuKey<'a>,
    rows: u32,
    /// Identifies the key: one word of its first H point.
    fingerprint: u64,
    /// Whether two neighbouring points of H are equal.
    has_repeated_points: bool,
    minus_one: Scalar,
    bytes: u64,
}

fn env_number(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

impl Backend for Faulty {
    type Key<'a> = FaultyKey<'a>;
    /// So every fault also meets a WindowPoSt that starts early.
    const TAKES_GROWING_WITNESSES: bool = true;

    fn describe() -> Description {
        let cpu = Cpu::describe();
        let options = vec![
            OptionSpec::new("fault", "none", &[], "The fault to have."),
            OptionSpec::new(
                "careful",
                "on",
                &["on", "off"],
                "Under the fault slow_switch, on is slow.",
            ),
            OptionSpec::new("colour", "red", &["red", "blue"], "It changes nothing."),
            OptionSpec::new("size", "1", &["1"], "Any number. It changes nothing."),
            OptionSpec::new("script", "", &[], "A folder whose files turn faults on."),
        ];
        let capabilities = env_number("FAULTY_CAPABILITIES").map_or(cpu.capabilities, Capabilities);
        Description { name: "faulty".into(), capabilities, options: options.into(), ..cpu }
    }

    fn devices() -> Result<Vec<Device>> {
        let device = |ordinal| Device {
            name: "Pretended".into(),
            uuid: format!("FAULTY-{ordinal}").into(),
            driver: "".into(),
            memory_bytes: DEVICE_BYTES,
        };
        Ok((0..env_number("FAULTY_DEVICES").unwrap_or(1)).map(device).collect())
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        let text = |name| settings.options.parse(name, "any text", |text| Some(text.to_owned()));
        let folder = text("script")?;
        let ordinal = settings.ordinal;
        if ordinal as usize >= Self::devices()?.len() {
            let class = if text("fault")? == "wrong_class" {
                ErrorClass::DEVICE_LOST
            } else {
                ErrorClass::BAD_INPUT
            };
            return Err(Error::new(class, "there is no such device"));
        }
        let fault = text("fault")?;
        let careful = text("careful")? == "on";
        let is_number =
            |text: &str| (text.parse::<u32>().is_ok() || fault == "any_option").then_some(());
        settings.options.parse("size", "a number", is_number)?;
        let device = Self {
            cpu: Cpu::open(&Settings { ordinal: 0, ..*settings })?,
            fault,
            careful,
            newest_key: 0.into(),
            has_dropped: false.into(),
            script: (!folder.is_empty()).then(|| Script { folder: folder.into(), ordinal }),
            held_bytes: 0.into(),
            call_lock: Mutex::default(),
            replacement: Mutex::default(),
        };
        if device.has_fault("full_card") {
            return Err(Error::new(ErrorClass::OUT_OF_MEMORY, "there is no room for a context"));
        }
        match device.has_fault("no_kernel") {
            true => Err(Error::new(
                ErrorClass::UNSUPPORTED,
                "the card is sm_61, and this library has code for sm_90",
            )),
            false => Ok(device),
        }
    }

    fn memory(&self) -> Result<Memory> {
        let held_bytes = self.held_bytes.load(Ordering::Relaxed);
        let others = if self.has_fault("other_program") { OTHER_PROGRAM_BYTES } else { 0 };
        Ok(Memory { held_bytes, free_bytes: DEVICE_BYTES.saturating_sub(held_bytes + others) })
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        let device_bytes = match circuit.rows {
            MIN_FILECOIN_ROWS.. if self.has_fault("huge_keys") => 2 * DEVICE_BYTES,
            MIN_FILECOIN_ROWS.. if self.has_fault("large_keys") => DEVICE_BYTES - KEY_BYTES / 2,
            _ => KEY_BYTES,
        };
        Ok(Footprint {
            device_bytes: if self.has_fault_for_rows(circuit.rows, "streamed_keys") {
                2 * DEVICE_BYTES
            } else {
                device_bytes
            },
            least_device_bytes: device_bytes,
            ..self.cpu.footprint(circuit)?
        })
    }

    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<FaultyKey<'a>> {
        let rows = key.circuit.rows;
        let bytes = self.footprint(&key.circuit)?.least_device_bytes;
        if bytes > self.memory()?.free_bytes && !self.has_fault("leak") {
            return Err(Error::new(ErrorClass::OUT_OF_MEMORY, "the key does not fit"));
        }
        self.record(rows, "load");
        if self.script.as_ref().is_some_and(|script| script.folder.join("opens_key").exists()) {
            // Open the key's file, as a backend that reads its keys itself would. This applies to the
            // known answer's key too.
            std::fs::File::open(key.path())
                .map_err(|error| Error::new(ErrorClass::BAD_INPUT, error))?;
        }
        if self.has_fault_for_rows(rows, "abort_on_load") {
            std::process::abort();
        }
        self.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        let fingerprint = key.points.h.first().map_or(0, |point| point.x[0]);
        self.newest_key.store(fingerprint, Ordering::Relaxed);
        if self.has_fault("leak_host") {
            std::hint::black_box(vec![1u8; 16 << 20].leak());
        }
        let has_repeated_points = key.points.h.windows(2).any(|pair| pair[0] == pair[1]);
        Ok(FaultyKey {
            has_repeated_points,
            minus_one: key.circuit.coefficients[1],
            device: self,
            inner: self.cpu.load_key(key)?,
            rows,
            fingerprint,
            bytes,
        })
    }

    fn prove(
        &self,
        key: &FaultyKey<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>> {
        let has_fault = |fault| self.has_fault_for_rows(key.rows, fault);
        let _call_guard = has_fault("no_overtaking").then(|| self.call_lock.lock());
        self.record(
            key.rows,
            format_args!("prove priority={} batch={}", call.priority().0, witnesses.len()),
        );
        while call.priority() < Priority::HIGH && has_fault("hold") || has_fault("hold_all") {
            call.check_cancelled().inspect_err(|_| self.record(key.rows, "cancelled"))?;
            std::thread::sleep(Duration::from_millis(5));
        }
        inject_failures(has_fault)?;

        if has_fault("slow_switch") {
            let pause = |name, milliseconds| {
                call.phase(name, || {
                    std::thread::sleep(Duration::from_millis(milliseconds));
                    Ok(())
                })
            };
            pause("steady", 200).and(pause("caution", if self.careful { 800 } else { 0 }))?;
        }

        // Some faults hide the host's cancellation flag or phase listener from the CPU backend.
        let never_cancelled = AtomicBool::new(false);
        let late_phases = Mutex::new(Vec::new());
        let listener = |phase: Phase<'_>| match &*self.fault {
            "no_timings" => {}
            "late_timings" => {
                late_phases.lock().unwrap().push((phase.name.to_string(), phase.nanoseconds))
            }
            _ => call.report(phase),
        };
        let detached = Call::new(call.priority(), &never_cancelled, &listener);
        let inner = if ["no_timings", "late_timings", "no_cancel"].contains(&&*self.fault) {
            &detached
        } else {
            call
        };
        let prove = |witness: &Witness<'_>| {
            let prove = || Ok(self.cpu.prove(&key.inner, &[*witness], inner)?[0]);
            match &self.script {
                Some(script) if !has_fault("no_memo") => {
                    script.memoised(key.fingerprint, witness, prove)
                }
                _ => prove(),
            }
        };
        let mut proofs = witnesses.iter().map(prove).collect::<Result<Vec<_>>>()?;
        for (name, nanoseconds) in late_phases.lock().unwrap().iter() {
            call.report(Phase { name: name.as_str().into(), nanoseconds: *nanoseconds });
        }

        let is_wrong = match &*self.fault {
            "doubling" => key.has_repeated_points,
            "minus_one" => witnesses[0].values.contains(&key.minus_one),
            "one_key" => key.fingerprint != self.newest_key.load(Ordering::Relaxed),
            "no_reload" => self.has_dropped.load(Ordering::Relaxed),
            "wrong_switch" => !self.careful,
            _ => has_fault("lie") || self.has_fault("always_lie"),
        };
        let replacement = self.replacement.lock().unwrap();
        let is_msm_right =
            replacement.as_ref().map_or(Ok(true), |it| it.is_right_for(&proofs[0].a, call))?;
        if is_wrong || !is_msm_right {
            // A is a valid point of G1, so only the pairing check can detect that this proof is wrong.
            proofs[0].c = proofs[0].a;
        }
        if has_fault("batch_order") {
            proofs.reverse();
        }
        if has_fault("garbage") {
            proofs[0].b.x[0][0] ^= 1;
        }
        Ok(proofs)
    }

    fn extension(_: Option<&Self>, name: &str) -> Option<Extension> {
        // SAFETY: `base::TABLE` is a `BaseTable`, which is the type that this name stands for. Its
        // functions are `extern "C"`, so none unwinds.
        (name == BaseTable::NAME).then(|| unsafe { Extension::new(&base::TABLE) })
    }
}

/// Injects the faults that fail or hang a call, crash the process, or print to standard output.
fn inject_failures(has_fault: impl Fn(&'static str) -> bool) -> Result<()> {
    if has_fault("print") {
        // SAFETY: the format is a C string without conversions.
        unsafe { libc::printf(c"a line through C's stdout\nand half a line".as_ptr()) };
    }
    if has_fault("abort") {
        std::process::abort();
    }
    if has_fault("segfault") {
        // SAFETY: these calls touch no memory, and only end the process. The default action is restored
        // first, because Rust's own SIGSEGV handler would let the process continue.
        unsafe {
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
            libc::raise(libc::SIGSEGV);
        }
    }
    if has_fault("hang") {
        std::thread::sleep(Duration::MAX);
    }
    assert!(!has_fault("panic"), "on purpose");
    let errors = [
        ("lose_device", ErrorClass::DEVICE_LOST),
        ("out_of_memory", ErrorClass::OUT_OF_MEMORY),
        ("unsupported", ErrorClass::UNSUPPORTED),
    ];
    let error = errors.into_iter().find(|(fault, _)| has_fault(fault));
    error.map_or(Ok(()), |(_, class)| Err(Error::new(class, "on purpose")))
}

impl Faulty {
    fn has_fault(&self, fault: &str) -> bool {
        self.has_fault_for_rows(MIN_FILECOIN_ROWS, fault)
    }

    fn has_fault_for_rows(&self, rows: u32, fault: &str) -> bool {
        self.fault == fault || self.script_for(rows).is_some_and(|script| script.triggers(fault))
    }

    fn record(&self, rows: u32, what: impl std::fmt::Display) {
        self.script_for(rows).inspect(|script| script.record(what));
    }

    fn script_for(&self, rows: u32) -> Option<&Script> {
        self.script.as_ref().filter(|_| rows >= MIN_FILECOIN_ROWS)
    }
}

impl Drop for FaultyKey<'_> {
    fn drop(&mut self) {
        self.device.record(self.rows, "drop");
        self.device.has_dropped.store(true, Ordering::Relaxed);
        if !self.device.has_fault("leak") {
            self.device.held_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}
