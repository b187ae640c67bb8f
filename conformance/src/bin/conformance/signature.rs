//! Signing a report, in minisign's format.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use minisign::{KeyAlgorithm, SecretKey, SecretKeyBox};
use proofbay_conformance::outputs;
use proofbay_groth16::WholeFile;

/// The environment variable that holds the key's password, for when no one is there to type it.
const PASSWORD_VARIABLE: &str = "PROOFBAY_SIGN_PASSWORD";

pub(crate) struct Signer {
    key: SecretKey,
    output: WholeFile,
}

impl Signer {
    /// Reads the key and opens the signature's file. Call this before the cases run, so that a wrong key
    /// or password is reported at once.
    pub(crate) fn new((key, report): (&Path, &Path)) -> Result<Self> {
        let read = || {
            let text = encoding_rs::UTF_8.decode(&std::fs::read(key)?).0.into_owned();
            let boxed = || SecretKeyBox::from_string(&text);
            let password = std::env::var(PASSWORD_VARIABLE).ok();
            anyhow::Ok(
                boxed()?
                    .into_unencrypted_secret_key()
                    .or_else(|_| boxed()?.into_secret_key(password))?,
            )
        };
        let key = read().with_context(|| {
            format!("cannot use {key:?}; name a secret key of `minisign -G`, and put its password in {PASSWORD_VARIABLE}")
        })?;
        // The daemon checks signatures with minisign-verify, which supports only Ed25519.
        ensure!(
            key.algorithm() == KeyAlgorithm::Ed25519,
            "the key is not an Ed25519 one, which daemons need; make one of that kind"
        );
        let path = report.with_added_extension("minisig");
        Ok(Self { key, output: outputs::create(&path, outputs::SIGNATURE)? })
    }

    pub(crate) fn sign(self, report: &str) -> Result<()> {
        let signature = minisign::sign(None, &self.key, report.as_bytes(), None, None)?;
        self.output.finish(&signature.to_bytes()).context("cannot write the signature")
    }
}
