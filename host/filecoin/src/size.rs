//! The five sector sizes, and the trees of each.

use std::fmt;

/// A sector size. Registered proof types are numbered in groups of five, and each group has the
/// sizes in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the names say it")]
pub enum SectorSize {
    KiB2,
    MiB8,
    MiB512,
    GiB32,
    GiB64,
}

impl SectorSize {
    /// All five, smallest first.
    pub const ALL: [Self; 5] = [Self::KiB2, Self::MiB8, Self::MiB512, Self::GiB32, Self::GiB64];

    /// The size in bytes.
    pub fn bytes(self) -> u64 {
        1 << [11, 23, 29, 35, 36][self as usize]
    }

    /// The last part of a circuit's name.
    pub(crate) fn suffix(self) -> &'static str {
        ["2k", "8m", "512m", "32g", "64g"][self as usize]
    }

    /// Splits a registered proof type into its group of five and its size.
    pub(crate) fn of_registered(registered_proof: u64) -> (u64, Self) {
        (registered_proof / 5, Self::ALL[(registered_proof % 5) as usize])
    }

    /// The number of 32-byte nodes.
    pub(crate) fn nodes(self) -> u64 {
        self.bytes() / 32
    }

    /// The arity of each level of the data tree, from the leaves up.
    pub(crate) fn binary_tree(self) -> Vec<usize> {
        vec![2; self.nodes().ilog2() as usize]
    }

    /// The arity of each level of trees C and R, from the leaves up.
    pub(crate) fn oct_tree(self) -> Vec<usize> {
        let bits = self.nodes().ilog2() as usize;
        [vec![8; bits / 3], vec![2; bits % 3]].concat()
    }
}

impl fmt::Display for SectorSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["2 KiB", "8 MiB", "512 MiB", "32 GiB", "64 GiB"][*self as usize])
    }
}

/// Evaluates `$body` with `$tree` standing for upstream's type of tree at `$size`.
macro_rules! with_tree {
    ($size:expr, $tree:ident => $body:expr) => {
        match $size {
            $crate::SectorSize::KiB2 | $crate::SectorSize::MiB8 | $crate::SectorSize::MiB512 => {
                type $tree = filecoin_proofs::SectorShapeBase;
                $body
            }
            $crate::SectorSize::GiB32 => {
                type $tree = filecoin_proofs::SectorShapeSub8;
                $body
            }
            $crate::SectorSize::GiB64 => {
                type $tree = filecoin_proofs::SectorShapeTop2;
                $body
            }
        }
    };
}
pub(crate) use with_tree;
