//! Access to upstream's verifiers, as the reference for proofbay's results, and to
//! upstream's settings.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use storage_proofs_core::settings::SETTINGS;

use crate::job::Decoded;
use crate::{Job, Request};

/// Whether filecoin-proofs-api's verifier for this kind of proof accepts `proof` for `request`,
/// which `job` was decoded from.
///
/// Upstream's verifier reads the path of the key folder from `FIL_PROOFS_PARAMETER_CACHE`, once per
/// process. It cannot verify a single partition of a V1 WindowPoSt, unless that partition is the
/// first.
pub fn upstream_verifies(request: &Request, job: &Job, proof: &[u8]) -> anyhow::Result<bool> {
    match &job.decoded {
        Decoded::PoRep(porep) => porep.upstream_verifies(request, proof),
        Decoded::Snap(snap) => snap.upstream_verifies(proof),
        Decoded::PoSt(post) => post.upstream_verifies(request, proof),
    }
}

/// Fixes upstream's settings at their defaults, with its cache of sector graphs in `parent_cache`.
/// Call it first in `main`.
///
/// Otherwise upstream reads its settings at first use, from `FIL_PROOFS_*` variables and from
/// `rust-fil-proofs.config.toml` in the working folder, and panics on a value that it cannot parse.
/// Those settings are meant for the machine's real sealer, and only `FIL_PROOFS_PARAMETER_CACHE`
/// matters to proofbay. The environment and the working folder are restored before this returns.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn isolate_upstream(parent_cache: &Path) {
    const PARENT_CACHE: &str = "FIL_PROOFS_PARENT_CACHE";
    // Upstream accepts variable names in any letter case, and panics on any variable that is not
    // Unicode.
    let is_hidden = |(name, value): &(OsString, OsString)| match name.to_str().zip(value.to_str()) {
        Some((name, _)) => {
            name.to_uppercase().starts_with("FIL_PROOFS_") && name != "FIL_PROOFS_PARAMETER_CACHE"
        }
        None => true,
    };
    let hidden: Vec<_> = env::vars_os().filter(is_hidden).collect();
    // The process moves to `/` below, so that upstream finds no config file in the working folder.
    // It does so only if it can return to the working folder afterwards.
    let working = env::current_dir().ok().filter(|folder| env::set_current_dir(folder).is_ok());

    // SAFETY: the caller guarantees that no other thread is running, so nothing else reads the
    // environment.
    unsafe {
        hidden.iter().for_each(|(name, _)| env::remove_var(name));
        env::set_var(PARENT_CACHE, &*parent_cache.to_string_lossy());
    }
    working.as_ref().inspect(|_| drop(env::set_current_dir("/")));
    std::hint::black_box(&*SETTINGS);
    working.map_or(Ok(()), env::set_current_dir).expect("the folder was entered a moment ago");
    // SAFETY: no other thread is running, as the caller guarantees.
    unsafe {
        env::remove_var(PARENT_CACHE);
        hidden.iter().for_each(|(name, value)| env::set_var(name, value));
    }
}
