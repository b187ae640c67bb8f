//! libFuzzer's entry point for [`proofbay_fuzz::requests`].

#![no_main]

use proofbay_fuzz::requests::{run, seeds};

libfuzzer_sys::fuzz_target!(init: proofbay_fuzz::start(seeds, run), |input| drop(run(input)));
