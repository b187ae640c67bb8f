//! Keys in bellperson's format: reading them with checks, and making them for development.

mod error;
mod layout;
mod qap;
mod read;
mod setup;

use proofbay_plugin_api::{G1, G2, Points};

pub use self::error::{KeyDamage, KeyError};
pub use self::read::KeyFile;
pub(crate) use self::read::read_verifying_key;
pub use self::setup::{SetupError, setup};
use crate::SharedBuffer;

/// The decoded points of a proving key, in shared memory. Its sections are α, β, H, L, A and B.
pub struct ProvingKey(SharedBuffer);

impl ProvingKey {
    /// The key in a buffer that came from [`ProvingKey::buffer`].
    pub fn from_buffer(buffer: SharedBuffer) -> Self {
        Self(buffer)
    }

    /// Its shared memory.
    pub fn buffer(&self) -> &SharedBuffer {
        &self.0
    }

    /// The points as a backend takes them.
    pub fn view(&self) -> Points<'_> {
        Points {
            alpha: self.0.section::<G1>(0)[0],
            beta: self.0.section::<G2>(1)[0],
            h: self.0.section(2).into(),
            l: self.0.section(3).into(),
            a: self.0.section(4).into(),
            b: self.0.section(5).into(),
        }
    }
}
