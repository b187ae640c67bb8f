//! Checks that the layouts and constants in `proofbay.h` match the Rust types.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use proofbay_plugin_api::{
    Capabilities, Circuit, ErrorClass, Footprint, G1, G2, Instance, Key, Level, Memory, Points,
    Priority, Proof, Scalar, Slab, Template, Term, VariableSet, Witness,
};

use crate::raw;

const INCLUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../plugin-api/include");

fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

/// C expressions with the values that they must have.
fn facts() -> Vec<(String, usize)> {
    let mut facts = Vec::new();
    macro_rules! same {
        ($($c:ident = $rust:ty { $($field:tt $(as $renamed:ident)?),* })*) => {$(
            let name = concat!("proofbay_", stringify!($c));
            facts.push((format!("sizeof({name})"), size_of::<$rust>()));
            $(
                let field = [$(stringify!($renamed),)? stringify!($field)][0];
                facts.push((format!("offsetof({name}, {field})"), offset_of!($rust, $field)));
                facts.push((format!("sizeof((({name} *)0)->{field})"), size_of_field(|it: &$rust| &it.$field)));
            )*
        )*};
    }
    same! {
        status = raw::Status {}
        scalar = Scalar { 0 as words }
        integer = raw::Integer {}
        g1 = G1 { x, y }
        g2 = G2 { x, y }
        error = raw::ErrorText { message }
        settings = raw::Settings { size, ordinal, threads, values, log, logger }
        call = raw::Call { size, priority, is_cancelled, report, host }
        loading = raw::Loading { size, digest, cache, lockable_bytes, is_cancelled, progress, host }
        footprint = Footprint { host_bytes, device_bytes, least_device_bytes }
        kernels = raw::Kernels { size, msm_g1, msm_g2, ntt, keep_g1, drop_g1, footprint }
        variable_set = VariableSet<'_> { words, ranks }
        template = Template { first_stored_row, rows, imports, inputs, privates }
        instance = Instance { template as template_index, first_row, first_import, first_input, first_private }
        term = Term { column, coefficient }
        circuit = Circuit<'_> { rows, inputs, variables, templates, instances, imports, offsets, terms, coefficients, in_a, in_b }
        points = Points<'_> { alpha, beta, h, l, a, b }
        key = Key<'_> { circuit, points, file }
        witness = Witness<'_> { ones, wide, values }
        proof = Proof { a, b, c }
        prover = raw::Prover { size, capabilities, max_batch, footprint, load_key, drop_key, prove, takes_derived_keys }
        option = raw::OptionSpec { name, default_value, choices, help }
        device = raw::Device { name, uuid, driver, memory_bytes }
        memory = Memory { held_bytes, free_bytes }
        backend = raw::Backend { size, abi_major, name, version, devices, open, close, kernels, prover, options, option_count, memory, extension }
        coset_key_extension = raw::CosetKeyExtension { size, load_key }
        slab = Slab<'_> { bases, scalars, count, workspace, workspace_bytes, stream, priority }
        device_msm_extension = raw::DeviceMsmExtension { size, workspace_bytes, msm_g1 }
    }
    macro_rules! constants {
        ($($prefix:literal $rust:ident: $($name:ident)*;)*) => {$($(
            facts.push((concat!("PROOFBAY_", $prefix, stringify!($name)).into(), $rust::$name.0 as usize));
        )*)*};
    }
    constants! {
        "" ErrorClass: BAD_INPUT UNSUPPORTED OUT_OF_MEMORY CANCELLED DEVICE_LOST INTERNAL;
        "" Priority: LOW NORMAL HIGH CRITICAL;
        "" Capabilities: CANCEL OVERLAP TIMINGS READS_KEY_FILE;
        "LOG_" Level: ERROR WARN INFO DEBUG;
    }
    facts.push(("PROOFBAY_ABI_MAJOR".into(), raw::ABI_MAJOR as usize));
    facts
}

#[test]
fn the_header_has_the_layout_of_the_rust_types_in_c99_and_cpp() {
    let facts = facts();
    let header = std::fs::read_to_string(format!("{INCLUDE}/proofbay.h")).unwrap();
    for name in
        header.lines().filter_map(|line| line.strip_prefix("typedef struct ")?.split(' ').next())
    {
        assert!(
            facts.iter().any(|(fact, _)| *fact == format!("sizeof({name})")),
            "{name} is not compared"
        );
    }
    let mut source = String::from("#include \"proofbay.h\"\n");
    for (index, (fact, value)) in facts.iter().enumerate() {
        writeln!(source, "typedef char fact_{index}[{fact} == {value} ? 1 : -1];").unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, source).unwrap();
    for (compiler, language, standard) in [("cc", "c", "-std=c99"), ("c++", "c++", "-std=c++11")] {
        let mut command = Command::new(compiler);
        command.args([
            standard,
            "-fsyntax-only",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-pedantic",
            "-I",
            INCLUDE,
        ]);
        match command.args(["-x", language]).arg(file.path()).output() {
            Ok(output) => {
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr))
            }
            // proofbay requires a C compiler, but no C++ compiler.
            Err(_) if language == "c++" && std::env::var_os("PROOFBAY_REQUIRE_TOOLS").is_none() => {
                eprintln!("skipped: {compiler} is not installed")
            }
            Err(error) => panic!("cannot run {compiler}: {error}; install that compiler"),
        }
    }
}
