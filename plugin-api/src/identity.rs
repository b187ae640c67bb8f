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
    /// What it can do beyond proving.
    pub capabilities: Capabilities,
    /// The most witnesses in one call: at least 1.
    pub max_batch: u32,
    /// Every option that it takes.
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
    /// Its values, the default among them. The conformance suite and the benchmarks try each.
    ///
    /// If no choice is a number, the host refuses any other value, and passes a choice in this spelling.
    /// Otherwise, and if the list is empty, the backend must check the value.
    pub choices: RVec<RString>,
    /// One sentence on what it chooses, and the values that it takes.
    pub help: RString,
}

impl OptionSpec {
    /// An option with these fields.
    pub fn new(name: &str, default: &str, choices: &[&str], help: &str) -> Self {
        let choices = choices.iter().map(|&choice| choice.into()).collect();
        Self { name: name.into(), default: default.into(), choices, help: help.into() }
    }

    /// Whether the [choices](Self::choices) are all the values that the option takes.
    pub fn lists_every_value(&self) -> bool {
        let is_number = |choice: &RString| choice.starts_with(|first: char| first.is_ascii_digit());
        !self.choices.is_empty() && !self.choices.iter().any(is_number)
    }
}

/// A device that a backend can open. Its ordinal is its index in the backend's list.
#[repr(C)]
#[derive(Clone, Debug, StableAbi)]
pub struct Device {
    /// The model.
    pub name: RString,
    /// An identifier that outlasts reboots and reordering, or empty if it has none.
    pub uuid: RString,
    /// The driver and its version, or empty if it has none.
    pub driver: RString,
    /// Bytes of the device's own memory; 0 for one that works in the host's.
    pub memory_bytes: u64,
}

/// The state of an open device's own memory; zeros for one that works in the host's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Memory {
    /// Bytes that the backend holds now.
    pub held_bytes: u64,
    /// Bytes that no program holds.
    pub free_bytes: u64,
}
