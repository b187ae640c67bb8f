//! libFuzzer's entry point for [`proofbay_fuzz::circom`].

#![no_main]

use proofbay_fuzz::circom::{run, seeds};

libfuzzer_sys::fuzz_target!(init: proofbay_fuzz::start(seeds, run), |input| drop(run(input)));
