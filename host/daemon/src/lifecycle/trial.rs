//! Watches the keys' files, and runs the keys' trials.
//!
//! The key folder may be on storage that hangs. So the folder is scanned on a separate thread, and readiness
//! is judged from the latest scan.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use proofbay_engine::{DecodedRequest, Event, Failure, run_detached};
use proofbay_filecoin::{CircuitId, Job, WitnessPath};
use proofbay_plugin_api::Priority;
use proofbay_prover::filecoin::{FilecoinRequest, job_class, usual_priority};
use tokio::time::{sleep, timeout};

use super::machine::{KeyFailure, Trial};
use super::{KeyFiles, Lifecycle};
use crate::config::{CircuitName, KeyName};

const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// A scan takes milliseconds, so after this long the folder counts as not answering.
const SCAN_TIMEOUT: Duration = Duration::from_secs(3);
/// How often a trial checks whether a retired device has come back.
const DEVICE_INTERVAL: Duration = Duration::from_secs(1);

impl KeyFailure {
    pub(crate) fn new(failure: &Failure) -> Self {
        Self {
            cause: crate::config::explain(failure),
            may_be_backend_fault: failure.may_be_backend_fault(),
        }
    }
}

impl Lifecycle {
    /// Keeps the machine informed about the keys. Returns only if the engine has failed.
    pub(crate) async fn watch_keys(self: Arc<Self>) -> Failure {
        let engine = self.engine.wait().await;
        let subscriber = Arc::downgrade(&self);
        engine.subscribe(move |event| {
            subscriber.upgrade().inspect(|own| own.observe(event));
        });
        tokio::select! {
            failure = engine.until_failed() => failure,
            never = self.scan_repeatedly() => match never {},
        }
    }

    fn observe(&self, event: &Event) {
        match event {
            Event::KeyFailed { name, failure, .. } if let Ok(circuit) = name.parse() => {
                self.update(|machine| {
                    machine.key_unreadable(circuit, crate::config::explain(failure))
                });
            }
            Event::KeyChanged { name, .. } if let Ok(circuit) = name.parse() => {
                self.update(|machine| machine.key_damaged(circuit));
            }
            Event::KeyEvicted { .. } => self.read_with_engine(|_, _| ()),
            _ => {}
        }
    }

    async fn scan_repeatedly(&self) -> std::convert::Infallible {
        let mut known = KeyFiles::default();
        loop {
            // A scan is requested after a new backend or config, which may judge the same files differently,
            // or after a mapped key was damaged. So a requested scan discards the earlier results.
            tokio::select! {
                biased;
                () = self.scan_now.notified() => known = KeyFiles::default(),
                files = self.scan(known.clone()) => {
                    known = files;
                    if timeout(SCAN_INTERVAL, self.scan_now.notified()).await.is_ok() {
                        known = KeyFiles::default();
                    }
                }
            }
        }
    }

    async fn scan(&self, known: KeyFiles) -> KeyFiles {
        let config = self.config();
        let own_config = config.clone();
        let forms = self.engine().status().backend.key_forms;
        let mut scan = pin!(run_detached(move || KeyFiles::scan(&own_config, forms, &known)));
        let scanned = match timeout(SCAN_TIMEOUT, &mut scan).await {
            Ok(scanned) => scanned,
            Err(_) => {
                let folder = &config.params;
                tracing::error!(
                    "the key folder {folder:?} does not answer; jobs whose key is not in memory wait for it"
                );
                self.update(|machine| machine.key_folder_hangs());
                scan.await.inspect(|_| tracing::info!("the key folder answers again"))
            }
        };
        // No thread could be started. The next scan tries again.
        let Ok(files) = scanned else { return KeyFiles::default() };
        self.engine().check_mapped_keys().await;
        self.read_with_engine(|_, _| ());
        self.update(|machine| machine.keys_scanned(&config, files.clone()));
        files
    }

    pub(super) async fn run_trial(&self, trial: Trial) {
        let outcome = tokio::select! {
            biased;
            () = self.until(|machine| !machine.is_trying(trial)) => None,
            outcome = self.prove_sample(trial.circuit) => Some(outcome),
        };
        let outcome = outcome.map(|outcome| outcome.map_err(|failure| KeyFailure::new(&failure)));
        self.read_with_engine(|_, _| ());
        self.update(|machine| machine.trial_ended(trial, outcome));
    }

    async fn prove_sample(&self, key: KeyName) -> Result<(), Failure> {
        loop {
            let outcome = match key {
                KeyName::Filecoin(circuit) => self.try_filecoin(circuit).await,
                KeyName::Circom(name) => self.try_circom(name).await,
            };
            match outcome {
                // With every device retired, the failure says nothing about the key, so wait and try again.
                // The kind is not ready meanwhile.
                Err(Failure::AllRetired(_)) => sleep(DEVICE_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    async fn try_filecoin(&self, circuit: CircuitId) -> Result<(), Failure> {
        // A trial goes ahead of the queued sealing work, and may evict any idle key.
        let priority = usual_priority(circuit.kind).max(Priority::HIGH);
        let key = self.key(circuit);
        let request = run_detached(move || proofbay_filecoin::trial_request(circuit)).await?;
        let decode = move || {
            let job = Job::new(&request, WitnessPath::Native)?;
            Ok(Arc::new(FilecoinRequest::new(job, key)) as Arc<dyn DecodedRequest>)
        };
        self.engine()
            .try_key(format!("trial-{circuit}"), job_class(circuit.kind, priority), decode)
            .await
    }

    async fn try_circom(&self, name: CircuitName) -> Result<(), Failure> {
        let circuit =
            self.circuit(name).await.map_err(|error| Failure::Other(format!("{error:#}")))?;
        let outcome = circuit.try_key().await;
        // Close the circuit, so that the next trial opens its files again. They may have been repaired by
        // then.
        if outcome.as_ref().is_err_and(|failure| !failure.may_be_backend_fault()) {
            self.circuits.close(name);
        }
        outcome.map(drop)
    }
}
