//! The messages between a worker and its parent. Both run the same build of the same program, so the
//! messages need no version.
//!
//! The socket is a `SOCK_SEQPACKET` pair, and each message can carry descriptors of shared memory.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::executor::{CallPhase, DeviceMemory, KeyId};

/// The most witnesses in one call.
pub const MAX_BATCH: usize = 64;
const MAX_DESCRIPTORS: usize = 2 + MAX_BATCH;
const MAX_MESSAGE_BYTES: usize = 1 << 16;
const MAX_TEXT_BYTES: usize = 4096;

/// The number that ties a [`Command`] to its messages.
pub(super) type CallId = u64;

/// The encoded answer to a command, or an error's class and message.
pub(super) type Reply = Result<Vec<u8>, (u32, String)>;

/// A command from the parent. Every command except `Cancel` gets one [`Message::Reply`].
#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    /// Loads a library and then its base, if it has one. Each file comes with its descriptor. An empty list
    /// loads the built-in backend. The reply is a `BackendInfo`.
    LoadLibrary(Vec<FileHeader>),
    /// Opens a device. The reply is `()`.
    Open { ordinal: u32, threads: usize, options: Vec<(String, String)> },
    /// Asks for a key's footprint, and comes with the circuit's descriptor. The reply is a `KeyFootprint`.
    Footprint,
    /// Preloads a key, and comes with the descriptors of its circuit and its points. The reply is `()`.
    PreloadKey(KeyHeader),
    /// Proves a batch. It comes with the descriptors of the key's circuit and points, and then a descriptor
    /// for each witness. The reply is a `Proved`.
    Prove { key: KeyHeader, priority: u32, is_growing: bool },
    /// Drops a key. The reply is `()`.
    DropKey(KeyId),
    /// Sets the cancel flag of the call that has the same [`CallId`] as this command.
    Cancel,
}

/// The fields of a `LibraryFile` that are sent along with the descriptor of its copy.
#[derive(Serialize, Deserialize)]
pub(super) struct FileHeader {
    pub(super) path: OsString,
    pub(super) sha256: String,
    pub(super) base_name: Option<String>,
}

/// The fields of a `SharedKey` that are sent along with the descriptors of its shared memory.
#[derive(Serialize, Deserialize)]
pub(super) struct KeyHeader {
    pub(super) id: KeyId,
    pub(super) path: OsString,
    pub(super) evictable: bool,
    pub(super) lockable_bytes: u64,
    /// Where the points begin in the file of their descriptor.
    pub(super) offset: u64,
}

/// A message from a worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// A backend's log message, with its level.
    Log(u32, String),
    /// Sent every second, and before each reply.
    Usage(DeviceUsage),
    /// The call has begun to load a key, or has made progress in loading it. The watchdog allows a longer
    /// silence after this message.
    Loading(CallId),
    /// The call awaits a witness, which has grown.
    Growth(CallId),
    Phase(CallId, CallPhase),
    Reply(CallId, Reply),
}

/// What is on a worker's device.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct DeviceUsage {
    pub(super) keys: Vec<KeyId>,
    pub(super) memory: DeviceMemory,
}

/// Proofs as their bytes in memory, for `#[serde(with)]`.
pub(in crate::executor) mod proofs {
    use proofbay_plugin_api::Proof;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(in crate::executor) fn serialize<S: Serializer>(
        proofs: &[Proof],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::cast_slice(proofs))
    }

    pub(in crate::executor) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Proof>, D::Error> {
        <&[u8]>::deserialize(deserializer).map(bytemuck::pod_collect_to_vec)
    }
}

/// Cuts text from a backend down to the length that a message can carry.
pub(super) fn truncate(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    bincode::serialize(value).expect("the messages are plain data")
}

pub(super) fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let bytes = encode(message);
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(&socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)
    })?;
    Ok(())
}

/// The next message. Once the other side has gone, this fails.
pub(super) fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut bytes = vec![0; MAX_MESSAGE_BYTES];
    let received = rustix::io::retry_on_intr(|| {
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        rustix::net::recvmsg(&socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let descriptors = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
        _ => Vec::new(),
    });
    let descriptors = descriptors.collect();
    if received.bytes == 0 || received.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let message = bincode::deserialize(&bytes[..received.bytes]).map_err(io::Error::other)?;
    Ok((message, descriptors))
}
