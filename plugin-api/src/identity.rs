//! What a backend says about itself and its devices. Whoever receives these values owns them.

use std::ops::BitOr;

use abi_stable::StableAbi;
use abi_stable::std_types::{RString, RVec};

/// A backend's identity.
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct Description {
    /// A short name in lower case, such as `cuda`.
    pub name: RString,
    /// The backend's own version, in any form.
    pub version: RString,
    /// The optional features that the backend supports.
    pub capabilities: Capabilities,
    /// The largest number of witnesses that one call to `prove` accepts: at least 1.
    pub max_batch: u32,
    /// Every option that the backend accepts.
    pub options: RVec<OptionSpec>,
}

/// A set of flags. A host ignores those that it does not know.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Capabilities(pub u64);

impl Capabilities {
    /// No flag.
    pub const NONE: Self = Self(0);
    /// `prove` watches its cancel flag.
    pub const CANCEL: Self = Self(1);
    /// Calls on one device may overlap, and a more urgent `prove` gets ahead of one that is
    /// running. Without this flag the host makes one call at a time, apart from `memory`.
    pub const OVERLAP: Self = Self(1 << 1);
    /// `prove` reports its phases.
    pub const TIMINGS: Self = Self(1 << 2);
    /// The backend reads [`Key::file`](crate::Key::file) and needs no decoded queries.
    pub const READS_KEY_FILE: Self = Self(1 << 3);

    /// Whether every flag of `other` is set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Capabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// One option of a backend.
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct OptionSpec {
    /// Its name, in lower case.
    pub name: RString,
    /// The value that it has when none is given.
    pub default: RString,
    /// The values to choose from, including the default. The conformance suite and the benchmarks try each.
    ///
    /// If no choice is a number, the list is complete: the host refuses any other value, and passes the
    /// chosen value spelled as it is here. If a choice is a number, or the list is empty, the operator can
    /// give other values, and the backend must check the value itself.
    pub choices: RVec<RString>,
    /// One sentence that says what the option controls and which values it accepts.
    pub help: RString,
}

impl OptionSpec {
    /// An option with these fields.
    pub fn new(name: &str, default: &str, choices: &[&str], help: &str) -> Self {
        let choices = choices.iter().map(|&choice| choice.into()).collect();
        Self { name: name.into(), default: default.into(), choices, help: help.into() }
    }

    /// Whether the [choices](Self::choices) are the only values that the option accepts.
    pub fn lists_every_value(&self) -> bool {
        let is_number = |choice: &RString| {
            choice.trim_start_matches('-').starts_with(|it: char| it.is_ascii_digit())
        };
        !self.choices.is_empty() && !self.choices.iter().any(is_number)
    }
}

/// A device that a backend can open. Its ordinal is its index in the backend's list.
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct Device {
    /// The model.
    pub name: RString,
    /// An identifier that stays the same across reboots and changes in the order of devices. It is empty if
    /// the device has none.
    pub uuid: RString,
    /// The driver and its version, or empty if the device has no driver.
    pub driver: RString,
    /// The size of the device's own memory, or 0 for a device that works in host memory.
    pub memory_bytes: u64,
}

/// The state of an open device's own memory. Both fields are 0 for a device that works in host memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Memory {
    /// Bytes that the backend holds now.
    pub held_bytes: u64,
    /// Bytes that no program holds.
    pub free_bytes: u64,
}
