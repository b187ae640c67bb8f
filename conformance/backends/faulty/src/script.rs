//! A folder through which a test injects faults at run time, and reads the calls that were made.
//!
//! The file `NAME` turns the fault `NAME` on for all devices, and the file `NAME.ORDINAL` for one device.
//! If the file holds a number, the fault triggers that many times. The backend appends a line to the file
//! `calls` whenever it loads a key, drops a key, begins to prove, or sees a held call cancelled.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use bytemuck::cast_slice;
use proofbay_plugin_api::{Proof, Result, Witness};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) struct Script {
    pub(crate) folder: PathBuf,
    pub(crate) ordinal: u32,
}

impl Script {
    pub(crate) fn triggers(&self, fault: &str) -> bool {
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

    /// Caches proofs by key and witness in the folder `memo`, which tests may share. A backend is
    /// deterministic, so a repeated witness is proved only once.
    pub(crate) fn memoised(
        &self,
        key: u64,
        witness: &Witness<'_>,
        prove: impl FnOnce() -> Result<Proof>,
    ) -> Result<Proof> {
        let parts = [
            cast_slice(&witness.values),
            cast_slice(&witness.ones),
            cast_slice(&witness.wide.words),
        ];
        let hash = parts.into_iter().fold(key, |seed, part| xxh3_64_with_seed(part, seed));
        let path = self.folder.join(format!("memo/{hash:016x}"));
        match fs::read(&path) {
            Ok(bytes) if bytes.len() == size_of::<Proof>() => {
                Ok(bytemuck::pod_read_unaligned(&bytes))
            }
            _ => prove().inspect(|proof| drop(fs::write(path, bytemuck::bytes_of(proof)))),
        }
    }
}
