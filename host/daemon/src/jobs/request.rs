//! What a job is to prove, for each family of circuits: how it is decoded, and how it is passed on.

use std::sync::Arc;

use axum::body::Bytes;
use proofbay_circom::{Damage, FileError, ProofFile, PublicFile};
use proofbay_client::proto::circuits::CircuitRequest;
use proofbay_client::proto::cuzk::AwaitProofResponse;
use proofbay_client::proto::cuzk::await_proof_response::Status;
use proofbay_engine::{DecodedRequest, Failure, JobHandle};
use proofbay_filecoin::{Job, WitnessPath};
use proofbay_prover::circom;
use proofbay_prover::filecoin::FilecoinRequest;
use tonic::Code;

use super::{JobRecord, Jobs};
use crate::config::CircuitName;

pub(super) enum Request {
    Filecoin(Arc<proofbay_filecoin::Request>),
    /// An input or a witness. It is secret, so it goes only to the prover or the next daemon, and never to
    /// the log or the history.
    Circom(CircuitName, Bytes),
}

impl Jobs {
    pub(super) async fn prove(
        &self,
        record: &Arc<JobRecord>,
        handle: Arc<JobHandle>,
        request: &Request,
    ) -> Result<Vec<u8>, Failure> {
        match request {
            Request::Filecoin(request) => {
                self.prove_filecoin(record.clone(), handle, request.clone()).await
            }
            Request::Circom(name, sent) => {
                self.prove_circom(record, handle, *name, sent.clone()).await
            }
        }
    }

    async fn prove_filecoin(
        &self,
        record: Arc<JobRecord>,
        handle: Arc<JobHandle>,
        request: Arc<proofbay_filecoin::Request>,
    ) -> Result<Vec<u8>, Failure> {
        let lifecycle = self.lifecycle.clone();
        let decode = move || {
            let job = Job::new(&request, WitnessPath::Native)?;
            let circuit = job.circuit();
            let key = *record.circuit.get_or_init(|| circuit.into());
            lifecycle.read(|machine| machine.check_cpu_size(key))?;
            Ok(Arc::new(FilecoinRequest::new(job, lifecycle.key(circuit)))
                as Arc<dyn DecodedRequest>)
        };
        self.engine.prove(handle, decode).await
    }

    /// The witness is made before the engine gets the job, so a slow input takes none of the engine's slots.
    async fn prove_circom(
        &self,
        record: &Arc<JobRecord>,
        handle: Arc<JobHandle>,
        name: CircuitName,
        sent: Bytes,
    ) -> Result<Vec<u8>, Failure> {
        let circuit = self.lifecycle.circuit(name).await.map_err(|error| {
            record.fails_with(Code::FailedPrecondition);
            Failure::Other(format!("the circuit {name} cannot be served: {error:#}"))
        })?;
        record.set_production_key(circuit.is_production());
        let start = record.age();
        let witness =
            circuit.witness(sent).await.map_err(|error| match error.is_the_inputs_fault {
                true => Failure::Other(record.refuse(error.cause)),
                false => Failure::Other(error.cause),
            })?;
        record.add_phase("generate".into(), record.age() - start);

        let (own_circuit, own_record) = (circuit.clone(), record.clone());
        let decode = move || {
            own_circuit.request(&witness).map_err(|error| match error.downcast_ref() {
                Some(FileError { damage: Damage::Memory(_), .. }) => error,
                _ => own_record.refuse(error.to_string()).into(),
            })
        };
        let _place = circuit.place_in_engine().await;
        self.engine.prove(handle, decode).await.map_err(|failure| match failure {
            Failure::Rejected(_, cause) if cause != circom::UNEXPLAINED => {
                Failure::Other(record.refuse(cause))
            }
            failure => failure,
        })
    }

    /// Passes a circom job on to the next daemon, and returns that daemon's result.
    pub(super) async fn pass_on_circom(
        &self,
        record: &JobRecord,
        name: CircuitName,
        sent: &Bytes,
    ) -> tonic::Result<AwaitProofResponse> {
        let request = CircuitRequest {
            circuit: name.to_string(),
            request_id: record.label.clone(),
            input_or_witness: sent.clone(),
        };
        let answer = self.relay.prove_circuit(&request).await.map_err(|status| {
            record.fails_with(status.code());
            match status.code() {
                Code::InvalidArgument => {
                    tonic::Status::invalid_argument(record.refuse(status.message().into()))
                }
                _ => status,
            }
        })?;
        record.set_production_key(answer.production_key);
        let damaged = |error: FileError| tonic::Status::internal(error.to_string());
        let proof = ProofFile::parse(answer.proof_json.as_bytes()).map_err(damaged)?;
        let public = PublicFile::parse(answer.public_json.as_bytes()).map_err(damaged)?;
        Ok(AwaitProofResponse {
            proof: circom::pack(&proof.0, &public.0),
            ..record.response(Status::Completed, String::new())
        })
    }
}
