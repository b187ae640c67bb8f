//! snarkjs's `.zkey` files, for a circuit of m wires, l public signals and a domain of n points.
//!
//! | Section | Holds |
//! |---|---|
//! | 1 | The protocol as a `u32`: 1 is Groth16 |
//! | 2 | The two primes; m, l and n as `u32`s; α₁, β₁, β₂, γ₂, δ₁ and δ₂ |
//! | 3 | IC: l + 1 points |
//! | 4 | The entries of the matrices A and B. There is no C. |
//! | 5, 6, 7 | The queries A, B in G1 and B in G2: m points each |
//! | 8 | L: m − l − 1 points |
//! | 9 | H, in [coset form](proofbay_plugin_api::CosetKey): n points |
//! | 10 | The circuit's hash, of 64 bytes; a `u32` count; and that many contributions |
//!
//! Points are stored as in the ABI, with zeros for infinity.

mod matrices;
mod points;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytemuck::{Pod, Zeroable};
use proofbay_lanes::convert::Point;
use proofbay_plugin_api::{G1, G2};

pub(crate) use self::matrices::{Record, r_squared};
use crate::container::{Fields, Section, Sections};
use crate::curve::is_reduced;
use crate::error::{Damage, FileError, FileKind, require};
use crate::r1cs::{MAX_INPUTS, MAX_SIZE};
use crate::rows::Domain;
use crate::verifying_key::{VerifyingKey, in_group};

pub(crate) const GROTH16: u32 = 1;

/// The points of section 2.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct HeaderPoints {
    pub(crate) alpha: G1,
    pub(crate) beta_g1: G1,
    pub(crate) beta: G2,
    pub(crate) gamma: G2,
    pub(crate) delta_g1: G1,
    pub(crate) delta: G2,
}

/// An open `.zkey`. Its header is valid, and its sections have the lengths that the header implies.
pub(crate) struct Zkey {
    file: File,
    pub(crate) path: PathBuf,
    /// The file's length and modification time when it was opened, to detect that it has been overwritten.
    version: (u64, SystemTime),
    /// The number of wires, including the constant 1.
    pub(crate) wires: usize,
    /// The number of Groth16 inputs: the constant and the public signals.
    pub(crate) inputs: usize,
    pub(crate) domain: Domain,
    pub(crate) verifying_key: VerifyingKey,
    pub(crate) has_contributions: bool,
    /// Bytes that distinguish this key from any other: its verifying key, and its circuit's hash.
    pub(crate) identity: Vec<u8>,
    sections: Body,
}

struct Body {
    entries: Section,
    a: Section,
    b: Section,
    l: Section,
    h: Section,
}

impl Zkey {
    pub(crate) fn open(path: &Path) -> Result<Self, FileError> {
        Self::read_header(path).map_err(|damage| damage.of(FileKind::Key).at(path))
    }

    fn read_header(path: &Path) -> Result<Self, Damage> {
        let file = File::open(path)?;
        let version = version(&file)?;
        let sections = Sections::read(&file, b"zkey", 1..=2)?;
        match sections.get(1)?.cursor(&file).u32()? {
            GROTH16 => {}
            2 => return Err(Damage::Protocol("PLONK".into())),
            10 => return Err(Damage::Protocol("fflonk".into())),
            other => {
                return Err(Damage::Malformed(format!("it names the unknown protocol {other}")));
            }
        }

        let mut header = sections.get(2)?.cursor(&file);
        header.prime::<6>()?;
        header.prime::<4>()?;
        let wires = header.u32()? as usize;
        let inputs = 1 + header.u32()? as usize;
        let n = header.u32()? as usize;
        require!(n.is_power_of_two(), "its domain has {n} points, which is no power of two");
        require!(inputs <= wires.min(n), "it has more public signals than wires or rows");
        let mut points = HeaderPoints::zeroed();
        header.read_exact(bytemuck::bytes_of_mut(&mut points))?;

        let g1 = |id, count: usize| sections.sized(id, (count * size_of::<G1>()) as u64);
        let ic_section = g1(3, inputs)?;
        g1(6, wires)?;
        let body = Body {
            entries: sections.get(4)?,
            a: g1(5, wires)?,
            b: sections.sized(7, (wires * size_of::<G2>()) as u64)?,
            l: g1(8, wires - inputs)?,
            h: g1(9, n)?,
        };
        if wires.max(n) > MAX_SIZE || inputs > MAX_INPUTS {
            return Err(Damage::TooLarge);
        }
        let mut ic = bytemuck::zeroed_vec::<G1>(inputs);
        ic_section.cursor(&file).read_exact(bytemuck::cast_slice_mut(&mut ic))?;
        let mut ceremony = sections.get(10)?.cursor(&file);
        let circuit_hash = ceremony.array::<64>()?;
        let has_contributions = ceremony.u32()? > 0;

        Ok(Self {
            identity: [bytemuck::bytes_of(&points), bytemuck::cast_slice(&ic), &circuit_hash]
                .concat(),
            verifying_key: verifying_key(&points, &ic)?,
            file,
            path: path.into(),
            version,
            wires,
            inputs,
            domain: Domain { n },
            has_contributions,
            sections: body,
        })
    }

    /// Runs `work`, which reads the file, and then fails if the file has been overwritten since it was
    /// opened.
    fn reading<T>(&self, work: impl FnOnce() -> Result<T, Damage>) -> Result<T, FileError> {
        let outcome = work();
        match version(&self.file) {
            Ok(version) if version != self.version => Err(Damage::Changed),
            _ => outcome,
        }
        .map_err(|damage| self.error(damage))
    }

    pub(crate) fn error(&self, damage: Damage) -> FileError {
        damage.of(FileKind::Key).at(&self.path)
    }
}

fn version(file: &File) -> std::io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

pub(crate) fn verifying_key(header: &HeaderPoints, ic: &[G1]) -> Result<VerifyingKey, Damage> {
    fn checked<P: Point>(name: &str, point: &P) -> Result<P::Affine, Damage> {
        let sound = is_reduced(point).then(|| in_group::<P>(&point.to_affine())).flatten();
        sound.ok_or_else(|| Damage::Malformed(format!("its {name} is not a point of the group")))
    }
    Ok(VerifyingKey::new(
        checked("alpha", &header.alpha)?,
        [
            checked("beta", &header.beta)?,
            checked("gamma", &header.gamma)?,
            checked("delta", &header.delta)?,
        ],
        ic.iter().map(|point| checked("IC", point)).collect::<Result<_, _>>()?,
    ))
}
