//! Conversions between [`Request`] and the protocol's `SubmitProofRequest` message.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, Value};

use crate::Request;

pub(super) static DESCRIPTOR: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let compiled: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/proving.bin"));
    let pool = DescriptorPool::decode(compiled).expect("build.rs wrote a valid descriptor");
    pool.get_message_by_name("cuzk.v1.SubmitProofRequest").expect("proving.proto has the message")
});

/// Defines the conversions in both directions. Its arguments are all the fields except the list
/// `vanilla_proofs`, each with its variant of [`Value`].
macro_rules! conversions {
    ($($field:ident: $variant:ident,)*) => {
        pub(super) fn from_request(request: &Request) -> DynamicMessage {
            let mut message = DynamicMessage::new(DESCRIPTOR.clone());
            $(
                let value = Value::$variant(request.$field.to_owned().into());
                message.set_field_by_name(stringify!($field), value);
            )*
            let proofs = request.vanilla_proofs.iter().map(|proof| Value::Bytes(proof.clone().into()));
            message.set_field_by_name("vanilla_proofs", Value::List(proofs.collect()));
            message
        }

        /// Moves the fields that are set in `message` to `request`, without copying their bytes.
        pub(super) fn merge_into(request: &mut Request, mut message: DynamicMessage) {
            $(
                if let Some(Value::$variant(value)) = message.take_field_by_name(stringify!($field)) {
                    request.$field = value.into();
                }
            )*
            if let Some(Value::List(mut proofs)) = message.take_field_by_name("vanilla_proofs") {
                let proofs = proofs.iter_mut().filter_map(Value::as_bytes_mut);
                request.vanilla_proofs = proofs.map(|proof| std::mem::take(proof).into()).collect();
            }
        }
    };
}

conversions! {
    request_id: String,
    proof_kind: EnumNumber,
    sector_size: U64,
    registered_proof: U64,
    priority: EnumNumber,
    vanilla_proof: Bytes,
    sector_number: U64,
    miner_id: U64,
    randomness: Bytes,
    partition_index: U32,
    comm_r_old: Bytes,
    comm_r_new: Bytes,
    comm_d_new: Bytes,
}
