//! A rank-1 constraint system, compiled into templates and instances.

use abi_stable::StableAbi;
use abi_stable::std_types::RSlice;
use bytemuck::{Pod, Zeroable};

use crate::{Scalar, VariableSet};

/// The sparse matrices A, B and C. An assignment z satisfies row i if (Az)ᵢ·(Bz)ᵢ = (Cz)ᵢ.
///
/// Variables are numbered from 0: first the constant 1, then the other inputs, then the private variables.
/// The rows include the extra row that Groth16 adds for each input, so a backend need not treat inputs
/// specially. Row i is the evaluation at ωⁱ, where ω = 7^((r − 1) / n) and n is [`Circuit::domain_size`].
/// The rows from `rows` to n are zero.
///
/// The host owns the arrays, and every index in them is in range. They stay valid and unchanged
/// as long as the [`Key`](crate::Key) that holds them.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Circuit<'a> {
    /// The number of rows: at least 1, and at most 2³⁰.
    pub rows: u32,
    /// The number of inputs, counting the constant 1.
    pub inputs: u32,
    /// The number of variables, counting the inputs: at most 2³⁰.
    pub variables: u32,
    /// The distinct blocks of rows. Each instance is a copy of one template.
    pub templates: RSlice<'a, Template>,
    /// The placed copies of the templates, in row order. Together they cover every row exactly once, and
    /// each has at least one row.
    pub instances: RSlice<'a, Instance>,
    /// The variables that instances import.
    pub imports: RSlice<'a, u32>,
    /// Linear combination k is `terms[offsets[k]..offsets[k + 1]]`. The rows of all templates are stored in
    /// one list, and stored row t has three combinations: k = 3t in A, 3t + 1 in B and 3t + 2 in C.
    pub offsets: RSlice<'a, u32>,
    /// The terms of all linear combinations.
    pub terms: RSlice<'a, Term>,
    /// The distinct coefficients. None is zero; the first two are 1 and −1.
    pub coefficients: RSlice<'a, Scalar>,
    /// The variables that occur in A. The key has one A point for each.
    pub in_a: VariableSet<'a>,
    /// The variables that occur in B. The key has one B point for each.
    pub in_b: VariableSet<'a>,
}

/// A block of rows that the circuit can repeat. Its columns are numbered locally: first the variables that
/// it imports, then its own inputs, then its own private variables.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, StableAbi)]
pub struct Template {
    /// The index of the template's first row among the stored rows (see [`Circuit::offsets`]).
    pub first_stored_row: u32,
    /// The number of rows.
    pub rows: u32,
    /// The number of columns that stand for variables from outside the instance.
    pub imports: u32,
    /// The number of inputs that each instance owns.
    pub inputs: u32,
    /// The number of private variables that each instance owns.
    pub privates: u32,
}

/// A template, placed in the circuit.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, StableAbi)]
pub struct Instance {
    /// An index into [`Circuit::templates`].
    pub template: u32,
    /// The circuit's row for the template's row 0.
    pub first_row: u32,
    /// The index in [`Circuit::imports`] of the first variable that the instance imports.
    pub first_import: u32,
    /// The variable number of the instance's first own input.
    pub first_input: u32,
    /// The variable number of the instance's first own private variable.
    pub first_private: u32,
}

/// One entry of a matrix.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, StableAbi)]
pub struct Term {
    /// A local column of the template; [`Circuit::variable`] resolves it.
    pub column: u32,
    /// An index into [`Circuit::coefficients`].
    pub coefficient: u32,
}

/// One of a circuit's three matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrix {
    /// The left factors.
    A,
    /// The right factors.
    B,
    /// The products.
    C,
}

impl Matrix {
    /// All three matrices, in the order in which they are stored.
    pub const ALL: [Matrix; 3] = [Matrix::A, Matrix::B, Matrix::C];
}

impl<'a> Circuit<'a> {
    /// The number of rows, rounded up to a power of two.
    pub fn domain_size(&self) -> usize {
        (self.rows as usize).next_power_of_two()
    }

    /// The template of `instance`.
    #[inline]
    pub fn template(&self, instance: &Instance) -> &'a Template {
        &self.templates.as_slice()[instance.template as usize]
    }

    /// The instance that holds `row` of the circuit.
    #[inline]
    pub fn instance_at(&self, row: usize) -> &'a Instance {
        let instances = self.instances.as_slice();
        &instances[instances.partition_point(|instance| instance.first_row as usize <= row) - 1]
    }

    /// The terms that `matrix` has in a template's `row`.
    #[inline]
    pub fn combination(&self, template: &Template, row: usize, matrix: Matrix) -> &'a [Term] {
        let k = 3 * (template.first_stored_row as usize + row) + matrix as usize;
        &self.terms.as_slice()[self.offsets[k] as usize..self.offsets[k + 1] as usize]
    }

    /// The variable that a local `column` stands for in `instance`.
    #[inline]
    pub fn variable(&self, instance: &Instance, column: u32) -> usize {
        let template = self.template(instance);
        let variable = match column.checked_sub(template.imports) {
            None => self.imports[(instance.first_import + column) as usize],
            Some(own) if own < template.inputs => instance.first_input + own,
            Some(own) => instance.first_private + (own - template.inputs),
        };
        variable as usize
    }

    /// The entries that `matrix` has in `row` of the circuit. Each is a pair of a variable and an index
    /// into [`Circuit::coefficients`].
    #[inline]
    pub fn entries(&self, row: usize, matrix: Matrix) -> impl Iterator<Item = (usize, usize)> {
        let instance = self.instance_at(row);
        let terms =
            self.combination(self.template(instance), row - instance.first_row as usize, matrix);
        terms.iter().map(|term| (self.variable(instance, term.column), term.coefficient as usize))
    }
}
