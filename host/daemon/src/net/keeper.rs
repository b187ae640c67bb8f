//! The process that systemd watches, so that a daemon's calls can outlast a restart.
//!
//! systemd starts the next daemon only after the previous daemon's main process has exited. But a held call
//! needs the old process to stay alive, because that process has the connection, and it needs the next daemon
//! to start, because only that daemon can answer.
//!
//! So under socket activation the main process forks. The child is the daemon. The parent, its *keeper*,
//! forwards signals to the daemon and notifications to systemd, and exits as soon as the daemon has freed all
//! that the next daemon needs. If the keeper is killed before that, the daemon dies with it.

use std::io;
use std::mem::MaybeUninit;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_parent_process_death_signal,
    waitpid,
};
use sd_notify::NotifyState;

/// How the daemon reaches systemd: through its keeper, or directly if it has none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Keeper(Option<Pid>);

impl Keeper {
    /// Forks, and returns only in the child. The parent drops `sockets` and runs as the keeper until it
    /// exits.
    ///
    /// # Safety
    ///
    /// No other thread may be running.
    pub(crate) unsafe fn fork<T>(sockets: T) -> io::Result<(Self, T)> {
        let keeper = getpid();
        let signals = signal_set(&[SIGTERM, SIGINT, SIGHUP, SIGCHLD, SIGUSR1, SIGUSR2]);
        mask(libc::SIG_BLOCK, &signals);
        // SAFETY: by the caller's promise this is the only thread, so the child inherits no held lock.
        let child = unsafe { libc::fork() };
        if child < 0 {
            return Err(io::Error::last_os_error());
        }
        if let Some(daemon) = Pid::from_raw(child) {
            drop(sockets);
            std::process::exit(keep(daemon, &signals));
        }
        mask(libc::SIG_UNBLOCK, &signals);
        set_parent_process_death_signal(Some(Signal::KILL))?;
        match getppid() == Some(keeper) {
            true => Ok((Self(Some(keeper)), sockets)),
            false => Err(io::Error::other("the main process has gone")),
        }
    }

    pub(crate) fn notify_ready(self) {
        match self.0 {
            Some(keeper) => drop(kill_process(keeper, Signal::USR1)),
            None => drop(sd_notify::notify(false, &[NotifyState::Ready])),
        }
    }

    /// Tells systemd that the daemon is stopping. With a keeper this does nothing, because the keeper
    /// notifies systemd when it forwards the stop signal.
    pub(crate) fn notify_stopping(self) {
        if self.0.is_none() {
            let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
        }
    }

    /// Makes the keeper exit, so that systemd can start the next daemon. This must run on the thread that
    /// called [`Self::fork`], because the parent-death signal, which it clears, is a setting of that thread.
    pub(crate) fn release(self) {
        if let Some(keeper) = self.0 {
            let _ = set_parent_process_death_signal(None);
            let _ = kill_process(keeper, Signal::USR2);
        }
    }
}

/// The keeper's loop. The daemon sends SIGUSR1 when it is ready, and SIGUSR2 when the keeper should exit.
/// Returns the keeper's exit status.
fn keep(daemon: Pid, signals: &libc::sigset_t) -> i32 {
    loop {
        let mut signal = 0;
        // SAFETY: both pointers are to live values of the right types.
        unsafe { libc::sigwait(signals, &mut signal) };
        match signal {
            SIGUSR1 => Keeper(None).notify_ready(),
            SIGUSR2 => return 0,
            SIGHUP => drop(kill_process(daemon, Signal::HUP)),
            SIGTERM | SIGINT => {
                Keeper(None).notify_stopping();
                let _ = kill_process(daemon, Signal::TERM);
            }
            _ => {
                if let Ok(Some((_, status))) = waitpid(Some(daemon), WaitOptions::NOHANG) {
                    let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                    return status.exit_status().or(by_signal).unwrap_or(1);
                }
            }
        }
    }
}

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and the signals are valid numbers.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn mask(how: i32, signals: &libc::sigset_t) {
    // SAFETY: `signals` is an initialised set, and a null pointer is allowed for the old mask.
    unsafe { libc::sigprocmask(how, signals, std::ptr::null_mut()) };
}
