//! Compiles the kernels of `cuda/` into the fatbin that the backend embeds, and finds `libcuda`.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// Machine code is built for each, and PTX for the first, from which the driver builds for others.
const ARCHITECTURES: &str = "80,86,89,90,120";

fn main() {
    println!("cargo::rerun-if-changed=../../cuda");
    for variable in ["PROOFBAY_CUDA_ARCHS", "CUDA_LIBRARY_PATH", "NVCC_APPEND_FLAGS", "CLIPPY_ARGS"]
    {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    let listed = env::var("PROOFBAY_CUDA_ARCHS").unwrap_or_else(|_| ARCHITECTURES.into());
    let architectures: Vec<_> = listed
        .split([',', ' '])
        .map(|name| name.trim_start_matches("sm_"))
        .filter(|name| !name.is_empty())
        .collect();
    let oldest = architectures
        .first()
        .expect("PROOFBAY_CUDA_ARCHS lists at least one architecture, such as 90");
    println!("cargo::rustc-env=PROOFBAY_ARCHITECTURES=sm_{}", architectures.join(", sm_"));

    let toolkit = env::var_os("CUDA_LIBRARY_PATH")
        .map(PathBuf::from)
        .expect("scripts/build-cuda sets CUDA_LIBRARY_PATH to the toolkit's root");
    // The toolkit's stub of libcuda is enough to link. At run time the driver's libcuda.so.1 is loaded.
    for folder in
        ["lib64", "lib64/stubs", "targets/x86_64-linux/lib", "targets/x86_64-linux/lib/stubs"]
    {
        println!("cargo::rustc-link-search=native={}", toolkit.join(folder).display());
    }
    let fatbin =
        PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("module.fatbin");
    // The kernels take minutes to compile, and clippy makes no library that could run them.
    if env::var_os("CLIPPY_ARGS").is_some() {
        return std::fs::write(fatbin, []).expect("cannot write to OUT_DIR");
    }
    let status = Command::new(toolkit.join("bin/nvcc"))
        .args([
            "--fatbin",
            "-std=c++17",
            "-O3",
            "--threads=0",
            "--Werror=all-warnings",
            "-Xfatbin=-compress-all",
        ])
        .args(
            architectures
                .iter()
                .map(|name| format!("-gencode=arch=compute_{oldest},code=sm_{name}")),
        )
        .arg(format!("-gencode=arch=compute_{oldest},code=compute_{oldest}"))
        .args(["../../cuda/module.cu", "-o"])
        .arg(fatbin)
        .status();
    assert!(status.expect("cannot run nvcc").success(), "nvcc failed");
}
