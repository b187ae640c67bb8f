//! The twenty circuits: their kinds, sizes and names.

use std::fmt;
use std::str::FromStr;

use proofbay_groth16::CompiledCircuit;

use crate::SectorSize;

/// A kind of proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Proves that a sector was sealed.
    PoRep,
    /// Proves that an empty sector was updated with data.
    Snap,
    /// Proves that a partition of sectors is still stored.
    WindowPoSt,
    /// Proves that a block producer's challenged sector is still stored.
    WinningPoSt,
}

impl Kind {
    /// All four, in the order of the protocol's `ProofKind`, which counts from 1.
    pub const ALL: [Self; 4] = [Self::PoRep, Self::Snap, Self::WindowPoSt, Self::WinningPoSt];

    /// The first part of a circuit's name.
    fn prefix(self) -> &'static str {
        ["porep", "snap", "wpost", "winning"][self as usize]
    }
}

/// A circuit, named like `porep-32g`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CircuitId {
    /// The kind of proof.
    pub kind: Kind,
    /// The size of the sectors.
    pub size: SectorSize,
}

/// The error for a name that no circuit has.
#[derive(Debug, thiserror::Error)]
#[error(
    "there is no circuit {0:?}; a name is porep, snap, wpost or winning, then -2k, -8m, -512m, -32g or -64g"
)]
pub struct UnknownCircuit(String);

impl CircuitId {
    /// Every circuit.
    pub fn all() -> impl Iterator<Item = Self> {
        Kind::ALL.into_iter().flat_map(|kind| SectorSize::ALL.map(|size| Self { kind, size }))
    }

    /// An upper bound on the bytes of one witness, for planning memory without a request. For a
    /// PoSt it counts every variable as a whole scalar. In PoRep and Snap, fewer than one variable
    /// in 32 needs a whole scalar, and the rest are bits.
    pub fn witness_bytes(self, compiled: &CompiledCircuit) -> u64 {
        let variables = u64::from(compiled.view().variables);
        let wide =
            if matches!(self.kind, Kind::PoRep | Kind::Snap) { variables / 32 } else { variables };
        // For each 64 variables, the two bitmaps take 8 bytes each and the rank table takes 4.
        32 * wide + 20 * variables.div_ceil(64) + 8
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}-{}", self.kind.prefix(), self.size.suffix()))
    }
}

impl FromStr for CircuitId {
    type Err = UnknownCircuit;

    fn from_str(name: &str) -> Result<Self, UnknownCircuit> {
        Self::all()
            .find(|circuit| circuit.to_string().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| UnknownCircuit(name.into()))
    }
}
