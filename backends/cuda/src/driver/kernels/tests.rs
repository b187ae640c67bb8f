//! Checks that the kernels' arguments and constants in Rust match their source in `cuda/`.
//!
//! Each fact about the Rust side becomes a `static_assert`, appended to the CUDA source. The host's C++
//! compiler can check these, because CUDA gives a kernel's argument the same layout as on the host.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::*;

const CUDA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../cuda");

/// Includes the kernels' source, and defines `NAME_args` and `NAME_threads` for each kernel: its argument
/// type and its launch bound.
const PRELUDE: &str = r#"
#include <cstddef>
#include <type_traits>
#include "emulator/shim.h"
#undef KERNEL
#define KERNEL(name, Args, threads, blocks) \
    using name##_args = Args; \
    constexpr u32 name##_threads = threads; \
    extern "C" void name(const Args &args)
#include "module.cu"
"#;

/// C++ source that compiles only if the Rust and CUDA sides agree.
#[derive(Default)]
struct Checks {
    source: String,
    /// The Rust names of the structs and constants that are compared.
    compared: Vec<&'static str>,
    /// The C++ name of each compared struct, by its full Rust name.
    structs: std::collections::BTreeMap<&'static str, String>,
}

impl Checks {
    fn equal(&mut self, expression: &str, value: usize) {
        self.source += &format!(
            "static_assert({expression} == {value}, \"{expression} is {value} in Rust\");\n"
        );
    }

    fn kernel<Args>(&mut self, Kernel { name, threads, .. }: Kernel<Args>) {
        let args = &self.structs[std::any::type_name::<Args>()];
        self.source += &format!(
            "static_assert(std::is_same_v<{name}_args, {args}>, \"{name} takes {args} in Rust\");\n"
        );
        self.equal(&format!("{name}_threads"), threads as usize);
    }
}

fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

/// Compares structs, whose C++ names end in `$suffix`: their sizes, and each field's offset and size.
macro_rules! structs {
    ($checks:ident, $suffix:expr; $($name:ident $(<$group:ty>)? { $($field:ident $(as $renamed:ident)?),* })*) => {$({
        let name = format!("{}{}", stringify!($name), $suffix);
        $checks.equal(&format!("sizeof({name})"), size_of::<$name$(<$group>)?>());
        let offsets = structs!(@fields $name$(<$group>)?; $($field),*);
        let fields = [$([$(stringify!($renamed),)? stringify!($field)][0]),*];
        for (field, (offset, size)) in fields.iter().zip(offsets) {
            $checks.equal(&format!("offsetof({name}, {field})"), offset);
            $checks.equal(&format!("sizeof({name}::{field})"), size);
        }
        // These two patterns name every field. So an unlisted field fails to compile on either side, even if
        // it fits in padding and changes no size.
        let _ = |$name { $($field: _),* }: $name$(<$group>)?| ();
        $checks.source += &format!("void bind({name} it) {{ auto [{}] = it; }}\n", fields.join(", "));
        $checks.compared.push(stringify!($name));
        $checks.structs.insert(std::any::type_name::<$name$(<$group>)?>(), name);
    })*};
    (@fields $struct:ty; $($field:ident),*) => {
        [$((offset_of!($struct, $field), size_of_field(|it: &$struct| &it.$field))),*]
    };
}

/// Compares constants with C++ expressions.
macro_rules! constants {
    ($checks:ident; $($name:ident = $expression:literal,)*) => {$(
        $checks.equal($expression, $name as usize);
        $checks.compared.push(stringify!($name));
    )*};
}

/// Compares kernels: the type of the argument, and the threads of a block.
macro_rules! launches {
    ($checks:ident; $($name:ident)*) => {$(
        $checks.kernel($name);
        $checks.compared.push(stringify!($name));
    )*};
}

/// Compares the structs and kernels that exist once for each group. `field` is the C++ name of the field of
/// the group's coordinates.
fn compare_group<P: Kernels>(checks: &mut Checks, field: &str) {
    structs! { checks, format_args!("<{field}>");
        Round<P> { pending, products, degenerate, points, sums, order, row, next_row, count, next_count, threads, number }
        Invert<P> { products, count }
        Sums<P> { xyzz, affine, filled }
        Accumulate<P> { sums, points, entries, ranges, order, partials, degenerate, slots, ranks, summed }
        Merge<P> { sums, pieces, buckets, count, half }
        Reduce<P> { sums, windows, half_bits, last_bits, weighted }
        Gather<P> { sums, results, windows }
        Doublings<P> { points, products, count, bits }
        FixedBase<P> { table, scalars, products, count, width }
        Butterflies<P> { beta, x, y, twiddles, count }
    }
    checks.equal(&format!("sizeof(Affine<{field}>)"), size_of::<P>());
    checks.equal(&format!("sizeof(Xyzz<{field}>)"), size_of::<Xyzz<P::Field>>());
    checks.compared.push("Xyzz");
    checks.kernel(P::ACCUMULATE);
    checks.kernel(P::ADD_AFFINE);
    checks.kernel(P::INVERT);
    checks.kernel(P::MERGE);
    checks.kernel(P::REDUCE);
    checks.kernel(P::GATHER);
    checks.kernel(P::DOUBLINGS);
    checks.kernel(P::FIXED_BASE);
    checks.kernel(P::BUTTERFLIES);
}

fn checks() -> Checks {
    let mut checks = Checks::default();
    structs! { checks, "";
        Template { first_stored_row, rows, imports, inputs, privates }
        Instance { template as template_index, first_row, first_import, first_input, first_private }
        Term { column, coefficient }
        VariableSet { words, ranks }
        Witness { ones, wide, values }
        Evaluate { witness, slab, instances, imports, offsets, terms, coefficients, products, list, shape, count, longest, domain_size, first_in_slab, output }
        NttPass { source, target, twiddles, stored, matrices, factors, addends, differentiates, stored_stages, low_bit, stages, tile_bits, domain_size, tiles }
        MakeMatrices { twiddles, matrices, is_dif }
        SplitTable { low, high, low_bits }
        Pointwise { constant, table, x, y, first, count }
        Windows { count, narrow_bits, wider, sums }
        Multiples { count, stride }
        Chunk { digits, points, counts, windows, multiples, capacity }
        Append { chunk, sum, first, count }
        QuotientDigits { append, quotient, reversed_bits, inverted }
        WitnessDigits { append, witness, query, words }
        PatternDigits { append, ones, query, witnesses }
        Ones { ones, query, entries, entry_count, ranges, words, slots }
        QuotientTerms { quotient, scalars, first, count, reversed_bits, inverted }
        WitnessTerms { witness, query, points, bases, scalars, first, count, words, filler }
        Sort { chunk, bins, binned, entries, ranges, pieces, piece_counts, filled, bin_bits, buckets, slot_capacity }
        SlotOrder { ranges, sizes, order, slots, slot_capacity }
        Fold { filled, entries, ranges, windows, fold_bits }
        Scan { numbers, count }
        Transpose { entries, order, ranges, sizes, rows, slot_capacity, ranks, rounds }
    }
    compare_group::<G1>(&mut checks, "Fp");
    compare_group::<G2>(&mut checks, "Fp2");
    for (expression, value) in [
        ("sizeof(Fr)", size_of::<Scalar>()),
        ("sizeof(StoredFactor)", size_of::<StoredFactor>()),
        ("sizeof(StepMatrix)", size_of::<StepMatrix>()),
        ("sizeof(Range)", size_of::<Range>()),
        ("sizeof(Piece)", size_of::<Piece>()),
        ("sizeof(Binned)", size_of::<Binned>()),
        ("NEGATE_C", Output::NegateC as usize),
        ("NEGATE_ALL", Output::NegateAll as usize),
        ("MULTIPLY_INTO", Output::MultiplyInto as usize),
    ] {
        checks.equal(expression, value);
    }
    constants! { checks;
        EVALUATE_THREADS = "evaluate_threads",
        TILE_BITS = "TILE_BITS",
        STORED_STAGES = "TileFactors::STAGES",
        TENSOR_WARPS = "TENSOR_WARPS",
        WARP_TILE_BITS = "WARP_TILE_BITS",
        TENSOR_SHARED_BYTES = "sizeof(TensorShared)",
        MAX_GROUP = "MAX_GROUP",
        SORT_THREADS = "SORT_THREADS",
        SORTED_PER_THREAD = "PER_THREAD",
        MAX_KEYS = "MAX_KEYS",
        INVERTED_TOGETHER = "INVERTED_TOGETHER",
    }
    launches! { checks;
        EVALUATE EXPAND_TABLE STORE_FACTORS MOVE_TO_COSET MULTIPLY FINISH_QUOTIENT ADD
        SUBTRACT MAKE_MATRICES
        QUOTIENT_TERMS WITNESS_TERMS QUOTIENT_DIGITS WITNESS_DIGITS PATTERN_DIGITS LIST_ONES SPLIT_ONES
        COUNT_BINS FILL_BINS SORT_BINS COUNT_SIZES ORDER_SLOTS SCAN TRANSPOSE FOLD_BUCKETS
    }
    [NTT_DIF, NTT_DIT].concat().into_iter().for_each(|kernel| checks.kernel(kernel));
    checks.compared.extend(["NTT_DIF", "NTT_DIT"]);
    checks
}

#[test]
fn structs_and_constants_match_the_cuda_source() {
    let mut compiler = Command::new("g++")
        .args(["-std=c++17", "-fsyntax-only", "-w", "-I", CUDA, "-x", "c++", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs g++, as nvcc does");
    let source = format!("{PRELUDE}{}", checks().source);
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "kernels.rs differs from cuda/:\n{errors}");
}

#[test]
fn every_struct_and_constant_is_compared() {
    let compared = checks().compared;
    for line in concat!(include_str!("../kernels.rs"), include_str!("msm.rs")).lines() {
        let line = line.trim_start_matches("pub(crate) ");
        if let Some(item) = line.strip_prefix("struct ").or(line.strip_prefix("const ")) {
            let name = item.split([' ', '<', ':']).next().unwrap();
            assert!(compared.contains(&name), "add {name} to the checks in this file");
        }
    }
}
