//! Proving Filecoin's requests with a [`Prover`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_engine::{Engine, Event, Timings};
use proofbay_filecoin::{CircuitId, Envelope, Job, KeyFolder, Request, WitnessPath};
use proofbay_groth16::Statement;
use proofbay_keys::KeyForm;

use crate::filecoin::{self, FilecoinKey, FilecoinRequest};
use crate::{Error, Prover};

/// A prover's Filecoin keys.
pub(crate) struct Keys {
    folder: KeyFolder,
    /// Each key's form and production status when it was last read. Its files may have changed since.
    read: Arc<Mutex<HashMap<CircuitId, ReadKey>>>,
}

#[derive(Clone, Copy)]
struct ReadKey {
    form: KeyForm,
    is_production: bool,
}

/// A Filecoin request's verified proof.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FilecoinProof {
    /// The proof, in the encoding that the chain accepts.
    pub bytes: Vec<u8>,
    /// The circuit of the proof's partitions.
    pub circuit: CircuitId,
    /// How many partitions the proof has.
    pub partitions: usize,
    /// The time from the decoded request to the verified proof, without `key_load`.
    pub time: Duration,
    /// The time spent waiting for the circuit, the key and, for an aggregate, the SRS.
    pub key_load: Duration,
    /// The form of the key that was used.
    pub key_form: KeyForm,
    /// Whether the key is in the manifest. If not, no chain accepts the proof.
    pub production_key: bool,
    /// The time of each phase.
    pub timings: Timings,
}

impl Keys {
    /// Subscribes to `engine`, to record each of the folder's keys as it is read, and to warn of
    /// development keys.
    pub(crate) fn watch(folder: KeyFolder, engine: &Engine) -> Self {
        let keys = Self { folder: folder.clone(), read: Arc::default() };
        let by_circuit = keys.read.clone();
        engine.subscribe(move |event| {
            if let Event::KeyRead { name, form, .. } = event
                && let Ok(circuit) = name.parse()
            {
                let is_production = folder.is_production(circuit);
                if !is_production {
                    filecoin::warn_of_development_key(&folder, circuit);
                }
                by_circuit.lock().insert(circuit, ReadKey { form: *form, is_production });
            }
        });
        keys
    }
}

impl Prover {
    /// Proves a request. No chain accepts proofs under a development key. So such a key is used only from
    /// a folder that [`Builder::params`](crate::Builder::params) has named, and with a warning in the
    /// log.
    ///
    /// ```no_run
    /// use proofbay_prover::{Prover, Request};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let prover = Prover::builder().backend("cuda").params("keys").build()?;
    /// let request = Request::from_file(&std::fs::read("request.json")?)?;
    /// let proof = prover.prove(&request)?;
    /// std::fs::write("proof.bin", proof.bytes)?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn prove(&self, request: &Request) -> Result<FilecoinProof, Error> {
        self.prove_job(Job::new(request, WitnessPath::Native)?)
    }

    /// Proves a request that has been decoded already.
    pub fn prove_job(&self, job: Job) -> Result<FilecoinProof, Error> {
        let circuit = job.circuit();
        let partitions = job.partitions();
        filecoin::refuse_unasked_development_key(&self.filecoin.folder, circuit)?;
        let start = Instant::now();
        // An aggregate's SRS is read here, so that its time is not counted as proving.
        Envelope::new(&job, &self.filecoin.folder)?;
        let srs_load = start.elapsed();
        let request = FilecoinRequest::new(job, FilecoinKey::new(circuit, &self.filecoin.folder));

        let (bytes, times, timings) = self.run_job(request, filecoin::usual_class(circuit.kind))?;
        let time = times.total.saturating_sub(times.key);
        let key = self.filecoin.read.lock()[&circuit];
        Ok(FilecoinProof {
            bytes,
            circuit,
            partitions,
            time,
            key_load: srs_load + times.key,
            key_form: key.form,
            production_key: key.is_production,
            timings,
        })
    }

    /// Frees a Filecoin circuit's key now, instead of when another key needs the memory. This waits for
    /// the proofs that are using the key.
    pub fn unload_key(&self, circuit: CircuitId) {
        let engine = self.engine.clone();
        self.background.wait(async move { engine.unload(&circuit.to_string()).await });
    }
}
