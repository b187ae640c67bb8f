// Evaluates the R1CS: the sparse matrices A, B and C times a packed witness z.
#include "witness.cuh"

// These three mirror plugin-api/src/circuit.rs, which explains their fields.
struct Template {
    u32 first_stored_row, rows, imports, inputs, privates;
};
struct Instance {
    u32 template_index, first_row, first_import, first_input, first_private;
};
struct alignas(8) Term {
    u32 column, coefficient;
};

// How each row's sum is stored. A row goes to its negated index if a forward NTT is to interpolate it (see domain.rs).
// NEGATE_C stores only the rows of C that way, and NEGATE_ALL the rows of every matrix. MULTIPLY_INTO multiplies the
// sum into the value that is already in the output. The last two leave out A's constant column, as a derived key needs.
enum Output : u32 { NEGATE_C, NEGATE_ALL, MULTIPLY_INTO };

struct Evaluate {
    Witness witness;
    // The wide values of the variables from `first_in_slab` on, which are not in `witness`. This is the address that
    // value 0 would have. Only the values of this launch's instances are valid memory.
    const Fr *slab;
    const Instance *instances;
    const u32 *imports;
    const u32 *offsets;
    const Term *terms;
    const Fr *coefficients;
    // Az, Bz and Cz. Null for a product that this launch skips.
    Fr *products[3];
    // The template's combinations to evaluate, or null for all with at most `longest` terms.
    const u32 *list;
    Template shape;
    u32 count, longest, domain_size, first_in_slab;
    Output output;
};

// A thread owns one linear combination, and a row of the grid owns one instance, so each output has one writer. Most
// combinations have a few terms. Some have hundreds, and would leave the rest of their warp idle. So the long
// combinations get a separate launch, from a list that is sorted by length. For the same reason, the short combinations
// of one block all belong to the same matrix.
KERNEL(evaluate, Evaluate, 128, 8) {
    const u32 index = args.list ? thread_index() : 3 * (blockIdx.x / 3 * blockDim.x + threadIdx.x) + blockIdx.x % 3;
    if (index >= args.count) return;
    const u32 k = args.list ? args.list[index] : index;
    if (!args.products[k % 3]) return;
    const u32 *offset = args.offsets + 3 * args.shape.first_stored_row + k;
    const u32 begin = offset[0], end = offset[1];
    if (!args.list && end - begin > args.longest) return;

    const Instance instance = args.instances[blockIdx.y];
    const u32 row = instance.first_row + k / 3, matrix = k % 3;
    const bool has_constant = args.output == NEGATE_C || matrix != 0;
    Fr sum = Fr::zero();
    for (u32 t = begin; t < end; t++) {
        const Term term = args.terms[t];
        const u32 own = term.column - args.shape.imports;
        const u32 variable = term.column < args.shape.imports ? args.imports[instance.first_import + term.column]
                             : own < args.shape.inputs        ? instance.first_input + own
                                                              : instance.first_private + (own - args.shape.inputs);
        Fr addend = args.coefficients[term.coefficient];
        // Variable 0 is the constant 1. It is stored as a wide value, but needs no multiplication.
        if (variable != 0 && args.witness.wide.contains(variable)) {
            const Fr *values = variable < args.first_in_slab ? args.witness.values : args.slab;
            const Fr value = values[args.witness.wide.position(variable)];
            addend = term.coefficient == 0 ? value : value * addend;
        } else if (variable == 0 ? !has_constant : !(args.witness.ones[variable / 64] >> variable % 64 & 1)) {
            continue;
        }
        sum = sum + addend;
    }

    Fr *const product = args.products[matrix];
    if (args.output == MULTIPLY_INTO)
        product[row] = sum.is_zero() ? sum : sum * product[row];
    else
        product[args.output == NEGATE_ALL || matrix == 2 ? -row & (args.domain_size - 1) : row] = sum;
}
