//! snarkjs's `.ptau` files, with n = 2^power powers of τ.
//!
//! | Section | Holds |
//! |---|---|
//! | 1 | The prime of the coordinates; the power, and that of the whole ceremony, as `u32`s |
//! | 2, 3 | τⁱ in G1, for i below 2n − 1, and in G2, for i below n |
//! | 4, 5 | α·τⁱ and β·τⁱ in G1, for i below n |
//! | 6 | β in G2 |
//! | 7 | The contributions |
//! | 12 to 15 | In a prepared file: sections 2 to 5 in the Lagrange basis of each domain of 1, 2, 4 … n points |
//!
//! Section 12 also has the domain of 2n points. Section 2 is one power short for that domain, and the missing
//! power counts as the point at infinity.
//!
//! Points are stored as in the ABI. Each point is checked to be on its curve when it is read. This module
//! does not check that the points are powers of one τ; `snarkjs powersoftau verify` does.

use std::fs::File;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::{bytes_of, bytes_of_mut, cast_slice_mut};
use proofbay_plugin_api::{G1, G2};
use rayon::prelude::*;

use crate::container::{Bytes, Fields, Section, Sections, prime, section};
use crate::curve::{OnCurve, is_infinity, is_sound};
use crate::error::{Damage, FileError, FileKind, require};

/// The largest `power` that a file can have. Section 12 needs a root of unity of the order 2^(power + 1), and
/// the field has none of an order above 2^32.
pub(crate) const MAX_POWER: u32 = 31;

/// A section of powers, whose points are `P`.
#[derive(Clone, Copy)]
pub(crate) struct Series<P> {
    pub(crate) id: u32,
    points: PhantomData<P>,
}

pub(crate) const TAU_G1: Series<G1> = Series::new(2);
pub(crate) const TAU_G2: Series<G2> = Series::new(3);
pub(crate) const ALPHA_TAU: Series<G1> = Series::new(4);
pub(crate) const BETA_TAU: Series<G1> = Series::new(5);
pub(crate) const BETA_G2: Series<G2> = Series::new(6);
pub(crate) const CONTRIBUTIONS: u32 = 7;

impl<P> Series<P> {
    const fn new(id: u32) -> Self {
        Self { id, points: PhantomData }
    }

    pub(crate) fn lagrange_id(&self) -> u32 {
        self.id + 10
    }

    /// How many points the series has in a file of this `power`.
    pub(crate) fn count(&self, power: u32) -> usize {
        match self.id {
            2 => (2 << power) - 1,
            6 => 1,
            _ => 1 << power,
        }
    }

    /// The size of the largest domain for which a prepared file has this series in the Lagrange basis.
    pub(crate) fn largest_domain(&self, power: u32) -> usize {
        self.count(power).next_power_of_two()
    }

    pub(crate) fn lagrange_bytes(&self, power: u32) -> u64 {
        ((2 * self.largest_domain(power) - 1) * size_of::<P>()) as u64
    }
}

/// Encodes section 1 for a file that holds a whole ceremony, so that the file's power is the ceremony's.
pub(crate) fn header(power: u32) -> Vec<u8> {
    section(1, &[&prime::<6>(), bytes_of(&[power; 2])].concat())
}

/// An open `.ptau`. Its header is valid, and its sections of powers have the lengths that the header implies.
pub(crate) struct Ptau {
    pub(crate) file: File,
    path: PathBuf,
    pub(crate) power: u32,
    sections: Sections,
}

impl Ptau {
    pub(crate) fn open(path: &Path) -> Result<Self, FileError> {
        Self::read_header(path).map_err(|damage| damage.of(FileKind::Powers).at(path))
    }

    fn read_header(path: &Path) -> Result<Self, Damage> {
        let file = File::open(path)?;
        let sections = Sections::read(&file, b"ptau", 1..=1)?;
        let mut header = sections.get(1)?.cursor(&file);
        header.prime::<6>()?;
        let power = header.u32()?;
        require!(power <= MAX_POWER, "it claims 2^{power} powers");
        sections.get(CONTRIBUTIONS)?;
        let ptau = Self { file, path: path.into(), power, sections };
        for series in [TAU_G1, ALPHA_TAU, BETA_TAU] {
            ptau.powers_section(series)?;
        }
        for series in [TAU_G2, BETA_G2] {
            ptau.powers_section(series)?;
        }
        Ok(ptau)
    }

    pub(crate) fn error(&self, damage: impl Into<Damage>) -> FileError {
        damage.into().of(FileKind::Powers).at(&self.path)
    }

    pub(crate) fn section(&self, id: u32) -> Result<Section, FileError> {
        self.sections.get(id).map_err(|damage| self.error(damage))
    }

    /// Fails unless a key with a domain of `n` points can be made from this file. The file must have enough
    /// powers, have a contribution, and be prepared for phase 2.
    pub(crate) fn check_serves(&self, n: usize) -> Result<(), FileError> {
        let (found, needed) = (self.power, n.ilog2());
        let damage = if found < needed {
            Damage::TooFewPowers { found, needed }
        } else if self.has_known_secrets()? {
            Damage::KnownPowers
        } else if matches!(self.sections.find(TAU_G1.lagrange_id()), Ok(None)) {
            Damage::Unprepared
        } else {
            let mut bases = self.bases().into_iter();
            let sized = bases.try_for_each(|(id, bytes)| self.sections.sized(id, bytes).map(drop));
            return sized.map_err(|damage| self.error(damage));
        };
        Err(self.error(damage))
    }

    /// Whether τ is 1, as it is before the first contribution.
    pub(crate) fn has_known_secrets(&self) -> Result<bool, FileError> {
        Ok(self.power > 0 && self.powers(TAU_G1, 0..1)? == self.powers(TAU_G1, 1..2)?)
    }

    /// The total bytes of data that the prepared file will have in the sections after its header.
    pub(crate) fn prepared_data_bytes(&self) -> Result<u64, FileError> {
        let copied = (TAU_G1.id..=CONTRIBUTIONS).map(|id| Ok(self.section(id)?.length));
        copied.chain(self.bases().map(|(_, bytes)| Ok(bytes))).sum()
    }

    /// The id and the length of each section that preparing adds.
    fn bases(&self) -> [(u32, u64); 4] {
        let in_g1 = |series: Series<G1>| (series.lagrange_id(), series.lagrange_bytes(self.power));
        let in_g2 = (TAU_G2.lagrange_id(), TAU_G2.lagrange_bytes(self.power));
        [in_g1(TAU_G1), in_g2, in_g1(ALPHA_TAU), in_g1(BETA_TAU)]
    }

    pub(crate) fn powers<P: OnCurve>(
        &self,
        series: Series<P>,
        range: Range<usize>,
    ) -> Result<Vec<P>, FileError> {
        let section = self.powers_section(series);
        section.and_then(|it| self.read(it, range)).map_err(|damage| self.error(damage))
    }

    /// Reads a `range` of the series in the Lagrange basis for the domain of `n` points, in snarkjs's order.
    pub(crate) fn lagrange<P: OnCurve>(
        &self,
        series: Series<P>,
        n: usize,
        range: Range<usize>,
    ) -> Result<Vec<P>, FileError> {
        let section = self.sections.sized(series.lagrange_id(), series.lagrange_bytes(self.power));
        let range = n - 1 + range.start..n - 1 + range.end;
        section.and_then(|it| self.read(it, range)).map_err(|damage| self.error(damage))
    }

    /// Reads the bytes that follow the last power of τ in G1, as if they were one more point. snarkjs does
    /// this when it hashes some large circuits, and the hash here must match.
    pub(crate) fn past_tau_g1(&self) -> Result<G1, FileError> {
        let (section, mut bytes) = (self.section(TAU_G1.id)?, G1::default());
        let read = self.file.read_into(bytes_of_mut(&mut bytes), section.start + section.length);
        read.map(|()| bytes).map_err(|error| self.error(error))
    }

    fn powers_section<P>(&self, series: Series<P>) -> Result<Section, Damage> {
        self.sections.sized(series.id, (series.count(self.power) * size_of::<P>()) as u64)
    }

    /// Reads points, and fails if one is off the curve or at infinity. Only a secret of 0, or a τ in the
    /// domain, would give a point at infinity, so a point of all zeros means that the file is damaged.
    fn read<P: OnCurve>(&self, section: Section, range: Range<usize>) -> Result<Vec<P>, Damage> {
        let mut points = bytemuck::try_zeroed_vec::<P>(range.len())
            .map_err(|()| Damage::Memory(std::io::ErrorKind::OutOfMemory.into()))?;
        let offset = section.start + (range.start * size_of::<P>()) as u64;
        self.file.read_into(cast_slice_mut(&mut points), offset)?;
        let damaged = points.par_iter().position_first(|it| is_infinity(it) || !is_sound(it));
        match damaged.map(|index| range.start + index) {
            None => Ok(points),
            Some(index) => Err(Damage::Malformed(format!(
                "point {index} of section {} is at infinity or off the curve",
                section.id
            ))),
        }
    }
}
