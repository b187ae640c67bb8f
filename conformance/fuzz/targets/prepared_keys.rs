//! libFuzzer's entry point for [`proofbay_fuzz::prepared_keys`].

#![no_main]

use proofbay_fuzz::prepared_keys::{run, seeds};

libfuzzer_sys::fuzz_target!(init: proofbay_fuzz::start(seeds, run), |input| drop(run(input)));
