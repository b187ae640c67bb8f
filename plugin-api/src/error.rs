//! Failures, classed by what the host should do about them.

use std::fmt;

use abi_stable::StableAbi;
use abi_stable::std_types::RString;

/// The result of a call into a backend.
pub type Result<T> = std::result::Result<T, Error>;

/// What kind of failure an [`Error`] is. A host treats an unknown class as [`Self::INTERNAL`].
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct ErrorClass(pub u32);

impl ErrorClass {
    /// An argument or an option is wrong. The same call would fail again.
    pub const BAD_INPUT: Self = Self(1);
    /// The call is valid, but this backend or this device cannot serve it.
    pub const UNSUPPORTED: Self = Self(2);
    /// Host or device memory ran out. The device is still usable.
    pub const OUT_OF_MEMORY: Self = Self(3);
    /// The call stopped because its cancel flag was set. The device is still usable.
    pub const CANCELLED: Self = Self(4);
    /// The device or its context is gone. Only a new process can use it again.
    pub const DEVICE_LOST: Self = Self(5);
    /// A fault in the backend, such as a panic.
    pub const INTERNAL: Self = Self(6);
}

impl fmt::Display for ErrorClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::BAD_INPUT => "bad input",
            Self::UNSUPPORTED => "unsupported",
            Self::OUT_OF_MEMORY => "out of memory",
            Self::CANCELLED => "cancelled",
            Self::DEVICE_LOST => "device lost",
            _ => "internal error",
        })
    }
}

/// A failure. The receiver owns it. Dropping it frees the message with the allocator that allocated it, so
/// it can cross the library boundary.
#[repr(C)]
#[derive(Clone, Debug, PartialEq, Eq, StableAbi)]
pub struct Error {
    /// What kind of failure it is.
    pub class: ErrorClass,
    /// The cause and, where there is one, the remedy, for an operator to read.
    pub message: RString,
}

impl Error {
    /// Creates an error of `class` with the text `message`.
    pub fn new(class: ErrorClass, message: impl fmt::Display) -> Self {
        Self { class, message: message.to_string().into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.class, self.message)
    }
}

impl std::error::Error for Error {}
