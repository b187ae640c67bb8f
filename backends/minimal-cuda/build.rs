//! Compiles `src/msm.cu`. `CUDA_LIBRARY_PATH` is the root of the CUDA toolkit, which cust needs too.

use std::env::var;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/msm.cu");
    println!("cargo::rerun-if-env-changed=CUDA_LIBRARY_PATH");
    let toolkit =
        var("CUDA_LIBRARY_PATH").expect("set CUDA_LIBRARY_PATH to the CUDA toolkit's root");
    let status = Command::new(format!("{toolkit}/bin/nvcc"))
        // Machine code for Turing to Hopper. The driver compiles the PTX for a newer card.
        .arg("-gencode=arch=compute_75,code=[sm_75,sm_80,sm_90,compute_75]")
        .args(["--fatbin", "src/msm.cu", "-o"])
        .arg(var("OUT_DIR").expect("cargo sets it") + "/msm.fatbin")
        .status();
    assert!(status.expect("cannot run nvcc").success(), "nvcc failed");
}
