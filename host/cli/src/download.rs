//! Fetching one large file, which takes its name only once its digest is right.
//!
//! It grows as `NAME.partial`, which the next try resumes. The lock on that is the kernel's, so it
//! keeps two processes apart and goes with its owner.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use indicatif::ProgressBar;

use crate::progress;

/// Tries in a row that may bring no new byte.
const FRUITLESS_TRIES: u32 = 4;
/// A server that is silent for so long has dropped the connection.
const SILENCE: Duration = Duration::from_secs(60);
const BLOCK: usize = 1 << 20;

/// Whether the file's BLAKE2b-512 begins with these hex digits.
pub(crate) fn has_digest(path: &Path, digest: &str) -> io::Result<bool> {
    let (file, mut state) = (File::open(path)?, blake2b_simd::State::new());
    let bar = progress::byte_bar("checking".into());
    bar.set_length(file.metadata()?.len());
    io::copy(&mut io::BufReader::with_capacity(BLOCK, bar.wrap_read(file)), &mut state)?;
    Ok(state.finalize().to_hex().starts_with(&digest.to_lowercase()))
}

/// Makes `path` the file with `digest`, and says whether that took a download.
pub(crate) fn fetch(url: &str, path: &Path, digest: &str) -> Result<bool> {
    // The one that tonic uses. ureq's own choice would be a second library of ciphers.
    #[allow(
        deprecated,
        reason = "it lacks post-quantum ciphers, and these files are public and checked"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let partial = path.with_added_extension("partial");
    let identity = |path: &Path| {
        path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
    };
    let (mut known_bad, mut spoiled) = (None, 0);
    loop {
        let present = identity(path);
        if present.is_some()
            && present != known_bad
            && has_digest(path, digest).with_context(|| format!("cannot read {path:?}"))?
        {
            return Ok(false);
        }
        known_bad = present;
        let file = OpenOptions::new().create(true).append(true).open(&partial);
        let mut file = file.with_context(|| format!("cannot write {partial:?}"))?;
        if file.try_lock().is_err() {
            eprintln!("waiting for another process that is fetching {path:?}");
            file.lock()?;
        }
        // Meanwhile that process may have finished this file, or given it up.
        if partial.metadata().ok().map(|named| named.ino()) != Some(file.metadata()?.ino()) {
            continue;
        } else if identity(path) != known_bad {
            fs::remove_file(&partial)?;
            continue;
        }

        let transferred = transfer(url, &mut file);
        if transferred.is_err() && file.metadata()?.len() == 0 {
            fs::remove_file(&partial)?;
        }
        transferred?;
        if has_digest(&partial, digest)? {
            file.sync_all().and_then(|()| fs::rename(&partial, path))?;
            return Ok(File::open(path.with_file_name("."))?.sync_all().map(|()| true)?);
        }
        // The damage may be in what an earlier try left, so it is fetched once more from the start.
        fs::remove_file(&partial)?;
        spoiled += 1;
        ensure!(
            spoiled < 2,
            "{url} gave a file with another digest than the manifest's; try another gateway"
        );
    }
}

fn transfer(url: &str, file: &mut File) -> Result<()> {
    let (bar, mut fruitless) = (progress::byte_bar("fetching".into()), 0);
    loop {
        let before = file.metadata()?.len();
        let Err(error) = try_transfer(url, file, &bar) else { return Ok(()) };
        fruitless = if file.metadata()?.len() > before { 0 } else { fruitless + 1 };
        if fruitless == FRUITLESS_TRIES {
            bail!(
                "cannot fetch {url}: {error:#}; run this again to go on from there, or set IPFS_GATEWAY to another gateway"
            );
        }
        std::thread::sleep(Duration::from_millis(100 << (2 * fruitless)));
    }
}

fn try_transfer(url: &str, file: &mut File, bar: &ProgressBar) -> Result<()> {
    let have = file.metadata()?.len();
    let request =
        ureq::get(url).config().http_status_as_error(false).timeout_connect(Some(SILENCE));
    let request = request.timeout_send_request(Some(SILENCE)).build();
    let request =
        if have > 0 { request.header("Range", format!("bytes={have}-")) } else { request };

    // ureq has no limit on silence, so a thread of its own does the reading.
    let (headed, head) = mpsc::channel();
    let (sender, blocks) = mpsc::sync_channel(4);
    std::thread::spawn(move || {
        let (head, body) = match request.call() {
            Ok(response) => response.into_parts(),
            Err(error) => return drop(headed.send(Err(error))),
        };
        let (_, mut body) = (headed.send(Ok((head, body.content_length()))), body.into_reader());
        loop {
            let mut block = Vec::new();
            let outcome = (&mut body).take(BLOCK as u64).read_to_end(&mut block);
            let ended = !matches!(outcome, Ok(1..));
            if sender.send((block, outcome)).is_err() || ended {
                return;
            }
        }
    });
    let silent = |_| anyhow!("the server has sent nothing for {SILENCE:?}");
    let (head, length) = head.recv_timeout(SILENCE).map_err(silent)??;

    let range = head.headers.get("content-range").and_then(|range| range.to_str().ok());
    let mut position = match head.status.as_u16() {
        // A server that ignores ranges sends all again, and what is here already is passed over.
        200 => 0,
        206 if range.is_some_and(|range| range.starts_with(&format!("bytes {have}-"))) => have,
        416 if have > 0 => return Ok(()),
        _ => bail!("the server answers {}", head.status),
    };
    let total = range.and_then(|range| range.rsplit_once('/')?.1.parse::<u64>().ok());
    if let Some(length) = length {
        let disk = rustix::fs::fstatvfs(&*file)?;
        let [needed, free] =
            [(position + length).saturating_sub(have), disk.f_bavail * disk.f_frsize].map(ByteSize);
        ensure!(needed <= free, "it needs {needed} more, and its disk has {free} free");
        bar.set_length(position + length);
    }
    loop {
        let (block, outcome) = blocks.recv_timeout(SILENCE).map_err(silent)?;
        let start =
            block[..block.len().min(64)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // A character may be cut at the end. No key begins with more than a few bytes of text.
        let is_text = start.len() > block.len().min(64).saturating_sub(4)
            && start.chars().all(|c| c.is_whitespace() || !c.is_control());
        ensure!(
            position > 0 || !is_text,
            "the server sends text, such as an error page, that begins {start:?}"
        );
        file.write_all(&block[block.len().min(have.saturating_sub(position) as usize)..])?;
        position += block.len() as u64;
        bar.set_position(position);
        if outcome? == 0 {
            ensure!(position >= total.unwrap_or(have.max(1)), "the server's answer ends too soon");
            return Ok(());
        }
    }
}
