//! The settings and callbacks that the host passes when it opens a device and when it asks for proofs.

use std::ffi::c_void;
use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use abi_stable::StableAbi;
use abi_stable::std_types::{RSlice, RStr};

use crate::{Error, ErrorClass, Result};

/// The settings for opening a device. The host owns the strings, which are valid until `open` returns.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Settings<'a> {
    /// The device's index in the backend's list.
    pub ordinal: u32,
    /// How many threads the backend may keep busy: at least 1.
    pub threads: u32,
    /// The backend's options.
    pub options: Options<'a>,
    /// Where the backend's messages go. A backend must not print anything itself.
    pub logger: Logger,
}

/// Holds every option that the backend declares, exactly once, with the operator's value or else the
/// default. The host refuses options that the backend does not declare. If a library has a base backend,
/// both of them get the options of both.
#[repr(transparent)]
#[derive(Clone, Copy, StableAbi)]
pub struct Options<'a>(pub RSlice<'a, Setting<'a>>);

/// An option with its value.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Setting<'a> {
    /// The option's name.
    pub name: RStr<'a>,
    /// Its value, as the operator wrote it.
    pub value: RStr<'a>,
}

impl Options<'_> {
    /// Reads the option `name` with `parse`. If that fails, the error says what was `expected`.
    pub fn parse<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let bad = |message| Error::new(ErrorClass::BAD_INPUT, message);
        let setting = self.0.iter().find(|setting| setting.name == name);
        let value = setting.ok_or_else(|| bad(format!("option {name} is missing")))?.value.as_str();
        parse(value).ok_or_else(|| bad(format!("option {name} is {value:?}; it takes {expected}")))
    }
}

/// A message's severity. A host treats an unknown level as [`Self::DEBUG`].
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Level(pub u32);

impl Level {
    /// Something failed.
    pub const ERROR: Self = Self(1);
    /// Something that an operator should look at.
    pub const WARN: Self = Self(2);
    /// Normal progress.
    pub const INFO: Self = Self(3);
    /// Detail for a developer.
    pub const DEBUG: Self = Self(4);
}

/// The host's log. It can be kept, and called from any thread, for the life of the process.
#[repr(transparent)]
#[derive(Clone, Copy, StableAbi)]
pub struct Logger(pub extern "C" fn(Level, RStr<'_>));

impl Logger {
    /// Writes one message.
    pub fn log(&self, level: Level, message: impl Display) {
        (self.0)(level, message.to_string().as_str().into());
    }
}

/// How urgent a call is. A larger number is more urgent.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, StableAbi)]
pub struct Priority(pub u32);

impl Priority {
    /// Work that can wait.
    pub const LOW: Self = Self(100);
    /// Ordinary work, such as sealing a Filecoin sector.
    pub const NORMAL: Self = Self(200);
    /// Work with a deadline of minutes.
    pub const HIGH: Self = Self(300);
    /// Work with a deadline of seconds.
    pub const CRITICAL: Self = Self(400);
}

/// A phase of proving that has just ended. Its name is lent until the report returns.
#[repr(C)]
#[derive(Clone, Copy, Debug, StableAbi)]
pub struct Phase<'a> {
    /// The phase's name, made of lower-case letters, digits and underscores, such as `msm_h`. The phases of
    /// one call should not overlap. The same name may be reported more than once.
    pub name: RStr<'a>,
    /// How long it took.
    pub nanoseconds: u64,
}

/// The priority, cancel flag and phase listener of one call to `prove`. Any thread may use it until `prove`
/// returns.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Call<'a> {
    priority: Priority,
    cancel: &'a AtomicBool,
    report: unsafe extern "C" fn(listener: *const c_void, Phase<'_>),
    listener: *const c_void,
    listener_lifetime: PhantomData<&'a ()>,
}

// SAFETY: `listener` is a shared reference to a `Sync` closure, and the rest is plain data.
unsafe impl Send for Call<'_> {}
// SAFETY: `listener` is a shared reference to a `Sync` closure, and no method changes a field.
unsafe impl Sync for Call<'_> {}

impl<'a> Call<'a> {
    /// Creates a call that reports its phases to `listener`. A panic in the listener aborts the process.
    pub fn new<F: Fn(Phase<'_>) + Sync>(
        priority: Priority,
        cancel: &'a AtomicBool,
        listener: &'a F,
    ) -> Self {
        unsafe extern "C" fn report<F: Fn(Phase<'_>)>(listener: *const c_void, phase: Phase<'_>) {
            // SAFETY: `new` pairs this function with a `&'a F`, and no `Call` outlives `'a`.
            unsafe { (*listener.cast::<F>())(phase) }
        }
        let listener = std::ptr::from_ref(listener).cast();
        Self { priority, cancel, report: report::<F>, listener, listener_lifetime: PhantomData }
    }

    /// How urgent the call is.
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// Fails with [`ErrorClass::CANCELLED`] once the host no longer wants the proofs.
    pub fn check_cancelled(&self) -> Result<()> {
        match self.cancel.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorClass::CANCELLED, "the host cancelled the call")),
            false => Ok(()),
        }
    }

    /// Reports to the host that a phase has just ended.
    pub fn report(&self, phase: Phase<'_>) {
        // SAFETY: the fields are private, so `new` set both, and `report` expects this `listener`'s type.
        unsafe { (self.report)(self.listener, phase) }
    }

    /// Runs `work` as the phase `name`, unless the call is cancelled, and reports its time.
    pub fn phase<T>(&self, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_cancelled()?;
        let start = Instant::now();
        let output = work()?;
        self.report(Phase { name: name.into(), nanoseconds: start.elapsed().as_nanos() as u64 });
        Ok(output)
    }
}
