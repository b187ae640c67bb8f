//! Carries out a take-over, on both sides. This connects the [machine's steps](super::machine) to the
//! [messages](crate::net::handover) that the two daemons exchange.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep, timeout_at};

use super::machine::{self, Abilities, Machine};
use super::record::Record;
use super::state::{self, State};
use super::{LARGE_KEY_BYTES, Lifecycle};
use crate::config::{Kind, kind_name, parse_kind};
use crate::net::Socket;
use crate::net::handover::{Inheritance, Predecessor, Rendezvous, Step, Successor};

/// How long a successor may keep the memory that it has borrowed. After this the take-over fails, so that the
/// WindowPoSts that have been waiting can still meet their deadlines.
const LENDING_TIMEOUT: Duration = Duration::from_secs(600);
/// How often the machine is asked again for a step that it has put off.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The predecessor's side.
impl Lifecycle {
    /// Answers new daemons until one has taken `sockets` over. The connection that this returns must
    /// stay open until the engine has freed its memory.
    pub(crate) async fn offer(&self, sockets: &[Arc<Socket>]) -> Successor {
        let rendezvous = Rendezvous::listen(sockets).await;
        loop {
            let mut successor = rendezvous.accept().await;
            match self.serve_successor(&mut successor, sockets).await {
                Ok(false) => {}
                Ok(true) => {
                    tracing::info!("a new daemon has taken over");
                    return successor;
                }
                Err(error) => {
                    tracing::warn!(
                        "a new daemon did not take over, so this one serves on: {error:#}"
                    );
                    self.update(Machine::successor_left);
                    self.limit_key_size();
                }
            }
        }
    }

    /// Serves one connection. Returns true once the successor has taken over, and false if the peer was only
    /// checking whether a daemon is here.
    async fn serve_successor(
        &self,
        successor: &mut Successor,
        sockets: &[Arc<Socket>],
    ) -> Result<bool> {
        if !successor.asks_for_sockets().await? {
            return Ok(false);
        }
        self.update(Machine::successor_came);
        let kinds = self.read(Machine::abilities).kinds;
        successor.offer(sockets, names(&kinds), self.state.path()).await?;
        tracing::info!("a new daemon is starting, to take over");

        let mut step = successor.next_step().await?;
        // A successor of release 0.1 does not ask for the inheritance, and cannot accept calls that this
        // daemon passes on.
        let takes_calls = step == Step::INHERITANCE;
        if takes_calls {
            let (abilities, record) = self.retry(Machine::successor_came).await;
            successor.send(&inheritance(&abilities, &record)?).await?;
            step = successor.next_step().await?;
        }
        if step == Step::ROOM {
            step = self.lend_memory(successor, takes_calls).await?;
        }
        if step != Step::FINISH {
            bail!("it has asked for something unknown");
        }
        let record = self.retry(|machine| machine.hand_over(takes_calls)).await;
        self.state.unlock().await;
        // The hand-over cannot be undone from here on, so errors are ignored. If the successor dies now, that
        // is like the crash of any serving daemon.
        let _ = successor.confirm(Step::FINISH).await;
        if takes_calls {
            let _ = successor.send(&inheritance(&Abilities::default(), &record)?).await;
        }
        Ok(true)
    }

    /// Lends the devices to the successor until it sends its next step, and returns that step. If the
    /// successor will accept this daemon's calls, the large keys are freed from host memory too.
    async fn lend_memory(&self, successor: &mut Successor, takes_calls: bool) -> Result<u8> {
        let engine = self.engine();
        let deadline = Instant::now() + LENDING_TIMEOUT;
        if takes_calls {
            self.update(Machine::lend_memory);
            self.limit_key_size();
            for key in engine.status().keys {
                let is_large = |circuit| !self.read(|machine| machine.may_read(circuit));
                if key.name.parse().is_ok_and(is_large) {
                    let unloaded = timeout_at(deadline, engine.unload(&key.name)).await;
                    unloaded.context("the jobs under a large key have not ended in time")?;
                }
            }
        }
        let next_step = async {
            successor.confirm(Step::ROOM).await?;
            successor.next_step().await
        };
        let step = engine.lend_devices(timeout_at(deadline, next_step)).await;
        step.context("it has kept the memory for too long")?
    }

    async fn retry<T>(&self, step: impl Fn(&mut Machine) -> Option<T>) -> T {
        loop {
            match self.update(&step) {
                Some(output) => return output,
                None => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    /// Makes jobs that need a large key wait while another daemon needs the memory, or lifts that limit.
    fn limit_key_size(&self) {
        let has_room = self.read(Machine::has_room_for_large_keys);
        self.engine().limit_key_size(if has_room { u64::MAX } else { LARGE_KEY_BYTES });
    }
}

/// The successor's side.
impl Lifecycle {
    pub(crate) async fn ask_for_room(&self, predecessor: &mut Predecessor) -> Result<()> {
        tracing::info!("the old daemon is asked for room");
        // Wait longer than the predecessor's own timeout, so that its refusal arrives before this side gives
        // up.
        predecessor.ask(Step::ROOM, 2 * LENDING_TIMEOUT).await?;
        self.update(Machine::room_given);
        Ok(())
    }

    /// Takes the sockets and the state. Returns once the predecessor has freed its memory.
    pub(crate) async fn take_over(&self, predecessor: &mut Predecessor) -> Result<()> {
        let inheritance = predecessor.finish().await?;
        let record = inherited_record(inheritance, predecessor, &self.state).await;
        let (record, wanted) = state::with_wanted(record, &self.config()).await;
        self.limit_key_size();
        self.update(|machine| machine.took_over(record, wanted));
        tracing::info!("took over");
        predecessor.until_gone().await;
        tracing::info!("the old daemon has freed its memory");
        self.update(Machine::predecessor_gone);
        self.limit_key_size();
        Ok(())
    }
}

/// Gets what a successor starts from: the predecessor's abilities and its record.
pub(crate) async fn inherit(
    predecessor: &mut Predecessor,
    state: &State,
) -> Result<(machine::Predecessor, Record)> {
    let inheritance = predecessor.inheritance().await?;
    let (kinds, keys) = match &inheritance {
        Some(inheritance) => (&inheritance.kinds, &*inheritance.keys),
        None => (&predecessor.kinds, &[][..]),
    };
    let abilities = Abilities {
        kinds: kinds.iter().filter_map(|name| parse_kind(name)).collect(),
        keys: keys.iter().filter_map(|name| name.parse().ok()).collect(),
    };
    let known = machine::Predecessor::new(abilities, inheritance.is_some());
    Ok((known, inherited_record(inheritance, predecessor, state).await))
}

fn names(kinds: &[Kind]) -> Vec<String> {
    kinds.iter().map(|&kind| kind_name(kind).into()).collect()
}

fn inheritance(abilities: &Abilities, record: &Record) -> Result<Inheritance> {
    Ok(Inheritance {
        kinds: names(&abilities.kinds),
        keys: abilities.keys.iter().map(ToString::to_string).collect(),
        record: serde_json::to_value(record)?,
        libraries: record.files().map(|library| library.bytes.to_vec()).collect(),
    })
}

/// The record that the predecessor has sent, or else the one in its state folder.
async fn inherited_record(
    inheritance: Option<Inheritance>,
    predecessor: &Predecessor,
    state: &State,
) -> Record {
    let sent = inheritance.and_then(|Inheritance { record, libraries, .. }| {
        let mut record: Record = serde_json::from_value(record).ok()?;
        let mut libraries = libraries.into_iter();
        record.retain(|build| build.read_files(|_| libraries.next()));
        Some(record)
    });
    match sent {
        Some(record) => record,
        None => state.load(predecessor.state_folder.as_deref().or(state.path())).await,
    }
}
