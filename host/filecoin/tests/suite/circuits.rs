//! The native witness and the compiled rows equal what upstream's circuit allocates and enforces.

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use ff::Field;
use proofbay_filecoin::{CircuitVisitor, Job, WitnessPath};
use proofbay_groth16::{CompiledCircuit, Fr, PackedWitness, Statement};
use proofbay_plugin_api::Matrix;

use crate::{compile, job, sample};

/// A constraint system that compares each value and each row with ours as it arrives.
struct Comparer<'a> {
    compiled: &'a CompiledCircuit,
    witness: &'a PackedWitness,
    /// The synthesis is stopped after this many rows.
    row_limit: usize,
    inputs: usize,
    privates: usize,
    rows: usize,
}

impl Comparer<'_> {
    fn variable(&self, index: Index) -> usize {
        match index {
            Index::Input(i) => i,
            Index::Aux(i) => self.compiled.view().inputs as usize + i,
        }
    }

    fn allocate(&self, index: Index, value: Fr) -> Result<Variable, SynthesisError> {
        assert_eq!(
            self.witness.get(self.variable(index)),
            value,
            "{index:?}, before row {}",
            self.rows
        );
        if self.rows < self.row_limit {
            Ok(Variable(index))
        } else {
            Err(SynthesisError::Unsatisfiable)
        }
    }
}

impl ConstraintSystem<Fr> for Comparer<'_> {
    type Root = Self;

    fn alloc<F: FnOnce() -> Result<Fr, SynthesisError>, A, AR>(
        &mut self,
        _: A,
        value: F,
    ) -> Result<Variable, SynthesisError> {
        self.privates += 1;
        self.allocate(Index::Aux(self.privates - 1), value()?)
    }

    fn alloc_input<F: FnOnce() -> Result<Fr, SynthesisError>, A, AR>(
        &mut self,
        _: A,
        value: F,
    ) -> Result<Variable, SynthesisError> {
        self.inputs += 1;
        self.allocate(Index::Input(self.inputs - 1), value()?)
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LB: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LC: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
    {
        // A gadget that is cut off, or unwinds, can still emit rows.
        if self.rows >= self.row_limit || std::thread::panicking() {
            return;
        }
        let zero = LinearCombination::zero;
        for (matrix, theirs) in Matrix::ALL.into_iter().zip([a(zero()), b(zero()), c(zero())]) {
            let theirs = theirs
                .iter()
                .filter(|(_, k)| **k != Fr::ZERO)
                .map(|(variable, &k)| (self.variable(variable.0), k));
            assert!(
                theirs.eq(self.compiled.row(self.rows, matrix)),
                "row {} of {matrix:?}",
                self.rows
            );
        }
        self.rows += 1;
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}

impl CircuitVisitor for Comparer<'_> {
    type Output = ();

    fn visit(mut self, circuit: impl Circuit<Fr> + Send) {
        if circuit.synthesize(&mut self).is_err() {
            return assert_eq!(self.rows, self.row_limit);
        }
        for input in 0..self.inputs {
            self.enforce(|| "", |lc| lc + Variable(Index::Input(input)), |lc| lc, |lc| lc);
        }
        let ours = self.compiled.view();
        assert_eq!(
            [self.rows, self.inputs, self.inputs + self.privates],
            [ours.rows, ours.inputs, ours.variables].map(|n| n as usize)
        );
    }
}

/// Compares the witness and the rows of the job's last partition with upstream's: the first
/// `instances` instances, or the whole partition for `None`.
fn compare(job: &Job, instances: Option<usize>) -> CompiledCircuit {
    let compiled = compile(job.circuit());
    let partition = job.partitions() - 1;
    let witness = job.witness(partition, None).unwrap();
    assert!(compiled.fits(&witness));
    assert!(job.circuit().witness_bytes(&compiled) >= job.witness_bytes().unwrap());
    assert_eq!(witness.public_inputs(), job.public_inputs(partition));
    let row_limit =
        instances.map_or(usize::MAX, |count| compiled.view().instances[count].first_row as usize);
    job.visit_circuit(
        partition,
        Comparer {
            compiled: &compiled,
            witness: &witness,
            row_limit,
            inputs: 1,
            privates: 0,
            rows: 0,
        },
    );
    compiled
}

fn compare_whole(circuit: &str) -> CompiledCircuit {
    compare(&job(&sample(circuit)), None)
}

#[test]
fn every_kind_at_2_kib() {
    for circuit in ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"] {
        let request = sample(circuit);
        let compiled = compare(&job(&request), None);
        let native = job(&request).witness(0, None).unwrap();
        let generic = Job::new(&request, WitnessPath::Generic).unwrap().witness(0, None).unwrap();
        assert_eq!(native.first_difference(&generic), None, "{circuit}");
        assert_eq!(compiled.first_violation(&native), None, "{circuit}");
    }
}

#[test]
fn a_short_window_post_is_padded_with_its_last_sector() {
    let mut request = sample("wpost-2k");
    request.vanilla_proofs.truncate(1);
    compare(&job(&request), None);
}

#[test]
fn a_winning_post_overwrites_only_a_witness_that_nobody_holds() {
    let witness = |seed, path| {
        let request = proofbay_filecoin::sample("winning-2k".parse().unwrap(), None, seed).unwrap();
        Job::new(&request, path).unwrap().witness(0, None).unwrap()
    };
    let assert_right = |seed, native: &PackedWitness| {
        assert_eq!(native.first_difference(&witness(seed, WitnessPath::Generic)), None, "{seed}");
    };
    let held = witness(1, WitnessPath::Native);
    for seed in [2, 3] {
        assert_right(seed, &witness(seed, WitnessPath::Native));
    }
    assert_right(1, &held);
}

#[test]
fn one_porep_challenge_at_32_gib() {
    let compiled = compare(&job(&sample("porep-32g")), Some(2));
    let circuit = compiled.view();
    // Upstream's own tests pin these sizes.
    assert_eq!((circuit.rows - circuit.inputs, circuit.inputs), (130_278_541, 328));
    assert_eq!((circuit.templates.len(), circuit.instances.len()), (3, 20));
    // The lengths of L, A and B in the key that Filecoin's ceremony made.
    assert_eq!(circuit.variables - circuit.inputs, 130_169_893);
    assert_eq!((circuit.in_a.count(), circuit.in_b.count()), (129_753_620, 33_112_282));
}

#[test]
#[ignore = "slow: differs from the test at 32 GiB only in its trees"]
fn one_porep_challenge_at_64_gib() {
    compare(&job(&sample("porep-64g")), Some(2));
}

#[test]
fn posts_on_each_shape_of_tree() {
    for circuit in ["wpost-512m", "winning-512m", "winning-32g", "winning-64g"] {
        compare_whole(circuit);
    }
}

#[test]
#[ignore = "slow: each sample has over 2,000 sectors"]
fn three_window_post_sectors_at_32_and_64_gib() {
    for circuit in ["wpost-32g", "wpost-64g"] {
        compare(&job(&sample(circuit)), Some(3));
    }
}

#[test]
#[ignore = "slow: seals and updates an 8 MiB sector"]
fn snap_with_partitions_and_apex_leaves() {
    let compiled = compare_whole("snap-8m");
    // The prefix, the challenge, and the rows for the inputs.
    assert_eq!(compiled.view().templates.len(), 3);
}

/// Each of these tests takes minutes, and gigabytes of memory.
/// `cargo test --release -- --ignored whole_partition` runs them, and
/// `--ignored --skip whole_partition` runs the other slow tests.
mod whole_partition {
    macro_rules! tests {
        ($($name:ident: $circuit:literal,)*) => {$(
            #[test]
            #[ignore = "slow: minutes, and gigabytes of memory"]
            fn $name() {
                super::compare_whole($circuit);
            }
        )*};
    }

    tests! {
        porep_8m: "porep-8m",
        porep_512m: "porep-512m",
        porep_32g: "porep-32g",
        snap_512m: "snap-512m",
        snap_32g: "snap-32g",
        snap_64g: "snap-64g",
        wpost_32g: "wpost-32g",
    }
}
