//! Section 4 of a `.zkey`: a `u32` count, and then that many [`Record`]s. The records include the rows that
//! Groth16 adds for the inputs.

use bytemuck::{Pod, Zeroable};
use ff::Field;
use proofbay_groth16::{CompiledCircuit, Fr};
use proofbay_plugin_api::Matrix;
use rayon::prelude::*;

use super::Zkey;
use crate::container::{Bytes, Fields};
use crate::entries::{Entries, Number};
use crate::error::{Damage, FileError, require};

/// How many records one parallel task reads.
const TASK: usize = 1 << 15;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Record {
    /// 0 is A, and 1 is B.
    pub(crate) matrix: u32,
    pub(crate) constraint: u32,
    pub(crate) wire: u32,
    /// The coefficient times [`r_squared`].
    pub(crate) value: Number,
}

/// R², for Montgomery's R = 2²⁵⁶.
pub(crate) fn r_squared() -> Fr {
    Fr::from(2).pow_vartime([512])
}

impl Zkey {
    /// Compiles the circuit from the matrices A and B. The file has no C, so the circuit's C is empty.
    pub(crate) fn compile(&self) -> Result<CompiledCircuit, FileError> {
        self.reading(|| {
            let section = self.sections.entries;
            let count = section.cursor(&self.file).u32()? as usize;
            let expected = (4 + count * size_of::<Record>()) as u64;
            require!(
                section.length == expected,
                "section 4 does not have the {count} entries that it claims"
            );
            let tasks = (0..count).into_par_iter().step_by(TASK);
            let parts = tasks.map(|first| self.read_records(first, TASK.min(count - first)));
            let mut entries = Entries::new(self.domain);
            for part in parts.collect::<Result<Vec<_>, _>>()? {
                entries.append(part);
            }
            entries.compile(self.inputs, self.wires, r_squared().invert().expect("R is not zero"))
        })
    }

    fn read_records(&self, first: usize, count: usize) -> Result<Entries, Damage> {
        let mut records = bytemuck::zeroed_vec::<Record>(count);
        let offset = self.sections.entries.start + (4 + first * size_of::<Record>()) as u64;
        self.file.read_into(bytemuck::cast_slice_mut(&mut records), offset)?;
        let mut entries = Entries::new(self.domain);
        for (index, Record { matrix, constraint, wire, value }) in (first..).zip(records) {
            let is_in_range =
                matrix < 2 && (constraint as usize) < self.domain.n && (wire as usize) < self.wires;
            require!(is_in_range, "entry {index} of its matrices is out of range");
            entries.push(constraint as usize, Matrix::ALL[matrix as usize], wire, value);
        }
        Ok(entries)
    }
}
