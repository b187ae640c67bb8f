//! Witnesses, compiled rows and refusals, checked against upstream's circuits.

mod allocations;
mod circuits;
mod refusals;

use proofbay_filecoin::{Job, Request, WitnessPath};

fn sample(circuit: &str) -> Request {
    proofbay_filecoin::sample(circuit.parse().unwrap(), None, 1).unwrap()
}

fn job(request: &Request) -> Job {
    Job::new(request, WitnessPath::Native).unwrap()
}
