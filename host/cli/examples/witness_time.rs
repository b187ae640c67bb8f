//! Times a request's witnesses on one thread, so that the times are core-seconds:
//!
//!     witness_time REQUEST

use std::time::Instant;

use anyhow::{Context, Result};
use proofbay_filecoin::{Job, Request, WitnessPath};
use proofbay_groth16::Statement;

fn main() -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global()?;
    let file = std::fs::read(std::env::args_os().nth(1).context("give a request")?)?;
    let job = Job::new(&Request::from_file(&file)?, WitnessPath::Native)?;
    let mut recycled = None;
    for partition in 0..job.partitions().min(3) {
        let start = Instant::now();
        let witness = job.witness(partition, recycled.take())?;
        let bytes = recycled.insert(witness).buffer().size();
        println!(
            "partition {partition}: a witness of {bytes} bytes in {:.3} core-seconds",
            start.elapsed().as_secs_f64()
        );
    }
    Ok(())
}
