//! A decoded request as a [`Statement`], with witness generation shared by all four kinds of proof.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use proofbay_groth16::{
    BegunWitness, BlockShape, Fr, PackedWitness, Statement, TwoStepGenerator, WitnessError,
    WitnessWriter,
};
use rayon::prelude::*;

use crate::generator::WitnessGenerator;
use crate::porep::PoRep;
use crate::post::PoSt;
use crate::snap::Snap;
use crate::{CircuitId, CircuitVisitor, Kind, Request, RequestError};

/// The next WinningPoSt overwrites this witness, of about 12 MB, unless its job still holds it. Allocating
/// that memory would take longer than filling it.
static LAST_WINNING_WITNESS: Mutex<Option<PackedWitness>> = Mutex::new(None);

/// How witnesses are made. Both ways give the same values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WitnessPath {
    /// By proofbay's own generators, on whole words and in parallel.
    #[default]
    Native,
    /// By running upstream's circuit, which is hundreds of times slower.
    Generic,
}

/// A decoded request. Each of its parts has been checked to have the right size, and its Merkle
/// proofs to open the challenged nodes.
///
/// Its hashes are checked as its witnesses are made.
pub struct Job {
    pub(crate) decoded: Decoded,
    witness_path: WitnessPath,
}

pub(crate) enum Decoded {
    PoRep(Box<PoRep>),
    Snap(Snap),
    PoSt(PoSt),
}

impl Job {
    /// Decodes `request`.
    pub fn new(request: &Request, witness_path: WitnessPath) -> Result<Self, RequestError> {
        let decoded = match request.kind()? {
            Kind::PoRep => Decoded::PoRep(Box::new(PoRep::decode(request)?)),
            Kind::Snap => Decoded::Snap(Snap::decode(request)?),
            kind @ (Kind::WindowPoSt | Kind::WinningPoSt) => {
                Decoded::PoSt(PoSt::decode(kind, request)?)
            }
        };
        Ok(Self { decoded, witness_path })
    }

    /// The circuit that each of the job's partitions is proved under.
    pub fn circuit(&self) -> CircuitId {
        self.generator().circuit()
    }

    /// The bytes that one partition's witness takes.
    pub fn witness_bytes(&self) -> Result<u64, WitnessError> {
        let size = self.block_shape()?.size();
        Ok(PackedWitness::bytes_for(&self.prefix(0)?, self.generator().blocks(), size))
    }

    /// The shape of the circuit's blocks. A circuit's first job writes a block to find out.
    fn block_shape(&self) -> Result<Arc<BlockShape>, WitnessError> {
        static KNOWN: RwLock<BTreeMap<CircuitId, Arc<BlockShape>>> = RwLock::new(BTreeMap::new());
        if let Some(shape) = KNOWN.read().get(&self.circuit()) {
            return Ok(shape.clone());
        }
        let shape = Arc::new(self.first_block()?.shape());
        KNOWN.write().insert(self.circuit(), shape.clone());
        Ok(shape)
    }

    /// Writes the first block of the first partition's witness, and no more.
    pub fn first_block(&self) -> Result<WitnessWriter, WitnessError> {
        let mut block = WitnessWriter::default();
        let written = self.generator().block(0, 0, &mut block);
        written.map(|()| block).map_err(|error| self.name_damaged_sectors(refused(error)))
    }

    /// Whether its proof is an aggregate, for which the SRS is needed.
    pub fn is_aggregate(&self) -> bool {
        matches!(&self.decoded, Decoded::PoRep(porep) if porep.aggregate_transcript().is_some())
    }

    /// Passes upstream's circuit for a partition, with its witness, to `visitor`. Upstream's
    /// circuits can panic on a partition that has not passed [`Statement::check`].
    pub fn visit_circuit<V: CircuitVisitor>(&self, partition: usize, visitor: V) -> V::Output {
        match &self.decoded {
            Decoded::PoRep(porep) => porep.visit_circuit(partition, visitor),
            Decoded::Snap(snap) => snap.visit_circuit(partition, visitor),
            Decoded::PoSt(post) => post.visit_circuit(visitor),
        }
    }

    fn generator(&self) -> &dyn WitnessGenerator {
        match &self.decoded {
            Decoded::PoRep(porep) => &**porep,
            Decoded::Snap(snap) => snap,
            Decoded::PoSt(post) => post,
        }
    }

    /// Replaces a refusal that names the first damaged sector with one that names all damaged
    /// sectors, so that the client can fix them all before its next try.
    fn name_damaged_sectors(&self, error: WitnessError) -> WitnessError {
        match error {
            WitnessError::Refused(_) => self.generator().damaged_sectors().map_or(error, refused),
            _ => error,
        }
    }

    fn native_witness(
        &self,
        partition: usize,
        reusable: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError> {
        let block = |block, writer: &mut WitnessWriter| {
            self.generator().block(partition, block, writer).map_err(refused)
        };
        let (prefix, blocks) = (self.prefix(partition)?, self.generator().blocks());
        PackedWitness::from_blocks(&prefix, blocks, self.block_shape()?.size(), &block, reusable)
            .map_err(|error| self.name_damaged_sectors(error))
    }

    fn prefix(&self, partition: usize) -> Result<WitnessWriter, WitnessError> {
        let mut writer = WitnessWriter::default();
        self.generator().prefix(partition, &mut writer).map_err(refused)?;
        Ok(writer)
    }
}

impl Statement for Job {
    fn partitions(&self) -> usize {
        self.generator().partitions()
    }

    fn public_inputs(&self, partition: usize) -> Vec<Fr> {
        self.generator().public_inputs(partition)
    }

    fn check(&self, partition: usize) -> Result<(), WitnessError> {
        self.prefix(partition)?;
        let check = |writer: &mut WitnessWriter, block| {
            writer.clear();
            self.generator().block(partition, block, writer)
        };
        let outcomes =
            (0..self.generator().blocks()).into_par_iter().map_init(WitnessWriter::scratch, check);
        let first = outcomes.find_map_first(Result::err);
        first.map_or(Ok(()), |problem| Err(self.name_damaged_sectors(refused(problem))))
    }

    fn witness(
        &self,
        partition: usize,
        reusable: Option<PackedWitness>,
    ) -> Result<PackedWitness, WitnessError> {
        struct Synthesise(Option<PackedWitness>);
        impl CircuitVisitor for Synthesise {
            type Output = Result<PackedWitness, WitnessError>;

            fn visit(self, circuit: impl bellperson::Circuit<Fr> + Send) -> Self::Output {
                PackedWitness::from_circuit(circuit, self.0)
            }
        }

        match self.witness_path {
            WitnessPath::Native if self.circuit().kind == Kind::WinningPoSt => {
                // `reusable` may be a clone of the last witness, so only one of the two is kept.
                let reusable = reusable.or(LAST_WINNING_WITNESS.lock().take());
                let witness = self.native_witness(partition, reusable)?;
                *LAST_WINNING_WITNESS.lock() = Some(witness.clone());
                Ok(witness)
            }
            WitnessPath::Native => self.native_witness(partition, reusable),
            WitnessPath::Generic => self
                .check(partition)
                .and_then(|()| self.visit_circuit(partition, Synthesise(reusable))),
        }
    }

    /// Only a WindowPoSt's witness takes long enough.
    fn in_two_steps(&self) -> Option<&dyn TwoStepGenerator> {
        let is_window_post = self.circuit().kind == Kind::WindowPoSt;
        (is_window_post && self.witness_path == WitnessPath::Native).then_some(self)
    }
}

impl TwoStepGenerator for Job {
    fn begin(
        &self,
        partition: usize,
        reusable: Option<PackedWitness>,
    ) -> Result<BegunWitness, WitnessError> {
        let (prefix, blocks) = (self.prefix(partition)?, self.generator().blocks());
        let inputs = self.public_inputs(partition);
        BegunWitness::new(&prefix, blocks, self.block_shape()?, &inputs, reusable)
    }

    fn finish(&self, partition: usize, begun: BegunWitness) -> Result<PackedWitness, WitnessError> {
        begun
            .finish(&|block, writer| {
                self.generator().block(partition, block, writer).map_err(refused)
            })
            .map_err(|error| self.name_damaged_sectors(error))
    }
}

fn refused(problem: String) -> WitnessError {
    WitnessError::Refused(format!(
        "{problem}; the request or its sector is damaged, so make the vanilla proof again"
    ))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// No other test in this binary may make a WinningPoSt's witness, because that would take the memory.
    #[test]
    fn a_winning_post_reuses_the_last_ones_memory_whether_or_not_it_is_offered() {
        let request = crate::sample("winning-2k".parse().unwrap(), None, 0).unwrap();
        let job = Job::new(&request, WitnessPath::Native).unwrap();
        let inode = |witness: &PackedWitness| witness.buffer().metadata().unwrap().ino();
        let first = job.witness(0, None).unwrap();
        let memory = inode(&first);
        assert_eq!(inode(&job.witness(0, Some(first)).unwrap()), memory);
        assert_eq!(inode(&job.witness(0, None).unwrap()), memory);
    }
}
