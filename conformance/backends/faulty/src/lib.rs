//! The CPU backend, with whichever fault a test asks for.
//!
//! The option `fault` turns one on for good. The option `script` names a [folder](script) that turns
//! them on and off, and that spares the daemon's known-answer proof. What the backend says before it
//! is opened comes from the environment: `FAULTY_DEVICES` and `FAULTY_CAPABILITIES`.

mod script;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use proofbay_backend_cpu::{Cpu, CpuKey};
use proofbay_plugin_api::{
    Backend, Call, Capabilities, Circuit, Description, Device, Error, ErrorClass, Footprint, Key,
    Memory, OptionSpec, Phase, Priority, Proof, Result, Scalar, Settings, Witness, export_backend,
};

use crate::script::Script;

export_backend!(Faulty);

/// Each pretended device has this much memory, and each key takes [`KEY_BYTES`] of it.
const DEVICE_BYTES: u64 = 8 << 30;
const KEY_BYTES: u64 = 1 << 30;
/// The known answer's circuit has fewer rows than this, and every Filecoin circuit more.
const SMALL: u32 = 1000;

struct Faulty {
    cpu: Cpu,
    fault: String,
    careful: bool,
    script: Option<Script>,
    held_bytes: AtomicU64,
    /// Taken by every call under the fault `no_overtaking`.
    line: Mutex<()>,
    /// The fingerprint of the key that was loaded last, and whether any has been dropped.
    newest_key: AtomicU64,
    has_dropped: AtomicBool,
}

struct FaultyKey<'a> {
    device: &'a Faulty,
    inner: CpuKey<'a>,
    rows: u32,
    /// Tells one key from another.
    fingerprint: u64,
    /// Whether two neighbouring points are equal.
    repeats: bool,
    minus_one: Scalar,
    bytes: u64,
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

impl Backend for Faulty {
    type Key<'a> = FaultyKey<'a>;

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
            OptionSpec::new("script", "", &[], "A folder whose files turn faults on."),
        ];
        let capabilities = variable("FAULTY_CAPABILITIES").map_or(cpu.capabilities, Capabilities);
        Description { name: "faulty".into(), capabilities, options: options.into(), ..cpu }
    }

    fn devices() -> Result<Vec<Device>> {
        let device = |ordinal| Device {
            name: "Pretended".into(),
            uuid: format!("FAULTY-{ordinal}").into(),
            driver: "".into(),
            memory_bytes: DEVICE_BYTES,
        };
        Ok((0..variable("FAULTY_DEVICES").unwrap_or(1)).map(device).collect())
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        let text = |name| settings.options.parse(name, "any text", |text| Some(text.to_owned()));
        let (folder, ordinal) = (text("script")?, settings.ordinal);
        if ordinal as usize >= Self::devices()?.len() {
            let class = if text("fault")? == "wrong_class" {
                ErrorClass::DEVICE_LOST
            } else {
                ErrorClass::BAD_INPUT
            };
            return Err(Error::new(class, "there is no such device"));
        }
        let fault = text("fault")?;
        let choice = |name, choices: [&str; 2]| {
            let known = |text: &str| {
                choices.iter().position(|&known| known == text || fault == "any_option")
            };
            settings.options.parse(name, &choices.join(" or "), known)
        };
        let (careful, _) =
            (choice("careful", ["on", "off"])? == 0, choice("colour", ["red", "blue"])?);
        let device = Self {
            cpu: Cpu::open(&Settings { ordinal: 0, ..*settings })?,
            fault,
            careful,
            newest_key: 0.into(),
            has_dropped: false.into(),
            script: (!folder.is_empty()).then(|| Script { folder: folder.into(), ordinal }),
            held_bytes: 0.into(),
            line: Mutex::default(),
        };
        if device.has("full_card") {
            return Err(Error::new(ErrorClass::OUT_OF_MEMORY, "there is no room for a context"));
        }
        match device.has("no_kernel") {
            true => Err(Error::new(
                ErrorClass::UNSUPPORTED,
                "the card is sm_61, and this library has code for sm_90",
            )),
            false => Ok(device),
        }
    }

    fn memory(&self) -> Result<Memory> {
        let held_bytes = self.held_bytes.load(Ordering::Relaxed);
        Ok(Memory { held_bytes, free_bytes: DEVICE_BYTES.saturating_sub(held_bytes) })
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        let device_bytes = match circuit.rows {
            SMALL.. if self.has("huge_keys") => 2 * DEVICE_BYTES,
            SMALL.. if self.has("large_keys") => DEVICE_BYTES - KEY_BYTES / 2,
            _ => KEY_BYTES,
        };
        Ok(Footprint {
            device_bytes: if self.has_under(circuit.rows, "streamed_keys") {
                2 * DEVICE_BYTES
            } else {
                device_bytes
            },
            least_device_bytes: device_bytes,
            ..self.cpu.footprint(circuit)?
        })
    }

    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<FaultyKey<'a>> {
        let (rows, bytes) = (key.circuit.rows, self.footprint(&key.circuit)?.least_device_bytes);
        if bytes > self.memory()?.free_bytes && !self.has("leak") {
            return Err(Error::new(ErrorClass::OUT_OF_MEMORY, "the key does not fit"));
        }
        self.record(rows, "load");
        if self.has_under(rows, "abort_on_load") {
            std::process::abort();
        }
        self.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        let fingerprint = key.points.h.first().map_or(0, |point| point.x[0]);
        self.newest_key.store(fingerprint, Ordering::Relaxed);
        if self.has("leak_host") {
            std::hint::black_box(vec![1u8; 16 << 20].leak());
        }
        let repeats = key.points.h.windows(2).any(|pair| pair[0] == pair[1]);
        Ok(FaultyKey {
            repeats,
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
        let has = |fault| self.has_under(key.rows, fault);
        let _line = has("no_overtaking").then(|| self.line.lock());
        self.record(
            key.rows,
            format_args!("prove priority={} batch={}", call.priority().0, witnesses.len()),
        );
        while call.priority() < Priority::HIGH && has("hold") || has("hold_all") {
            call.check_cancelled().inspect_err(|_| self.record(key.rows, "cancelled"))?;
            std::thread::sleep(Duration::from_millis(5));
        }
        misbehave(has)?;

        if has("slow_switch") {
            let pause = |name, milliseconds| {
                call.phase(name, || {
                    std::thread::sleep(Duration::from_millis(milliseconds));
                    Ok(())
                })
            };
            pause("steady", 200).and(pause("caution", if self.careful { 800 } else { 0 }))?;
        }

        // Some faults keep the CPU backend from the host's flag or from its listener.
        let (never, late) = (AtomicBool::new(false), Mutex::new(Vec::new()));
        let listener = |phase: Phase<'_>| match &*self.fault {
            "no_timings" => {}
            "late_timings" => {
                late.lock().unwrap().push((phase.name.to_string(), phase.nanoseconds))
            }
            _ => call.report(phase),
        };
        let detached = Call::new(call.priority(), &never, &listener);
        let inner = if ["no_timings", "late_timings", "no_cancel"].contains(&&*self.fault) {
            &detached
        } else {
            call
        };
        let prove = |witness: &Witness<'_>| {
            let prove = || Ok(self.cpu.prove(&key.inner, &[*witness], inner)?[0]);
            match &self.script {
                Some(script) if !has("no_memo") => script.memoised(key.fingerprint, witness, prove),
                _ => prove(),
            }
        };
        let mut proofs = witnesses.iter().map(prove).collect::<Result<Vec<_>>>()?;
        for (name, nanoseconds) in late.lock().unwrap().iter() {
            call.report(Phase { name: name.as_str().into(), nanoseconds: *nanoseconds });
        }

        let is_wrong = match &*self.fault {
            "doubling" => key.repeats,
            "minus_one" => witnesses[0].values.contains(&key.minus_one),
            "one_key" => key.fingerprint != self.newest_key.load(Ordering::Relaxed),
            "no_reload" => self.has_dropped.load(Ordering::Relaxed),
            "wrong_switch" => !self.careful,
            _ => has("lie") || self.has("always_lie"),
        };
        if is_wrong {
            // A point of the right group, so that only the pairing can tell.
            proofs[0].c = proofs[0].a;
        }
        if has("batch_order") {
            proofs.reverse();
        }
        if has("garbage") {
            proofs[0].b.x[0][0] ^= 1;
        }
        Ok(proofs)
    }
}

/// The faults that end a call, or the process.
fn misbehave(has: impl Fn(&'static str) -> bool) -> Result<()> {
    if has("print") {
        // SAFETY: the format is a C string without conversions.
        unsafe { libc::printf(c"a line through C's stdout\nand half a line".as_ptr()) };
    }
    if has("abort") {
        std::process::abort();
    }
    if has("segfault") {
        // SAFETY: these calls only end the process. Rust's own handler would let it go on.
        unsafe {
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
            libc::raise(libc::SIGSEGV);
        }
    }
    if has("hang") {
        std::thread::sleep(Duration::MAX);
    }
    assert!(!has("panic"), "on purpose");
    let errors = [
        ("lose_device", ErrorClass::DEVICE_LOST),
        ("out_of_memory", ErrorClass::OUT_OF_MEMORY),
        ("unsupported", ErrorClass::UNSUPPORTED),
    ];
    let error = errors.into_iter().find(|(fault, _)| has(fault));
    error.map_or(Ok(()), |(_, class)| Err(Error::new(class, "on purpose")))
}

impl Faulty {
    fn has(&self, fault: &str) -> bool {
        self.has_under(SMALL, fault)
    }

    fn has_under(&self, rows: u32, fault: &str) -> bool {
        self.fault == fault || self.script_for(rows).is_some_and(|script| script.strikes(fault))
    }

    fn record(&self, rows: u32, what: impl std::fmt::Display) {
        self.script_for(rows).inspect(|script| script.record(what));
    }

    fn script_for(&self, rows: u32) -> Option<&Script> {
        self.script.as_ref().filter(|_| rows >= SMALL)
    }
}

impl Drop for FaultyKey<'_> {
    fn drop(&mut self) {
        self.device.record(self.rows, "drop");
        self.device.has_dropped.store(true, Ordering::Relaxed);
        if !self.device.has("leak") {
            self.device.held_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        }
    }
}
