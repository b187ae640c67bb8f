//! circom circuits, from snarkjs's files.
//!
//! ```no_run
//! use proofbay_prover::Prover;
//! use proofbay_prover::circom::Key;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let prover = Prover::builder().backend("cuda").build()?;
//! let key = prover.load_circom(Key::open("circuit.zkey")?)?;
//! let witness = key.files().witness(&std::fs::read("witness.wtns")?)?;
//! let proved = prover.prove_circom(&key, &witness)?;
//! std::fs::write("proof.json", proved.proof.to_json().to_string())?;
//! std::fs::write("public.json", proved.public.to_json().to_string())?;
//! # Ok(())
//! # }
//! ```

mod request;

use std::path::Path;
use std::sync::Arc;

pub use proofbay_circom::{
    FileError, Generator, GeneratorError, Key, Limits, ProofFile, PublicFile, VerifyError,
    VerifyingKey,
};
use proofbay_circom::{Groups, SetupError};
use proofbay_engine::{Failure, Timings};
use proofbay_groth16::{PackedWitness, Progress};
use proofbay_keys::{Conversion, KeyForm, KeyReader};
use proofbay_plugin_api::Butterflies;
use proofbay_runtime::BackendInfo;

pub use self::request::{CLASS, CircomRequest, CircomSource, UNEXPLAINED, pack, unpack};
use crate::circuit::{Loaded, unique_name};
use crate::{Builder, Error, Prover};

/// A key that a prover has loaded. Dropping it frees the key.
pub struct CircomKey {
    source: Arc<CircomSource>,
    form: KeyForm,
    _loaded: Loaded,
}

/// A proof that has been re-randomised and verified.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CircomProof {
    /// The proof.
    pub proof: ProofFile,
    /// The public signals that the proof holds for.
    pub public: PublicFile,
    /// False if the key has no ceremony contribution, in which case anyone can forge proofs under it.
    pub production_key: bool,
    /// The time of each phase.
    pub timings: Timings,
}

impl CircomKey {
    /// The key's files. Use them to [check and pack](Key::witness) a `.wtns`.
    pub fn files(&self) -> &Arc<Key> {
        self.source.key()
    }

    /// The form in which the key was available to the backend when it was loaded.
    pub fn form(&self) -> KeyForm {
        self.form
    }
}

impl Prover {
    /// Loads a key. If the key [has been prepared](Builder::prepare_circom), the prepared file is used.
    ///
    /// A key without a ceremony contribution is accepted, with a warning in the log.
    pub fn load_circom(&self, key: impl Into<Arc<Key>>) -> Result<CircomKey, Error> {
        let key = key.into();
        let forms = self.engine.status().backend.key_forms;
        key.check_for(forms).map_err(|error| Failure::Other(error.to_string()))?;
        if key.is_development() {
            tracing::warn!(
                "{:?} has no contribution, so it is a development key: anyone can forge proofs under it",
                key.path()
            );
        }
        let form = key.form_for(forms);
        let source = Arc::new(CircomSource::new(unique_name(key.path()), key));
        let loaded = self.load_source(source.clone(), CLASS)?;
        Ok(CircomKey { source, form, _loaded: loaded })
    }

    /// Proves a witness from [`Key::witness`]. Witnesses that several threads submit concurrently are
    /// batched into shared calls to the backend.
    pub fn prove_circom(
        &self,
        key: &CircomKey,
        witness: &PackedWitness,
    ) -> Result<CircomProof, Error> {
        let request = CircomRequest::new(key.source.clone(), witness.clone())?;
        let (packed, _, timings) =
            self.run_job(request, CLASS).map_err(|failure| match failure {
                Failure::Rejected(_, cause) if cause != UNEXPLAINED => Error::FalseWitness(cause),
                failure => failure.into(),
            })?;
        let (proof, public) =
            unpack(&packed).expect("these are the bytes of a proof that verified");
        Ok(CircomProof { proof, public, production_key: !key.files().is_development(), timings })
    }
}

impl Builder {
    /// Makes a key's prepared file, which loads faster. Returns the file's form, and whether it is new.
    ///
    /// With [its `.r1cs`](Key::with_r1cs), the key gets the best form that this builder's backend
    /// accepts. That is the derived form, which also proves faster, or else the plain form, which needs
    /// no ABI extension. Making either form takes long without a card.
    pub fn prepare_circom(
        &self,
        key: &Key,
        progress: Progress<'_>,
    ) -> Result<(KeyForm, bool), Error> {
        if !key.has_r1cs() {
            return Ok(key.prepare(Conversion::None, progress)?);
        }
        let device = self.open_device()?;
        let is_derived = BackendInfo::of(device.library()).key_forms().contains(KeyForm::Derived);
        let worker = if device.butterflies().is_some() {
            device
        } else {
            Prover::builder().open_device()?
        };
        let butterflies: &dyn Butterflies = &worker.butterflies().ok_or(Error::CannotDeriveKeys)?;
        let conversion = if is_derived {
            Conversion::Derived(butterflies)
        } else {
            Conversion::Plain(butterflies)
        };
        Ok(key.prepare(conversion, progress)?)
    }

    /// Writes a development key for a `.r1cs`. Anyone can forge proofs under it. It replaces no file.
    pub fn setup_circom(
        &self,
        r1cs: &Path,
        zkey: &Path,
        progress: Progress<'_>,
    ) -> Result<VerifyingKey, Error> {
        let device = self.open_device()?;
        let backend = device.fixed_base().ok_or(Error::CannotMakeKeys)?;
        Ok(proofbay_circom::setup(r1cs, zkey, &backend, progress)?)
    }

    /// Writes 2^`power` powers of tau for tests and benchmarks. They come from no ceremony.
    pub fn development_powers(&self, power: u32, ptau: &Path) -> Result<(), Error> {
        let device = self.open_device()?;
        let backend = device.fixed_base().ok_or(Error::CannotMakeKeys)?;
        Ok(proofbay_circom::development_powers(power, ptau, &backend)?)
    }

    /// Writes the same bytes as `snarkjs powersoftau prepare phase2`. It never replaces a file.
    pub fn prepare_powers(
        &self,
        ptau: &Path,
        prepared: &Path,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        self.with_groups(|groups| proofbay_circom::prepare_powers(ptau, prepared, groups, progress))
    }

    /// Writes the same bytes as `snarkjs groth16 setup`. Anyone can forge proofs under that key until it
    /// has a contribution. This never replaces a file.
    pub fn setup_circom_from_powers(
        &self,
        r1cs: &Path,
        ptau: &Path,
        zkey: &Path,
        progress: Progress<'_>,
    ) -> Result<VerifyingKey, Error> {
        self.with_groups(|groups| {
            proofbay_circom::setup_from_powers(r1cs, ptau, zkey, groups, progress)
        })
    }

    /// Runs `work` with butterflies for G1 and G2. If this builder's backend has none for a group, the
    /// built-in backend computes in that group.
    fn with_groups<T>(
        &self,
        work: impl FnOnce(Groups<'_>) -> Result<T, SetupError>,
    ) -> Result<T, Error> {
        let (device, built_in) = (self.open_device()?, Prover::builder().open_device()?);
        if device.butterflies().is_none() || device.butterflies_g2().is_none() {
            tracing::warn!("this backend lacks butterflies in G1 or G2, so the CPU computes those");
        }
        let g1 = device.butterflies().or(built_in.butterflies()).ok_or(Error::CannotDeriveKeys)?;
        let g2 =
            device.butterflies_g2().or(built_in.butterflies_g2()).ok_or(Error::CannotDeriveKeys)?;
        Ok(work(Groups { g1: &g1, g2: &g2 })?)
    }
}
