//! The causes of a proof that does not verify.

/// Why a backend's proof was not accepted.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// The request is at fault, although it passed its checks.
    #[error(
        "the request's data does not satisfy row {0} of the circuit; make the request again from its source"
    )]
    Unsatisfied(usize),
    /// The request is at fault: its witness has other public inputs than its statement.
    #[error(
        "the request's data answers other challenges than its statement asks; make the request again from its source"
    )]
    OtherInputs,
    /// The request is, or may be, at fault. The text comes from the request's family of circuits.
    #[error("{0}")]
    Refused(String),
    /// The witness satisfies a circuit that may not be the key's own, so the request may still be at fault.
    /// This counts against no device, but it fails a canary.
    #[error("{0}")]
    Unexplained(String),
    /// The witness is sound, so the backend or the key is at fault.
    #[error(
        "the proof does not verify, although its witness is sound, so the backend, its device or the key is at fault; try another backend, and check the key's digest"
    )]
    WrongProof,
}
