//! The parent's end of a worker's socket: it matches replies to calls, and runs the watchdog.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use proofbay_plugin_api::{Error, ErrorClass, Level, Priority};
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{SetOnce, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::wire::{self, CallId, Command, DeviceUsage, Message};
use crate::executor::{CallPhase, Fault};
use crate::one_line;

/// While a key is loading, the worker may be silent for this many times the watchdog's limit.
const LOADING_FACTOR: u32 = 5;

pub(super) struct Connection {
    socket: AsyncFd<OwnedFd>,
    /// How long a call may go without a message.
    watchdog: Duration,
    next_call: AtomicU64,
    calls: Mutex<BTreeMap<CallId, PendingCall>>,
    usage: Mutex<DeviceUsage>,
    /// Why the worker accepts no more calls. Setting this kills the process.
    pub(super) closed: SetOnce<Fault>,
    /// Set once the process has been waited for, and so its memory is free.
    pub(super) reaped: SetOnce<()>,
}

struct PendingCall {
    priority: Priority,
    deadline: Instant,
    messages: mpsc::UnboundedSender<Message>,
}

impl Connection {
    pub(super) fn new(socket: OwnedFd, watchdog: Duration) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self {
            // SAFETY: an `OwnedFd` keeps one open descriptor for as long as it lives.
            socket: unsafe { AsyncFd::register(socket) }?,
            watchdog,
            next_call: AtomicU64::new(0),
            calls: Mutex::default(),
            usage: Mutex::default(),
            closed: SetOnce::new(),
            reaped: SetOnce::new(),
        })
    }

    pub(super) fn usage(&self) -> DeviceUsage {
        self.usage.lock().clone()
    }

    /// Counts only the calls whose caller is still waiting. An abandoned call has no watchdog, so it must
    /// not keep the engine from probing the worker.
    pub(super) fn pending_calls(&self) -> usize {
        self.calls.lock().values().filter(|call| !call.messages.is_closed()).count()
    }

    /// Kills the process, and returns `fault`. Pending calls fail with `fault`, unless the connection was
    /// already closed for another reason.
    pub(super) fn close(&self, fault: Fault) -> Fault {
        let _ = self.closed.set(fault.clone());
        fault
    }

    /// Makes a call that reports no phases and cannot be cancelled.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        command: Command,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<T, Fault> {
        self.call(command, descriptors, Priority(0), &CancellationToken::new(), drop).await
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        command: Command,
        descriptors: &[BorrowedFd<'_>],
        priority: Priority,
        cancel: &CancellationToken,
        on_phase: impl Fn(CallPhase),
    ) -> Result<T, Fault> {
        let id = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (sender, mut messages) = mpsc::unbounded_channel();
        let deadline = Instant::now() + self.watchdog;
        self.calls.lock().insert(id, PendingCall { priority, deadline, messages: sender });
        self.send(id, command, descriptors).await;

        let mut cancelled = std::pin::pin!(cancel.cancelled().fuse());
        loop {
            let deadline = || self.calls.lock().get(&id).map(|call| call.deadline);
            let message = tokio::select! {
                biased;
                Some(message) = messages.recv() => message,
                fault = self.closed.wait() => return Err(fault.clone()),
                () = &mut cancelled => {
                    self.send(id, Command::Cancel, &[]).await;
                    continue;
                }
                () = tokio::time::sleep_until(deadline().unwrap_or_else(Instant::now)) => {
                    // Another call's message may have moved the deadline meanwhile.
                    if deadline().is_some_and(|deadline| deadline <= Instant::now()) {
                        let limit = self.watchdog;
                        self.close(Fault::Died(format!("hung, past the watchdog's {limit:?}")));
                    }
                    continue;
                }
            };
            match message {
                Message::Phase(_, phase) => on_phase(phase),
                Message::Reply(_, reply) => return self.decode(reply),
                _ => {}
            }
        }
    }

    fn decode<T: DeserializeOwned>(&self, reply: wire::Reply) -> Result<T, Fault> {
        let bytes = reply.map_err(|(class, message)| {
            let error = Error::new(ErrorClass(class), one_line(&message));
            if error.class == ErrorClass::DEVICE_LOST {
                self.close(Fault::Died(format!("lost its device: {}", error.message)));
            }
            Fault::Backend(error)
        })?;
        bincode::deserialize(&bytes)
            .map_err(|_| self.close(Fault::Died("sent a damaged reply".into())))
    }

    /// Sends a command, and ignores failure. A failure means that the worker is dead or stuck, and its exit
    /// or the watchdog will report that.
    async fn send(&self, id: CallId, command: Command, descriptors: &[BorrowedFd<'_>]) {
        let message = (id, command);
        let write = |socket: &OwnedFd| wire::send(socket, &message, descriptors);
        let _ =
            tokio::time::timeout(self.watchdog, self.socket.async_io(Interest::WRITABLE, write))
                .await;
    }

    /// Hands each of the worker's messages to its call, until the socket closes.
    pub(super) async fn receive_all(&self) {
        let read = |socket: &OwnedFd| wire::receive(socket);
        while let Ok((message, _)) = self.socket.async_io(Interest::READABLE, read).await {
            self.route(message);
        }
    }

    fn route(&self, message: Message) {
        let id = match message {
            Message::Log(level, text) => return crate::device::log(Level(level), &text),
            Message::Usage(usage) => return *self.usage.lock() = usage,
            Message::Loading(id)
            | Message::Growth(id)
            | Message::Phase(id, _)
            | Message::Reply(id, _) => id,
        };
        let is_loading = matches!(message, Message::Loading(_));
        let is_last = matches!(message, Message::Reply(..));
        let deadline = Instant::now() + self.watchdog * if is_loading { LOADING_FACTOR } else { 1 };

        let mut calls = self.calls.lock();
        let Some(call) = calls.get_mut(&id) else { return };
        let priority = call.priority;
        call.deadline = deadline;
        let _ = call.messages.send(message);
        if is_last {
            calls.remove(&id);
        }
        // Extend the deadlines of the calls that may be waiting for this one, since their silence is not a
        // hang. A call of the same or lower priority may be waiting. While a key is loading, any call may
        // be.
        for call in calls.values_mut().filter(|call| call.priority <= priority || is_loading) {
            call.deadline = call.deadline.max(deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;

    use super::*;

    #[tokio::test]
    async fn only_loading_a_key_allows_a_longer_silence() {
        const HOUR: Duration = Duration::from_secs(3600);
        let allowed_hours = |message: Message| {
            let connection = Connection::new(UnixDatagram::unbound()?.into(), HOUR)?;
            let (start, (messages, _)) = (Instant::now(), mpsc::unbounded_channel());
            let call = PendingCall { priority: Priority::HIGH, deadline: start, messages };
            connection.calls.lock().insert(0, call);
            connection.route(message);
            io::Result::Ok((connection.calls.lock()[&0].deadline - start).as_secs() / 3600)
        };
        assert_eq!(allowed_hours(Message::Growth(0)).unwrap(), 1);
        assert_eq!(allowed_hours(Message::Loading(0)).unwrap(), 5);
    }
}
