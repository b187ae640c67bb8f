//! The kinds of proof, as the config, statuses and metrics name them.

use proofbay_filecoin::{CircuitId, Kind};
use proofbay_prover::filecoin::engine_kind;

/// A kind's name in statuses and metrics.
pub(crate) fn kind_name(kind: Kind) -> &'static str {
    engine_kind(kind).name
}

/// Parses a kind from its circuits' prefix (`wpost`), or its name in statuses or metrics.
pub(crate) fn parse_kind(name: &str) -> Option<Kind> {
    let by_circuit = format!("{name}-2k").parse().ok().map(|circuit: CircuitId| circuit.kind);
    let name = name.replace('_', "-");
    by_circuit.or(Kind::ALL.into_iter().find(|&kind| kind_name(kind).eq_ignore_ascii_case(&name)))
}

/// Whether a kind has a deadline on the chain. The others are sealing work.
pub(crate) fn is_post(kind: Kind) -> bool {
    matches!(kind, Kind::WindowPoSt | Kind::WinningPoSt)
}
