//! What proofbay and this program say to each other, on this program's stdin and stdout. The other end
//! is `host/circom/src/generator/process.rs`.
//!
//! Integers are little-endian. This program first writes [`GREETING`]. From then on it answers each
//! request with one reply:
//!
//! - A request is a u64 length and a body.
//! - A reply is a status byte, a u64 length and a body. Status 0 is success. The other statuses are
//!   those of [`write_failure`], and their body is a message in UTF-8.
//!
//! The first request is the circuit's wasm. Its reply has a u32 count of wires and a u32 count of
//! inputs; for each input the u64 hash of its name, its u32 first signal and its u32 size; and then a
//! warning in UTF-8, which is usually empty.
//!
//! Every later request has, for each input, the u64 hash of its name, a u32 count, and that many
//! reduced values of 32 bytes. Its reply is a `.wtns` file.

use std::io::{self, ErrorKind, Read, Write};

use crate::circuit::{Circuit, Input, PRIME, Witness};
use crate::runtime::Failure;

/// The first bytes that this program writes. They end in the protocol's version, which must be raised with
/// any change to the protocol.
pub(crate) const GREETING: &[u8] = b"proofbay-witness protocol 001\n";

const SUCCESS: u8 = 0;

/// Whether the error only means that proofbay has closed its end.
pub(crate) fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
}

pub(crate) fn read_request(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    from.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let mut body = Vec::new();
    if (from.take(length).read_to_end(&mut body)? as u64) < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(body)
}

pub(crate) fn parse_inputs(mut request: &[u8]) -> io::Result<Vec<Input<'_>>> {
    let mut inputs = Vec::new();
    while !request.is_empty() {
        let input = take_input(&mut request);
        inputs.push(input.ok_or_else(|| io::Error::other("a request ends within an input"))?);
    }
    Ok(inputs)
}

fn take_input<'a>(request: &mut &'a [u8]) -> Option<Input<'a>> {
    let (hash, rest) = request.split_first_chunk()?;
    let (count, rest) = rest.split_first_chunk()?;
    let (values, rest) = rest.split_at_checked(32 * u32::from_le_bytes(*count) as usize)?;
    *request = rest;
    Some(Input { hash: u64::from_le_bytes(*hash), values: values.as_chunks().0 })
}

pub(crate) fn write_description(to: &mut impl Write, circuit: &Circuit) -> io::Result<()> {
    let body = [
        &circuit.wires.to_le_bytes()[..],
        &(circuit.input_table.len() as u32).to_le_bytes(),
        circuit.input_table.as_flattened(),
        circuit.warning.as_deref().unwrap_or_default().as_bytes(),
    ];
    write_reply(to, SUCCESS, &body.concat())
}

/// Sends each value as it is read from the circuit's memory, so the witness needs no second copy here.
pub(crate) fn write_witness(to: &mut impl Write, mut witness: Witness) -> io::Result<()> {
    let values_length = 32 * u64::from(witness.wires);
    let wtns_header = [
        &b"wtns"[..],
        &2u32.to_le_bytes(), // The version.
        &2u32.to_le_bytes(), // The count of sections.
        &1u32.to_le_bytes(), // Section 1, and its length.
        &40u64.to_le_bytes(),
        &32u32.to_le_bytes(),
        &PRIME,
        &witness.wires.to_le_bytes(),
        &2u32.to_le_bytes(), // Section 2, and its length.
        &values_length.to_le_bytes(),
    ]
    .concat();
    write_reply_header(to, SUCCESS, wtns_header.len() as u64 + values_length)?;
    to.write_all(&wtns_header)?;
    for wire in 0..witness.wires {
        to.write_all(witness.value(wire).map_err(io::Error::other)?)?;
    }
    to.flush()
}

pub(crate) fn write_failure(to: &mut impl Write, failure: &Failure) -> io::Result<()> {
    let status = match failure {
        Failure::Unusable(_) => 1,
        Failure::Rejected(_) => 2,
        Failure::MemoryLimit => 3,
        Failure::Host(_) => 4,
    };
    write_reply(to, status, failure.to_string().as_bytes())
}

fn write_reply(to: &mut impl Write, status: u8, body: &[u8]) -> io::Result<()> {
    write_reply_header(to, status, body.len() as u64)?;
    to.write_all(body)?;
    to.flush()
}

fn write_reply_header(to: &mut impl Write, status: u8, length: u64) -> io::Result<()> {
    to.write_all(&[status])?;
    to.write_all(&length.to_le_bytes())
}
