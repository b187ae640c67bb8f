//! A folder through which a test steers the backend while it runs, and sees what it was asked.
//!
//! The file `NAME` or `NAME.ORDINAL` turns the fault `NAME` on, for all devices or for one. If it
//! holds a number, that counts down the times that the fault strikes. The backend appends a line to
//! `calls` for each thing that it does.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use proofbay_plugin_api::{Proof, Result, Witness};

pub(crate) struct Script {
    pub(crate) folder: PathBuf,
    pub(crate) ordinal: u32,
}

impl Script {
    pub(crate) fn strikes(&self, fault: &str) -> bool {
        [format!("{fault}.{}", self.ordinal), fault.into()].into_iter().any(|name| {
            let path = self.folder.join(name);
            match fs::read_to_string(&path).map(|text| text.trim().parse::<u32>()) {
                Ok(Ok(0 | 1)) => fs::remove_file(path).is_ok(),
                Ok(Ok(left)) => fs::write(path, (left - 1).to_string()).is_ok(),
                outcome => outcome.is_ok(),
            }
        })
    }

    pub(crate) fn record(&self, what: impl std::fmt::Display) {
        let file = OpenOptions::new().create(true).append(true).open(self.folder.join("calls"));
        let line = format!("{what} device={}\n", self.ordinal);
        let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    }

    /// A backend is a pure function, so a test that proves one witness often pays for it once. The
    /// proofs are kept in `memo`, which tests may share.
    pub(crate) fn memoised(
        &self,
        key: u64,
        witness: &Witness<'_>,
        prove: impl FnOnce() -> Result<Proof>,
    ) -> Result<Proof> {
        let hash = xxhash_rust::xxh3::xxh3_64_with_seed(bytemuck::cast_slice(&witness.values), key);
        let path = self.folder.join(format!("memo/{hash:016x}"));
        match fs::read(&path) {
            Ok(bytes) if bytes.len() == size_of::<Proof>() => {
                Ok(bytemuck::pod_read_unaligned(&bytes))
            }
            _ => prove().inspect(|proof| drop(fs::write(path, bytemuck::bytes_of(proof)))),
        }
    }
}
