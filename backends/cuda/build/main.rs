//! Compiles the kernels of `cuda/` into the fatbin that the backend embeds, and checks their resources.

mod resources;

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::process::Command;

/// The compute capabilities for which machine code is built, unless `PROOFBAY_CUDA_ARCHS` lists others.
const ARCHITECTURES: &str = "75,80,86,89,90,100,120";
/// The first architecture with asynchronous copies. This one and all later ones, except Hopper, are built
/// from the same PTX. The fatbin includes that PTX, so that the driver can compile it for newer cards.
const PTX_ARCHITECTURE: u32 = 80;
/// Hopper gets a build of its own, with the tensor cores' `wgmma` instruction, which no other card runs.
const HOPPER: u32 = 90;

fn main() {
    println!("cargo::rerun-if-changed=../../cuda");
    for variable in ["PROOFBAY_CUDA_ARCHS", "CUDA_LIBRARY_PATH", "NVCC_APPEND_FLAGS", "CLIPPY_ARGS"]
    {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let architectures = architectures();
    let names: Vec<_> = architectures.iter().map(|number| format!("sm_{number}")).collect();
    println!("cargo::rustc-env=PROOFBAY_ARCHITECTURES={}", names.join(", "));

    let toolkit = env::var_os("CUDA_LIBRARY_PATH");
    let toolkit = toolkit.expect("scripts/build-cuda sets CUDA_LIBRARY_PATH to the toolkit's root");
    let nvcc = PathBuf::from(toolkit).join("bin/nvcc");
    let version = run(Command::new(&nvcc).arg("--version"));
    let major = version.split_once("release ").and_then(|(_, rest)| rest.split_once('.'));
    println!("cargo::rustc-env=PROOFBAY_CUDA_MAJOR={}", major.expect("nvcc names its release").0);

    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let fatbin = folder.join("module.fatbin");
    // The kernels take minutes to compile. Clippy produces no library, so an empty fatbin is enough for it.
    if env::var_os("CLIPPY_ARGS").is_some() {
        return std::fs::write(fatbin, []).expect("cannot write to OUT_DIR");
    }
    let ptx = format!("compute_{PTX_ARCHITECTURE}");
    let mut shared = vec![ptx.clone()];
    let mut own = Vec::new();
    for &number in &architectures {
        match number {
            HOPPER => own.push(format!("{number}a")),
            ..PTX_ARCHITECTURE => own.push(number.to_string()),
            _ => shared.push(format!("sm_{number}")),
        }
    }
    let report = run(Command::new(&nvcc)
        .args(["--fatbin", "-std=c++17", "-O3", "--threads=0", "--Werror=all-warnings"])
        .args(["--resource-usage", "-Xfatbin=-compress-all"])
        .args(own.iter().map(|name| format!("-gencode=arch=compute_{name},code=sm_{name}")))
        .arg(format!("-gencode=arch={ptx},code=[{}]", shared.join(",")))
        .args(["../../cuda/module.cu", "-o"])
        .arg(fatbin));

    let usage = resources::parse(&report);
    std::fs::write(folder.join("resources.txt"), resources::table(&usage))
        .expect("cannot write to OUT_DIR");
    let problems = resources::problems(&usage, &architectures);
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

fn architectures() -> BTreeSet<u32> {
    let listed = env::var("PROOFBAY_CUDA_ARCHS").ok().filter(|list| !list.trim().is_empty());
    let listed = listed.as_deref().unwrap_or(ARCHITECTURES).to_lowercase();
    let names = listed.split([',', ' ']).filter(|name| !name.is_empty());
    let number = |name: &str| {
        let number = name.trim_start_matches("sm_").replace('.', "").parse();
        number.unwrap_or_else(|_| {
            panic!("PROOFBAY_CUDA_ARCHS has {name:?}; list numbers, as in 86,90")
        })
    };
    names.map(number).collect()
}

/// Runs `command` and returns its standard output and standard error. Panics if the command fails.
fn run(command: &mut Command) -> String {
    let output = command.output().expect("cannot run nvcc");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "nvcc failed:\n{text}");
    text
}
