//! Proves a Filecoin request:
//!
//!     prove_request REQUEST PARAMS_FOLDER BACKEND PROOF

use proofbay_prover::{Prover, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [request, params, backend, out] = &arguments[..] else {
        return Err("give a request, a folder of keys, a backend and the proof's file".into());
    };

    let prover = Prover::builder().backend(backend).params(params).build()?;
    let request = Request::from_file(&std::fs::read(request)?)?;
    let proof = prover.prove(&request)?;
    std::fs::write(out, &proof.bytes)?;
    println!("proved {} in {:.1?}", proof.circuit, proof.time);
    Ok(())
}
