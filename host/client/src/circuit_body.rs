//! The body of a gRPC call that carries a witness.

use std::convert::Infallible;

use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tonic::body::Body;

use crate::proto::circuits::CircuitRequest;

/// The field number of `CircuitRequest.input_or_witness`.
const INPUT_OR_WITNESS: u32 = 3;

/// Encodes `request` as tonic would, but without copying the witness. Copying a large witness takes about as
/// long as sending it.
pub(crate) fn circuit_body(request: &CircuitRequest) -> Body {
    let mut request = request.clone();
    let witness = std::mem::take(&mut request.input_or_witness);
    let mut fields = request.encode_to_vec();
    encode_key(INPUT_OR_WITNESS, WireType::LengthDelimited, &mut fields);
    encode_varint(witness.len() as u64, &mut fields);
    // The daemon refuses a length above its limit, which is far below the largest that fits here.
    let length = u32::try_from(fields.len() + witness.len()).unwrap_or(u32::MAX);
    let uncompressed = [0];
    let head = Bytes::from([&uncompressed[..], &length.to_be_bytes(), &fields].concat());
    let frames = [head, witness].map(|bytes| Ok::<_, Infallible>(Frame::data(bytes)));
    Body::new(StreamBody::new(futures_util::stream::iter(frames)))
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn the_body_is_one_uncompressed_message_that_decodes_to_the_request() {
        for length in [0, 1, 127, 128, 70_000] {
            let request = CircuitRequest {
                circuit: "squares".into(),
                request_id: "é".into(),
                input_or_witness: (0..length).map(|i| i as u8).collect(),
            };
            let mut prefix = circuit_body(&request).collect().await.unwrap().to_bytes();
            let message = prefix.split_off(5);
            assert_eq!(prefix, [&[0][..], &(message.len() as u32).to_be_bytes()].concat());
            assert_eq!(CircuitRequest::decode(message), Ok(request));
        }
    }
}
