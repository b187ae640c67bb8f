//! Circuits of any size with their witnesses, for benchmarks and tests that have no circom.

use std::io::{self, Write};

use ff::Field;
use proofbay_groth16::Fr;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::container::{file_head, prime, section, section_head};
use crate::entries::Number;
use crate::wtns;

/// In a circuit of bits, the constraints come in blocks of this many. A block's last constraint gives a
/// full-width field element, and the others give bits.
const BLOCK: usize = 64;
/// The wire of the private input. Constraint k defines the wire `FIRST + 1 + k`, except that the last
/// constraint defines the output, which is wire 1.
const FIRST: usize = 2;

/// What a sample's wires hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleShape {
    /// Each wire is the square of the one before, so all values are full-width field elements.
    Dense,
    /// 63 of every 64 wires are bits, and after the first 63 each is the XOR of two earlier bits. Every 64th
    /// wire is a full-width value that absorbs the 32 bits before it.
    Bits,
}

/// A circuit with one output, whose rows fill a domain.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// What the circuit's wires hold.
    pub shape: SampleShape,
    /// log₂ of the domain's size: at least 2.
    pub log_rows: u32,
}

/// How one constraint defines its new wire. The fields are the wires that it reads.
enum Gate {
    Square(usize),
    /// A bit that the prover chooses.
    Bit,
    Xor(usize, usize),
    /// The new wire is w·(w + x), where w is the given wire, and x is the number whose bits are the 32 wires
    /// before the new one.
    Absorb(usize),
}

impl Sample {
    /// The number of constraints. Groth16 fills the domain's other two rows, for the constant and the output.
    fn constraints(self) -> usize {
        (1 << self.log_rows) - 2
    }

    fn wires(self) -> usize {
        FIRST + self.constraints()
    }

    /// Returns a constraint's gate, and the wire that the gate defines.
    fn gate(self, constraint: usize) -> (Gate, usize) {
        let wire = FIRST + 1 + constraint;
        let place = constraint % BLOCK;
        let gate = match self.shape {
            SampleShape::Dense => Gate::Square(wire - 1),
            SampleShape::Bits if place == BLOCK - 1 => Gate::Absorb(wire - BLOCK),
            // The output is the square of the latest full-width value.
            SampleShape::Bits if wire == self.wires() => Gate::Square(wire - place - 1),
            SampleShape::Bits if constraint < BLOCK => Gate::Bit,
            // The bits form a shift register with the feedback x⁶³ + x + 1, which skips the full-width wires.
            SampleShape::Bits => {
                Gate::Xor(wire - BLOCK, wire - BLOCK + 1 + usize::from(place == BLOCK - 2))
            }
        };
        (gate, if wire == self.wires() { 1 } else { wire })
    }

    /// Writes the circuit's `.r1cs`.
    pub fn write_r1cs(self, mut output: impl Write) -> io::Result<()> {
        let constraints =
            || (0..self.constraints()).map(|constraint| self.combinations(constraint));
        let terms: usize = constraints().flatten().map(|terms| terms.len()).sum();
        let counts =
            [self.wires(), 1, 0, 1, self.wires(), 0, self.constraints()].map(|count| count as u32);
        output.write_all(&file_head(b"r1cs", 1, 3))?;
        output.write_all(&section(1, &[&prime::<4>(), bytemuck::bytes_of(&counts)].concat()))?;
        output.write_all(&section_head(2, (12 * self.constraints() + 36 * terms) as u64))?;
        for terms in constraints().flatten() {
            output.write_all(&(terms.len() as u32).to_le_bytes())?;
            for (wire, coefficient) in terms {
                output.write_all(&(wire as u32).to_le_bytes())?;
                output.write_all(&coefficient.to_bytes_le())?;
            }
        }
        let labels = Vec::from_iter(0..self.wires() as u64);
        output.write_all(&section(3, bytemuck::cast_slice(&labels)))?;
        output.flush()
    }

    /// Returns the bytes of a `.wtns` that satisfies the circuit. Each seed gives a different witness.
    pub fn witness(self, seed: u64) -> Vec<u8> {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut values: Vec<Number> = vec![[0; 32]; self.wires()];
        values[0] = Fr::ONE.to_bytes_le();
        values[FIRST] = Fr::random(&mut *rng).to_bytes_le();
        for constraint in 0..self.constraints() {
            let wide =
                |wire: usize| Fr::from_bytes_le(&values[wire]).expect("it came from a scalar");
            let bit = |bit: u8| std::array::from_fn(|index| if index == 0 { bit } else { 0 });
            let (gate, wire) = self.gate(constraint);
            values[wire] = match gate {
                Gate::Square(x) => wide(x).square().to_bytes_le(),
                Gate::Bit => bit(rng.gen_range(0..2)),
                Gate::Xor(x, y) => bit(values[x][0] ^ values[y][0]),
                Gate::Absorb(w) => {
                    let number =
                        (0..32).map(|k| u64::from(values[wire - 32 + k][0]) << k).sum::<u64>();
                    (wide(w) * (wide(w) + Fr::from(number))).to_bytes_le()
                }
            };
        }
        wtns::write(&values)
    }

    /// The terms of a constraint in A, B and C.
    fn combinations(self, constraint: usize) -> [Vec<(usize, Fr)>; 3] {
        let one = Fr::ONE;
        match self.gate(constraint) {
            (Gate::Square(x), wire) => [vec![(x, one)], vec![(x, one)], vec![(wire, one)]],
            (Gate::Bit, wire) => [vec![(0, -one), (wire, one)], vec![(wire, one)], vec![]],
            (Gate::Xor(x, y), wire) => {
                [vec![(x, one.double())], vec![(y, one)], vec![(x, one), (y, one), (wire, -one)]]
            }
            (Gate::Absorb(w), wire) => {
                let bits = (0..32).map(|k| (wire - 32 + k, Fr::from(1 << k)));
                [vec![(w, one)], bits.chain([(w, one)]).collect(), vec![(wire, one)]]
            }
        }
    }
}
