//! libFuzzer's entry point for [`proofbay_fuzz::circuit_cache`].

#![no_main]

use proofbay_fuzz::circuit_cache::{run, seeds};

libfuzzer_sys::fuzz_target!(init: proofbay_fuzz::start(seeds, run), |input| drop(run(input)));
