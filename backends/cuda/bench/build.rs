//! Compiles sppark's MSM and NTT.

fn main() {
    println!("cargo::rerun-if-changed=src/peer.cu");
    let mut nvcc = sppark::build::ccmd();
    nvcc.define("FEATURE_BLS12_381", None).define("__BLST_PORTABLE__", None);
    nvcc.file("src/peer.cu").compile("peer");
}
