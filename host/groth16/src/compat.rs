//! Former names, which keep older code compiling.

use crate::{
    CircuitBuilder, CompiledCircuit, PackedWitness, ProvingKey, SharedBuffer, WitnessError,
    WitnessWriter,
};

/// The former name of [`CircuitBuilder`].
#[deprecated(note = "renamed to `CircuitBuilder`")]
pub type Draft = CircuitBuilder;

/// The former name of [`WitnessWriter`].
#[deprecated(note = "renamed to `WitnessWriter`")]
pub type Tape = WitnessWriter;

/// The former name of [`SharedBuffer`].
#[deprecated(note = "renamed to `SharedBuffer`")]
pub type Image = SharedBuffer;

macro_rules! image_methods {
    ($($owner:ty),*) => {$(
        impl $owner {
            /// The former name of [`Self::from_buffer`].
            #[deprecated(note = "renamed to `from_buffer`")]
            pub fn from_image(image: SharedBuffer) -> Self {
                Self::from_buffer(image)
            }

            /// The former name of [`Self::buffer`].
            #[deprecated(note = "renamed to `buffer`")]
            pub fn image(&self) -> &SharedBuffer {
                self.buffer()
            }
        }
    )*};
}

image_methods!(CompiledCircuit, PackedWitness, ProvingKey);

impl PackedWitness {
    /// The former name of [`Self::from_writers`].
    #[deprecated(note = "renamed to `from_writers`")]
    pub fn from_tapes(
        prefix: &WitnessWriter,
        blocks: usize,
        fill: impl Fn(usize, &mut WitnessWriter) -> Result<(), WitnessError> + Sync,
        reusable: Option<Self>,
    ) -> Result<Self, WitnessError> {
        Self::from_writers(prefix, blocks, fill, reusable)
    }
}
