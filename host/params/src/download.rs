//! Downloading a file, which gets its final name only once its digest has been checked.
//!
//! The download is written to `NAME.partial`, from which a later run resumes. An `flock` on that file
//! keeps two processes from writing to it at once, and the kernel releases the lock if its owner dies.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use proofbay_filecoin::Listing;
use proofbay_groth16::WholeFile;

use crate::digest::has_digest;
use crate::set_aside::set_aside;
use crate::transfer::HttpClient;
use crate::{Event, FetchError};

/// Fetches files from IPFS gateways into a folder.
#[derive(Debug)]
pub struct Downloader {
    gateways: Vec<String>,
    folder: PathBuf,
    client: HttpClient,
}

impl Downloader {
    /// Filecoin's public gateways, in the order in which go-paramfetch tries them.
    pub const DEFAULT_GATEWAYS: [&str; 2] =
        ["https://filecoin-proofs.chainsafe.dev/ipfs/", "https://vault.ezpdpz.net/ipfs/"];
    /// The first of [`Self::DEFAULT_GATEWAYS`].
    pub const DEFAULT_GATEWAY: &str = Self::DEFAULT_GATEWAYS[0];

    /// `gateway` is the URL to which a file's CID is appended. `folder` is made if it is missing.
    pub fn new(gateway: &str, folder: &Path) -> Result<Self, FetchError> {
        let downloader =
            Self { gateways: Vec::new(), folder: folder.into(), client: HttpClient::default() };
        let downloader = downloader.or(gateway)?;
        fs::create_dir_all(folder)
            .map_err(|error| FetchError::Folder { path: folder.into(), error })?;
        Ok(downloader)
    }

    /// Adds a fallback gateway, which is tried when the earlier gateways fail to deliver a file.
    pub fn or(mut self, gateway: &str) -> Result<Self, FetchError> {
        let gateway = gateway.trim().trim_end_matches('/').to_owned();
        let lowercase = gateway.to_lowercase();
        if !["http://", "https://"].iter().any(|scheme| lowercase.starts_with(scheme)) {
            return Err(FetchError::Gateway(gateway));
        }
        self.gateways.push(gateway);
        Ok(self)
    }

    /// Downloads the file of `listing`, unless the folder already has it with the listed digest. Returns
    /// whether it was downloaded. A different key under the same name is [set aside](Event::SetAside).
    pub fn fetch(
        &self,
        listing: &Listing,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<bool, FetchError> {
        let path = self.folder.join(&listing.name);
        let path = WholeFile::target(&path).map_err(|error| FetchError::Write { path, error })?;
        let mut failures: Vec<FetchError> = Vec::new();
        for gateway in &self.gateways {
            if let Some(failure) = failures.last() {
                on_event(Event::GatewayFailed(failure.to_string()));
            }
            let url = format!("{gateway}/{}", listing.cid);
            match self.fetch_from(url, path.clone(), listing, on_event) {
                Err(error @ (FetchError::Transfer { .. } | FetchError::WrongDigest { .. })) => {
                    failures.push(error);
                }
                outcome => return outcome,
            }
        }
        Err(FetchError::Gateways(failures))
    }

    fn fetch_from(
        &self,
        url: String,
        path: PathBuf,
        listing: &Listing,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<bool, FetchError> {
        let partial = path.with_added_extension("partial");
        // The version of the file at `path` that was found to have a wrong digest, so that it is hashed
        // only once.
        let mut rejected = None;
        let mut restarted = false;
        loop {
            let present = version(&path);
            if present.is_some()
                && present != rejected
                && has_digest(&path, &listing.digest, on_event)
                    .map_err(|error| FetchError::Read { path: path.clone(), error })?
            {
                return Ok(false);
            }
            rejected = present;

            let Some(mut file) = open_locked(&partial, on_event)? else { continue };
            // Another process may have finished the download while this process was hashing the old file.
            if version(&path) != rejected {
                fs::remove_file(&partial)?;
                continue;
            }

            let transferred = self.client.complete(&url, &mut file, on_event);
            if transferred.is_err() && file.metadata()?.len() == 0 {
                fs::remove_file(&partial)?;
            }
            transferred?;
            if has_digest(&partial, &listing.digest, on_event)? {
                file.sync_all()?;
                if let Some(kept) = set_aside(&path, &partial)? {
                    on_event(Event::SetAside(kept));
                }
                fs::rename(&partial, &path)?;
                File::open(path.with_file_name("."))?.sync_all()?;
                return Ok(true);
            }
            // The damage may be in bytes that an earlier run left, so start once more from byte 0.
            fs::remove_file(&partial)?;
            if restarted {
                return Err(FetchError::WrongDigest { url });
            }
            restarted = true;
        }
    }
}

/// Opens `partial` for appending, and waits for its lock. Returns `None` if the lock's last owner
/// has renamed or removed the file.
fn open_locked(
    partial: &Path,
    on_event: &mut dyn FnMut(Event),
) -> Result<Option<File>, FetchError> {
    let file = OpenOptions::new().create(true).append(true).open(partial);
    let file = file.map_err(|error| FetchError::Write { path: partial.into(), error })?;
    if file.try_lock().is_err() {
        on_event(Event::Waiting);
        file.lock()?;
    }
    let inode = |metadata: io::Result<fs::Metadata>| metadata.map(|metadata| metadata.ino());
    Ok((inode(partial.metadata()).ok() == Some(inode(file.metadata())?)).then_some(file))
}

/// A file's inode and ctime, which change when it is replaced or written to.
fn version(path: &Path) -> Option<(u64, i64, i64)> {
    path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}
