//! Formats the value that a case expected together with the value that the backend gave.

use bytemuck::{Pod, bytes_of};

/// The size of an element of the base field. A point is shown as one number for each such element. A
/// scalar is shorter, and is shown as one number.
const COORDINATE_BYTES: usize = 48;

/// Two lines that show the expected and the found value, or `None` if the two are equal. Each number is
/// in hex, in the Montgomery form that the ABI uses.
pub(crate) fn difference<T: Pod + PartialEq>(
    name: &str,
    expected: &T,
    found: &T,
) -> Option<String> {
    let show = |value: &T| {
        let number = |bytes: &[u8]| {
            bytes.iter().rev().fold(String::from("0x"), |hex, byte| hex + &format!("{byte:02x}"))
        };
        Vec::from_iter(bytes_of(value).chunks(COORDINATE_BYTES).map(number)).join(", ")
    };
    (expected != found).then(|| {
        format!("\n  expected {name} = {}\n  got      {name} = {}", show(expected), show(found))
    })
}
