//! Proves a Sapling circuit under each form of its key, with bellman as the judge:
//!
//!     sapling spend|output PARAMS BACKEND

use std::time::Instant;

use proofbay_peers::sapling;
use proofbay_prover::{KeyForm, Prover};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [circuit, params, backend] = &arguments[..] else {
        return Err("give spend or output, that circuit's .params file, and a backend".into());
    };

    let prepared = tempfile::tempdir()?;
    let builder = Prover::builder().backend(backend).prepared(prepared.path());
    for form in [KeyForm::Params, KeyForm::Prepared, KeyForm::Derived] {
        let start = Instant::now();
        match circuit.as_str() {
            "spend" => sapling::spend().check(&builder, params.as_ref(), form)?,
            "output" => sapling::output().check(&builder, params.as_ref(), form)?,
            _ => return Err(format!("{circuit:?} is neither spend nor output").into()),
        }
        println!("{circuit}, {form:?}: bellman accepts the proof ({:.1?} in all)", start.elapsed());
    }
    Ok(())
}
