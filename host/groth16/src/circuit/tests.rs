//! An unusual or wrong circuit must either compile or give an error, and never cause a panic.

use bellperson::{ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use ff::Field;
use proofbay_plugin_api::{Matrix, Scalar, Template, Term};

use self::Step::{Enforce, Input, Pop, Private, Push};
use crate::convert::to_abi;
use crate::{
    CircuitBuilder, CompileError, CompiledCircuit, Fr, Matrices, PackedWitness, SharedBuffer,
};

#[derive(Clone, Copy)]
enum Step {
    Input,
    Private(u64),
    /// A row whose only term is this variable in this matrix.
    Enforce(Matrix, Index),
    Push,
    Pop,
}

struct Steps<'a>(&'a [Step]);

impl bellperson::Circuit<Fr> for Steps<'_> {
    fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for &step in self.0 {
            match step {
                Input => _ = cs.alloc_input(|| "", || Ok(Fr::ONE))?,
                Private(value) => _ = cs.alloc(|| "", || Ok(value.into()))?,
                Enforce(matrix, index) => {
                    let [a, b, c] = Matrix::ALL.map(|this| {
                        move |zero: LinearCombination<Fr>| {
                            if this == matrix { zero + Variable(index) } else { zero }
                        }
                    });
                    cs.enforce(|| "", a, b, c);
                }
                Push => cs.get_root().push_namespace(|| ""),
                Pop => cs.get_root().pop_namespace(),
            }
        }
        Ok(())
    }
}

#[track_caller]
fn assert_unallocated<T>(outcome: Result<T, CompileError>, cause: &str) {
    let error = outcome.err().expect(cause);
    assert!(matches!(error, CompileError::Synthesis(_)));
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn an_unallocated_variable_is_an_error_in_every_matrix() {
    // Input 2 would get the same column as private variable 0. The large numbers overflow into the
    // recorder's tag bits, or come back into range when they are truncated to 32 bits.
    for number in [2, 1 << 30, (1 << 30) + 1, 1 << 31, 1 << 32, (1 << 32) + 1, usize::MAX] {
        for (index, name) in [(Index::Input(number), "input"), (Index::Aux(number), "variable")] {
            for matrix in Matrix::ALL {
                let valid = Enforce(matrix, Index::Aux(1));
                let steps = [Input, Private(0), Private(5), valid, Enforce(matrix, index)];
                let outcome = || CompiledCircuit::compile(Steps(&steps));
                assert_unallocated(outcome(), &format!("row 1 of matrix {matrix:?} uses"));
                assert_unallocated(outcome(), &format!("{name} {number}, which"));
                PackedWitness::from_circuit(Steps(&steps), None).unwrap();
            }
        }
    }
}

#[test]
fn a_variable_can_be_allocated_after_its_use_but_not_in_a_later_block() {
    let steps = [Enforce(Matrix::C, Index::Aux(0)), Push, Private(0), Pop];
    let circuit = CompiledCircuit::compile(Steps(&steps)).unwrap();
    assert_eq!(circuit.row(0, Matrix::C), [(1, Fr::ONE)]);
    assert_unallocated(CircuitBuilder::record(Steps(&steps), |_| true), "row 0 of matrix C");
}

#[test]
fn degenerate_circuits_compile_and_have_witnesses() {
    let circuits: [&[Step]; 7] = [
        &[],
        &[Pop, Pop, Push],
        &[Input; 63],
        &[Private(1); 63],
        &[Private(7); 128],
        &[Enforce(Matrix::A, Index::Input(0))],
        &[Private(0), Input, Push, Enforce(Matrix::C, Index::Aux(0)), Pop],
    ];
    for steps in circuits {
        let witness = PackedWitness::from_circuit(Steps(steps), None).unwrap();
        for split in [false, true] {
            let circuit = CircuitBuilder::record(Steps(steps), |_| split).unwrap().link().unwrap();
            assert_eq!(circuit.validate(), Ok(()));
            assert_eq!(circuit.first_violation(&witness), None);
        }
    }
}

#[test]
fn too_many_variables_are_an_error() {
    let block = CircuitBuilder::record(Steps(&[Input; 1 << 10]), |_| false).unwrap();
    assert!(matches!(block.repeat_last(1 << 20).link(), Err(CompileError::TooLarge)));
}

fn small_circuit() -> CompiledCircuit {
    let steps = [Input, Private(0), Push, Private(3), Enforce(Matrix::C, Index::Aux(0)), Pop];
    CircuitBuilder::record(Steps(&steps), |_| true).unwrap().link().unwrap()
}

fn edited(circuit: &CompiledCircuit, edit: impl FnOnce([&mut [u8]; 11])) -> CompiledCircuit {
    let mut buffer = SharedBuffer::from_bytes("test", circuit.buffer().bytes()).unwrap();
    edit(buffer.sections_mut());
    super::CompiledCircuit(buffer.into())
}

#[test]
fn a_buffer_is_taken_only_if_it_holds_a_sound_circuit() {
    let take = |buffer: &SharedBuffer| {
        CompiledCircuit::from_buffer(SharedBuffer::from_bytes("test", buffer.bytes()).unwrap())
    };
    let wrong = edited(&small_circuit(), |[.., terms, _, _, _, _, _]| {
        bytemuck::cast_slice_mut::<_, Term>(terms)[0].column = 2;
    });
    let witness = PackedWitness::from_circuit(Steps(&[Input]), None).unwrap();
    assert!(take(small_circuit().buffer()).is_ok());
    assert!(take(wrong.buffer()).is_err() && take(witness.buffer()).is_err());
}

#[test]
fn a_cache_with_a_right_checksum_and_a_column_out_of_range_is_compiled_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("circuit");
    let wrong = edited(&small_circuit(), |[.., terms, _, _, _, _, _]| {
        bytemuck::cast_slice_mut::<_, Term>(terms)[0].column = 2;
    });
    CompiledCircuit::cached(&path, || Ok(wrong)).unwrap();
    let circuit = CompiledCircuit::cached(&path, || Ok(small_circuit())).unwrap();
    assert_eq!(circuit.row(0, Matrix::C), [(2, Fr::ONE)]);
    CompiledCircuit::cached(&path, || panic!("the cache has been repaired")).unwrap();
}

#[test]
fn coefficients_that_the_abi_rules_out_are_refused() {
    let mut matrices = Matrices::default();
    matrices.push_row([(crate::Variable::One, Fr::from(3))], [], []);
    let original = matrices.compile(0, 0).unwrap();
    let validate_with = |index: usize, coefficient| {
        let edit = |[.., coefficients, _, _, _, _]: [&mut [u8]; 11]| {
            bytemuck::cast_slice_mut::<_, Scalar>(coefficients)[index] = coefficient;
        };
        edited(&original, edit).validate()
    };
    let two = to_abi(Fr::from(2));
    let unreduced = Scalar(proofbay_lanes::modulus());
    assert_eq!(validate_with(2, two), Ok(()));
    for (index, coefficient) in [(0, two), (1, two), (2, Scalar([0; 4])), (2, unreduced)] {
        assert_eq!(validate_with(index, coefficient), Err("a coefficient is out of range"));
    }
}

#[test]
fn a_template_without_an_instance_cannot_claim_more_columns_than_the_circuit_has() {
    let edits: [fn(&mut Template); 3] = [
        |template| template.imports = u32::MAX,
        |template| template.inputs = u32::MAX,
        |template| template.privates = u32::MAX,
    ];
    for edit in edits {
        // The prefix has no rows, and so no instance.
        let wrong = edited(&small_circuit(), |[_, templates, ..]| {
            edit(&mut bytemuck::cast_slice_mut(templates)[0]);
        });
        assert_eq!(wrong.validate(), Err("a template is larger than the circuit"));
    }
}

#[test]
fn a_circuit_that_validates_has_only_variables_in_range() {
    let original = small_circuit();
    for section in 0..11 {
        for bit in 0..8 * original.buffer().section::<u8>(section).len() {
            let circuit = edited(&original, |all| all[section][bit / 8] ^= 1 << (bit % 8));
            if circuit.validate().is_err() {
                continue;
            }
            let view = circuit.view();
            for row in 0..view.rows as usize {
                let mut entries = Matrix::ALL.into_iter().flat_map(|m| circuit.row(row, m));
                assert!(entries.all(|(variable, _)| variable < view.variables as usize));
            }
        }
    }
}
