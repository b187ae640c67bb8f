//! Range checks on a compiled circuit that was read from disk.
//!
//! Backends index its arrays without bounds checks, and a checksum shows only that a file is as it
//! was written.

use ff::Field;
use proofbay_lanes::modulus;
use proofbay_plugin_api::{Circuit, Instance, Scalar, Template, Term, VariableSet};

use super::{CompiledCircuit, SIZE_LIMIT};
use crate::Fr;
use crate::convert::to_abi;
use crate::witness::rank;

/// The size of an element of each section after the counts, in the order of the buffer.
const ELEMENT_SIZES: [usize; 10] = [
    size_of::<Template>(),
    size_of::<Instance>(),
    size_of::<u32>(),
    size_of::<u32>(),
    size_of::<Term>(),
    size_of::<Scalar>(),
    size_of::<u64>(),
    size_of::<u32>(),
    size_of::<u64>(),
    size_of::<u32>(),
];

impl CompiledCircuit {
    /// Checks that every index, count and coefficient is in range, as the ABI promises to backends.
    pub(super) fn validate(&self) -> Result<(), &'static str> {
        let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
        let length = |section| self.0.section::<u8>(section).len();
        require(
            length(0) == size_of::<[u32; 3]>()
                && (1..).zip(ELEMENT_SIZES).all(|(section, size)| length(section) % size == 0),
            "an array has a wrong length",
        )?;

        let circuit = self.view();
        let Circuit { rows, inputs, variables, .. } = circuit;
        require(
            (1..=rows.min(variables)).contains(&inputs)
                && rows.max(variables) as usize <= SIZE_LIMIT,
            "its sizes are out of range",
        )?;
        require(
            circuit.imports.iter().all(|&variable| variable < variables),
            "an import is out of range",
        )?;
        require(coefficients_in_range(&circuit.coefficients), "a coefficient is out of range")?;
        require(
            circuit.templates.iter().all(|template| columns_in_range(&circuit, template)),
            "a template is larger than the circuit",
        )?;
        require(
            circuit.offsets.is_sorted()
                && circuit.templates.iter().all(|template| terms_in_range(&circuit, template)),
            "a matrix entry is out of range",
        )?;
        require(instances_in_range(&circuit), "an instance is out of range")?;
        require(
            [circuit.in_a, circuit.in_b].iter().all(|set| set_in_range(set, variables as usize)),
            "a set of variables is out of range",
        )
    }
}

/// Whether the first two coefficients are 1 and −1, as backends assume, and all are reduced and
/// nonzero.
fn coefficients_in_range(coefficients: &[Scalar]) -> bool {
    let is_reduced = |k: &Scalar| k.0.into_iter().rev().lt(modulus::<4>().into_iter().rev());
    coefficients.starts_with(&[to_abi(Fr::ONE), to_abi(-Fr::ONE)])
        && coefficients.iter().all(|k| k.0 != [0; 4] && is_reduced(k))
}

/// Whether a template's column counts fit the circuit. Code that reads a template allocates memory
/// by these counts, so they are checked even if no instance uses the template.
fn columns_in_range(circuit: &Circuit<'_>, template: &Template) -> bool {
    template.imports as usize <= circuit.imports.len()
        && template.inputs <= circuit.inputs
        && template.privates <= circuit.variables
}

fn terms_in_range(circuit: &Circuit<'_>, template: &Template) -> bool {
    let offset = |row: usize| circuit.offsets.get(3 * row).map(|&offset| offset as usize);
    let first_row = template.first_stored_row as usize;
    let range = offset(first_row).zip(offset(first_row + template.rows as usize));
    let terms = range.and_then(|(start, end)| circuit.terms.get(start..end));
    let columns = template.imports as usize + template.inputs as usize + template.privates as usize;
    let in_range = |term: &Term| {
        (term.column as usize) < columns && (term.coefficient as usize) < circuit.coefficients.len()
    };
    terms.is_some_and(|terms| terms.iter().all(in_range))
}

/// Whether the instances cover the rows in order, and own disjoint private variables.
fn instances_in_range(circuit: &Circuit<'_>) -> bool {
    let end = |first: u32, count: u32| first as usize + count as usize;
    let mut next_row = 0;
    let mut next_private = circuit.inputs as usize;
    for instance in circuit.instances {
        let Some(template) = circuit.templates.get(instance.template as usize) else {
            return false;
        };
        if template.rows == 0
            || instance.first_row as usize != next_row
            || (instance.first_private as usize) < next_private
            || end(instance.first_import, template.imports) > circuit.imports.len()
            || end(instance.first_input, template.inputs) > circuit.inputs as usize
        {
            return false;
        }
        next_row = end(instance.first_row, template.rows);
        next_private = end(instance.first_private, template.privates);
    }
    next_row == circuit.rows as usize && next_private <= circuit.variables as usize
}

/// Whether `set` holds only variables below `variables`, and its ranks are right.
pub fn set_in_range(set: &VariableSet<'_>, variables: usize) -> bool {
    let mut ranks = vec![0; set.words.len()];
    rank(&set.words, &mut ranks);
    set.words.len() == variables.div_ceil(64)
        && set.ranks.as_slice() == ranks
        && set.words.get(variables / 64).is_none_or(|last| last >> (variables % 64) == 0)
}
