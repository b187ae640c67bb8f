//! Showing the value that a case expected, beside the one that came.

use bytemuck::{Pod, bytes_of};

/// The bytes of an element of the base field. A scalar is shorter, and is shown as one number.
const COORDINATE_BYTES: usize = 48;

/// Two lines, or none if the values are equal. Each number is in hex as the ABI holds it, which is in
/// Montgomery form.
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
