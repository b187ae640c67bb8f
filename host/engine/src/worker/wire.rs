//! What the daemon and a worker say to each other. Both are one build of one program, so these
//! messages need no version.
//!
//! The socket keeps messages apart, and each can carry descriptors of shared memory.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use proofbay_plugin_api::Proof;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most witnesses in one call.
pub(crate) const MAX_BATCH: usize = 64;
const MAX_DESCRIPTORS: usize = 2 + MAX_BATCH;
const MAX_MESSAGE_BYTES: usize = 1 << 16;
const MAX_TEXT_BYTES: usize = 4096;

/// The number that ties a [`Command`] to its events.
pub(super) type CallId = u64;

/// From the daemon. Each but `Cancel` gets one [`Event::Reply`], of the type named here.
#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    /// Loads the library that comes with it, whose path and SHA-256 these are, or else the built-in
    /// one: [`Identity`].
    Load(Option<(OsString, String)>),
    /// Opens a device: `()`.
    Open { ordinal: u32, threads: usize, options: Vec<(String, String)> },
    /// For the circuit that comes with it, the host memory that the backend needs, and whether it
    /// would stream the key: `(u64, bool)`.
    Footprint,
    /// Loads the key whose circuit and points come with it, if the device has room: `()`.
    Offer(KeyLabel),
    /// Proves the witnesses that come after a key's circuit and points: [`Proved`].
    Prove { key: KeyLabel, priority: u32 },
    /// Drops a key: `()`.
    Forget(u64),
    /// Sets the cancel flag of the call with this command's number.
    Cancel,
}

#[derive(Serialize, Deserialize)]
pub(super) struct KeyLabel {
    pub(super) id: u64,
    pub(super) path: OsString,
    pub(super) pinned: bool,
}

/// From a worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    /// A backend's message, with its level.
    Log(u32, String),
    /// Sent every second, and before each reply.
    Holdings(Holdings),
    /// The call has to load its key first.
    Loading(CallId),
    Phase(CallId, Timed),
    /// The encoded answer, or an error's class and message.
    Reply(CallId, Result<Vec<u8>, (u32, String)>),
}

/// What is on a device.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Holdings {
    pub(crate) keys: Vec<u64>,
    pub(crate) held_bytes: u64,
    pub(crate) free_bytes: u64,
}

/// A phase, on the clock that all processes share.
#[derive(Serialize, Deserialize)]
pub(crate) struct Timed {
    pub(crate) name: String,
    pub(crate) end: Duration,
    pub(crate) length: Duration,
}

/// What a backend says of itself and its devices.
#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) capabilities: u64,
    pub(crate) max_batch: u32,
    pub(crate) devices: Vec<Hardware>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hardware {
    pub(crate) name: String,
    pub(crate) uuid: String,
    pub(crate) memory_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Proved {
    pub(super) proofs: Vec<u8>,
    /// Getting the key onto the device.
    pub(crate) loading: Duration,
    /// The backend's own call.
    pub(crate) proving: Duration,
}

impl Proved {
    pub(crate) fn proofs(&self) -> Vec<Proof> {
        bytemuck::pod_collect_to_vec(&self.proofs)
    }
}

/// As much of a backend's text as a message takes.
pub(super) fn clip(text: &str) -> String {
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
