//! Witnesses, compiled rows and refusals, checked against upstream's circuits.

mod allocations;
mod circuits;
mod refusals;

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use proofbay_filecoin::{CircuitId, Job, Request, SectorSize, WitnessPath};
use proofbay_groth16::CompiledCircuit;

/// The sample request and the compiled form of one circuit, which several tests share. Each is made
/// by the first test that asks for it.
#[derive(Default)]
struct Fixture {
    request: OnceLock<Request>,
    compiled: OnceLock<CompiledCircuit>,
}

/// Only the 2 KiB circuits are kept, because the larger ones take gigabytes.
static FIXTURES: LazyLock<BTreeMap<CircuitId, Fixture>> = LazyLock::new(|| {
    let small = CircuitId::all().filter(|circuit| circuit.size == SectorSize::KiB2);
    small.map(|circuit| (circuit, Fixture::default())).collect()
});

fn sample(circuit: &str) -> Request {
    let circuit = circuit.parse().unwrap();
    let make = || proofbay_filecoin::sample(circuit, None, 1).unwrap();
    FIXTURES.get(&circuit).map_or_else(make, |shared| shared.request.get_or_init(make).clone())
}

fn compile(circuit: CircuitId) -> CompiledCircuit {
    let make = || circuit.compile(None).unwrap();
    FIXTURES.get(&circuit).map_or_else(make, |shared| shared.compiled.get_or_init(make).clone())
}

fn job(request: &Request) -> Job {
    Job::new(request, WitnessPath::Native).unwrap()
}
