//! circom's `.wtns` files.
//!
//! Section 1 holds the prime and a `u32` count. Section 2 holds that many values, not in Montgomery form: the
//! constant 1, the outputs, the public inputs, and then the other wires.

use ff::Field;
use proofbay_groth16::{Fr, PackedWitness, Variable, WitnessError};

use crate::container::{self, Fields, Sections};
use crate::entries::Number;
use crate::error::{Damage, require};

const MAGIC: &[u8; 4] = b"wtns";

/// Whether `bytes` begins with the magic bytes of a `.wtns` file.
pub fn is_witness(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// Returns the values of a `.wtns` file, which must have `wires` of them. Only the header and the constant 1
/// are checked; [`pack`] checks the other values.
pub(crate) fn values(bytes: &[u8], wires: usize) -> Result<&[Number], Damage> {
    let sections = Sections::read(&bytes, MAGIC, 1..=2)?;
    let mut header = sections.get(1)?.cursor(&bytes);
    header.prime::<4>()?;
    let count = header.u32()? as usize;
    let body = sections.sized(2, (count * size_of::<Number>()) as u64)?;
    if count != wires {
        return Err(Damage::Mismatch(format!(
            "it has {count} values, and the circuit has {wires} wires"
        )));
    }
    let (values, _) = bytes[body.start as usize..][..body.length as usize].as_chunks();
    require!(values[0] == Fr::ONE.to_bytes_le(), "its first value is not 1");
    Ok(values)
}

/// Packs a witness. The first `inputs` values are the constant and the public signals. The `unused` wires are
/// set to 0.
pub(crate) fn pack(
    values: &[Number],
    inputs: usize,
    unused: &[usize],
) -> Result<PackedWitness, Damage> {
    let too_large = |variable| {
        let wire = match variable {
            Variable::One => 0,
            Variable::Input(index) => 1 + index,
            Variable::Private(index) => inputs + index,
        };
        WitnessError::Refused(format!("the value of wire {wire} is not below the prime"))
    };
    let packed =
        PackedWitness::from_numbers(&values[1..inputs], &values[inputs..], unused, too_large);
    packed.map_err(|error| match error {
        WitnessError::Refused(problem) => Damage::Malformed(problem),
        WitnessError::Memory(error) => Damage::Memory(error),
    })
}

/// Encodes a `.wtns` file with these values.
pub(crate) fn write(values: &[Number]) -> Vec<u8> {
    let header = [container::prime::<4>(), (values.len() as u32).to_le_bytes().into()].concat();
    let body_head = container::section_head(2, size_of_val(values) as u64);
    [
        &container::file_head(MAGIC, 2, 2),
        &container::section(1, &header),
        &body_head,
        values.as_flattened(),
    ]
    .concat()
}
