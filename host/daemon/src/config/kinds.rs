//! The kinds of proof and the names of proving keys, as they appear in the config, statuses and metrics.

use std::fmt;
use std::str::FromStr;

use proofbay_filecoin::CircuitId;
use proofbay_plugin_api::Priority;
use proofbay_prover::{circom, filecoin};

use super::CircuitName;

/// Filecoin's four kinds, and one for all circom circuits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    PoRep,
    Snap,
    WindowPoSt,
    WinningPoSt,
    Circom,
}

impl Kind {
    pub(crate) const ALL: [Self; 5] =
        [Self::PoRep, Self::Snap, Self::WindowPoSt, Self::WinningPoSt, Self::Circom];

    pub(crate) fn filecoin(self) -> Option<proofbay_filecoin::Kind> {
        proofbay_filecoin::Kind::ALL.into_iter().find(|&kind| Self::from(kind) == self)
    }

    pub(crate) fn usual_priority(self) -> Priority {
        self.filecoin().map_or(circom::CLASS.priority, filecoin::usual_priority)
    }

    /// How a job of this kind is scheduled. Only Filecoin's clients can choose a priority.
    pub(crate) fn class(self, priority: Priority) -> proofbay_engine::JobClass {
        self.filecoin().map_or(circom::CLASS, |kind| filecoin::job_class(kind, priority))
    }
}

impl From<proofbay_filecoin::Kind> for Kind {
    fn from(kind: proofbay_filecoin::Kind) -> Self {
        match kind {
            proofbay_filecoin::Kind::PoRep => Self::PoRep,
            proofbay_filecoin::Kind::Snap => Self::Snap,
            proofbay_filecoin::Kind::WindowPoSt => Self::WindowPoSt,
            proofbay_filecoin::Kind::WinningPoSt => Self::WinningPoSt,
        }
    }
}

/// A kind's name in statuses and metrics.
pub(crate) fn kind_name(kind: impl Into<Kind>) -> &'static str {
    kind.into().class(Priority::NORMAL).kind.name
}

/// Parses a kind from the prefix of its circuits' names (`wpost`), or from its name in statuses
/// (`window-post`) or in metrics (`window_post`).
pub(crate) fn parse_kind(name: &str) -> Option<Kind> {
    let by_circuit =
        format!("{name}-2k").parse().ok().map(|circuit: CircuitId| circuit.kind.into());
    let name = name.replace('_', "-");
    by_circuit.or(Kind::ALL.into_iter().find(|&kind| kind_name(kind).eq_ignore_ascii_case(&name)))
}

/// Whether a kind has a deadline on the chain. The others can wait.
pub(crate) fn is_post(kind: Kind) -> bool {
    matches!(kind, Kind::WindowPoSt | Kind::WinningPoSt)
}

/// Names the proving key of one circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KeyName {
    Filecoin(CircuitId),
    Circom(CircuitName),
}

impl KeyName {
    pub(crate) fn kind(self) -> Kind {
        self.filecoin().map_or(Kind::Circom, |circuit| circuit.kind.into())
    }

    pub(crate) fn filecoin(self) -> Option<CircuitId> {
        match self {
            Self::Filecoin(circuit) => Some(circuit),
            Self::Circom(_) => None,
        }
    }
}

impl From<CircuitId> for KeyName {
    fn from(circuit: CircuitId) -> Self {
        Self::Filecoin(circuit)
    }
}

impl fmt::Display for KeyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Filecoin(circuit) => circuit.fmt(f),
            Self::Circom(name) => name.fmt(f),
        }
    }
}

/// Parses the name that a key has in the engine. There, a circom key that was reopened has a suffix, as in
/// `NAME#2`, which is dropped.
impl FromStr for KeyName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let circom = |_| name.split('#').next().unwrap_or(name).parse().map(Self::Circom);
        name.parse().map(Self::Filecoin).or_else(circom)
    }
}
