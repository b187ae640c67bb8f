//! circom's `.r1cs` files.
//!
//! | Section | Holds |
//! |---|---|
//! | 1 | The prime; `u32` counts of wires, outputs, public inputs and private inputs; a `u64` count of labels; a `u32` count of constraints |
//! | 2 | For each constraint, its A, B and C. Each is a `u32` count, then that many pairs of a `u32` wire and a value that is not in Montgomery form |
//! | 3 | A `u64` label for each wire |
//! | 4, 5 | Custom gates and their uses, each after a `u32` count |

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use ff::Field;
use proofbay_groth16::{CompiledCircuit, Fr};
use proofbay_plugin_api::Matrix;

use crate::container::{Fields, Section, Sections};
use crate::entries::{Entries, Number};
use crate::error::{Damage, FileError, FileKind, require};
use crate::rows::Domain;

/// The ABI's limit on rows and on variables.
pub(crate) const MAX_SIZE: usize = 1 << 30;
/// The limit on a circuit's inputs, which are the constant and the public signals. The verifier keeps a table
/// of 24 KB for each input.
pub(crate) const MAX_INPUTS: usize = 1 + (1 << 16);

/// An open `.r1cs` whose header is valid.
pub(crate) struct R1cs {
    file: File,
    path: PathBuf,
    /// The number of wires, including the constant 1.
    pub(crate) wires: usize,
    /// The number of Groth16 inputs: the constant, the outputs and the public inputs.
    pub(crate) inputs: usize,
    constraints: usize,
    body: Section,
}

impl R1cs {
    pub(crate) fn open(path: &Path) -> Result<Self, FileError> {
        Self::read_header(path).map_err(|damage| damage.of(FileKind::Circuit).at(path))
    }

    fn read_header(path: &Path) -> Result<Self, Damage> {
        let file = File::open(path)?;
        let sections = Sections::read(&file, b"r1cs", 1..=1)?;
        let mut header = sections.get(1)?.cursor(&file);
        header.prime::<4>()?;
        let wires = header.u32()? as usize;
        let inputs = 1 + header.u32()? as usize + header.u32()? as usize;
        let _private_inputs_and_labels = header.array::<12>()?;
        let constraints = header.u32()? as usize;
        for id in [4, 5] {
            if sections.find(id)?.map_or(Ok(0), |gates| gates.cursor(&file).u32())? > 0 {
                return Err(Damage::CustomGates);
            }
        }
        require!(inputs <= wires, "it has more public signals than wires");
        sections.sized(3, 8 * wires as u64)?;
        let body = sections.get(2)?;
        require!(
            12 * constraints as u64 <= body.length,
            "it has fewer constraints than its header says"
        );
        if wires.max(constraints + inputs) > MAX_SIZE || inputs > MAX_INPUTS {
            return Err(Damage::TooLarge);
        }
        Ok(Self { file, path: path.into(), wires, inputs, constraints, body })
    }

    /// The domain that snarkjs chooses for this circuit's key.
    pub(crate) fn domain(&self) -> Domain {
        Domain { n: (self.constraints + self.inputs).next_power_of_two().max(2) }
    }

    /// Compiles the circuit's matrices, including the row that Groth16 adds for each input.
    pub(crate) fn compile(&self) -> Result<CompiledCircuit, FileError> {
        self.read_entries()
            .and_then(|entries| entries.compile(self.inputs, self.wires, Fr::ONE))
            .map_err(|damage| self.error(damage))
    }

    pub(crate) fn error(&self, damage: Damage) -> FileError {
        damage.of(FileKind::Circuit).at(&self.path)
    }

    fn read_entries(&self) -> Result<Entries, Damage> {
        let mut entries = Entries::new(self.domain());
        self.for_each_term(|constraint, matrix, wire, number| {
            entries.push(constraint, matrix, wire, number);
        })?;
        Ok(entries)
    }

    /// Calls `take` with each term's constraint, matrix, wire and value, in the file's order. The rows that
    /// Groth16 adds for the inputs come last.
    pub(crate) fn for_each_term(
        &self,
        mut take: impl FnMut(usize, Matrix, u32, Number),
    ) -> Result<(), Damage> {
        let mut body = BufReader::with_capacity(1 << 18, self.body.cursor(&self.file));
        for constraint in 0..self.constraints {
            for matrix in Matrix::ALL {
                for _ in 0..body.u32()? {
                    let wire = body.u32()?;
                    require!(
                        (wire as usize) < self.wires,
                        "constraint {constraint} uses wire {wire}, which it lacks"
                    );
                    take(constraint, matrix, wire, body.array()?);
                }
            }
        }
        require!(body.fill_buf()?.is_empty(), "it has more constraints than its header says");
        for input in 0..self.inputs {
            take(self.constraints + input, Matrix::A, input as u32, Fr::ONE.to_bytes_le());
        }
        Ok(())
    }
}
