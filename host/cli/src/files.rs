//! The files that commands read and write. The path `-` is standard input or output.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use proofbay_filecoin::{MAX_REQUEST_BYTES, Request, cache_folder};
use proofbay_groth16::WholeFile;

/// Upstream's sealing stores its graphs in a folder that only the environment can name. The default
/// is a real sealer's, which samples should neither need nor touch.
///
/// # Safety
///
/// No other thread may be running.
pub(crate) unsafe fn keep_upstreams_cache_with_ours() {
    let folder = cache_folder().unwrap_or_else(|| std::env::temp_dir().join("proofbay"));
    // SAFETY: by the caller's promise, nothing reads the environment meanwhile.
    unsafe { std::env::set_var("FIL_PROOFS_PARENT_CACHE", folder.join("parents")) };
}

pub(crate) fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// Reads a file of at most `limit` bytes.
pub(crate) fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let (source, length): (Box<dyn Read>, _) = if is_standard(path) {
        (Box::new(io::stdin()), 0)
    } else {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        (Box::new(file), length)
    };
    let too_large = || format!("it is larger than the limit of {limit} bytes");
    ensure!(length <= limit as u64, too_large());
    let mut bytes = Vec::with_capacity(length as usize + 1);
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit, too_large());
    Ok(bytes)
}

/// Reads text as editors save it: UTF-8, or UTF-16, with a byte order mark.
pub(crate) fn read_text(path: &Path, limit: usize) -> Result<String> {
    let bytes = read(path, limit)?;
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    };
    text.context("it is not UTF-8 text; save it as that")
}

/// A bearer token: one word, long enough not to be guessed.
pub(crate) fn read_token(path: &Path) -> Result<String> {
    let text =
        read_text(path, 4096).with_context(|| format!("cannot read the token in {path:?}"))?;
    let token = text.trim();
    ensure!(
        token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{path:?} must hold one word of 16 characters or more; make one with `openssl rand -hex 32`"
    );
    Ok(token.into())
}

pub(crate) fn read_pem(path: &Path) -> Result<String> {
    let text = read_text(path, 1 << 20).with_context(|| format!("cannot read {path:?}"))?;
    ensure!(text.contains("-----BEGIN "), "{path:?} is not in PEM form; convert it with openssl");
    Ok(text)
}

pub(crate) fn read_request(path: &Path) -> Result<Request> {
    Ok(Request::from_file(&read(path, MAX_REQUEST_BYTES)?)?)
}

pub(crate) fn is_folder(out: &Path) -> bool {
    out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Where each request's proof goes. No proof may land on a request or on another proof.
pub(crate) fn proof_paths(requests: &[PathBuf], out: &Path) -> Result<Vec<PathBuf>> {
    let paths = if requests.len() == 1 && !is_folder(out) {
        vec![out.to_owned()]
    } else {
        ensure!(
            !is_standard(out),
            "several proofs cannot go to standard output; give --out a folder"
        );
        std::fs::create_dir_all(out)
            .with_context(|| format!("cannot make the folder {out:?} for the proofs"))?;
        let name = |request: &PathBuf| {
            Path::new(request.file_name().unwrap_or_default()).with_extension("proof")
        };
        requests.iter().map(|request| out.join(name(request))).collect()
    };
    let inputs: Vec<_> =
        requests.iter().filter_map(|request| request.canonicalize().ok()).collect();
    let mut taken = BTreeMap::new();
    for (path, request) in paths.iter().zip(requests) {
        ensure!(
            !path.canonicalize().is_ok_and(|path| inputs.contains(&path)),
            "{path:?} is a request; give --out another path"
        );
        if let Some(other) = taken.insert(path, request) {
            bail!("{other:?} and {request:?} would both be proved into {path:?}; rename one");
        }
    }
    Ok(paths)
}

/// A place that has been found writable before the work for it begins.
pub(crate) struct Output {
    path: PathBuf,
    /// None for standard output.
    file: Option<WholeFile>,
}

impl Output {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let file = (!is_standard(path)).then(|| WholeFile::create(path)).transpose();
        Ok(Self {
            path: path.into(),
            file: file.with_context(|| format!("cannot write {path:?}"))?,
        })
    }

    pub(crate) fn write(self, bytes: &[u8]) -> Result<()> {
        let written = match self.file {
            Some(whole) => whole.finish(bytes),
            None => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        };
        written.with_context(|| format!("cannot write {:?}", self.path))
    }
}

/// Prints a report. A reader that has gone away, such as `head`, is no failure.
pub(crate) fn say(text: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{text}");
}
