//! Who may call: whoever has a token that the miner takes as an admin's.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::miner::{Miner, MinerError};
use crate::backoff::Backoff;

/// How long a caller is held while the miner cannot be asked. The caller may be the miner itself, which
/// must not be refused over a moment's trouble.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// The most `AuthVerify` calls at once, so that strangers cannot flood the miner through the worker.
const MAX_QUESTIONS: usize = 4;
/// Lotus's tokens have under 200 characters.
const MAX_TOKEN_BYTES: usize = 4096;

pub(super) struct Tokens {
    /// The hashes of the tokens that have passed. A miner signs only a few different admin tokens. A
    /// refusal is not kept, because strangers could fill the memory with those.
    admins: Mutex<HashSet<[u8; blake2b_simd::OUTBYTES]>>,
    questions: Semaphore,
}

impl Tokens {
    pub(super) fn new() -> Self {
        Self { admins: Mutex::default(), questions: Semaphore::new(MAX_QUESTIONS) }
    }

    /// Fails if the token is new, and the miner cannot be asked.
    pub(super) async fn is_admin(&self, miner: &Miner, token: &str) -> Result<bool, MinerError> {
        if token.len() > MAX_TOKEN_BYTES {
            return Ok(false);
        }
        let hash = *blake2b_simd::blake2b(token.as_bytes()).as_array();
        let backoff = Backoff::new(MAX_PAUSE);
        while !self.admins.lock().contains(&hash) {
            let permit = self.questions.acquire().await;
            let verdict = miner.is_admin(token).await;
            drop(permit);
            match verdict {
                Ok(true) => drop(self.admins.lock().insert(hash)),
                Err(MinerError::Away { .. }) if backoff.waited() < PATIENCE => {
                    backoff.pause().await
                }
                refusal => return refusal,
            }
        }
        Ok(true)
    }
}
