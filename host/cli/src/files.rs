//! The files that commands read and write. The path `-` is standard input or output.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result, bail, ensure};
pub(crate) use proofbay_client::files::read;
pub(crate) use proofbay_daemon::logging::eprint_line;
use proofbay_filecoin::{MAX_REQUEST_BYTES, Request, cache_folder};
use proofbay_groth16::{OutputKind, WholeFile};

/// The folder in which upstream caches the graphs of sample sectors. Upstream's own default is a real
/// sealer's folder, which samples should neither need nor touch.
pub(crate) fn parent_cache() -> PathBuf {
    cache_folder().unwrap_or_else(|| std::env::temp_dir().join("proofbay")).join("parents")
}

pub(crate) fn is_stdio(path: &Path) -> bool {
    path == Path::new("-")
}

pub(crate) fn read_request(path: &Path) -> Result<Request> {
    Ok(Request::from_file(&read(path, MAX_REQUEST_BYTES)?)?)
}

pub(crate) fn is_folder(out: &Path) -> bool {
    out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Returns the path of each request's proof. Fails if a proof would overwrite a request or another proof.
pub(crate) fn proof_paths(requests: &[PathBuf], out: &Path) -> Result<Vec<PathBuf>> {
    let paths = if requests.len() == 1 && !is_folder(out) {
        vec![out.to_owned()]
    } else {
        ensure!(!is_stdio(out), "several proofs cannot go to standard output; give --out a folder");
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

/// An output that is opened before the work for it begins, so that a wrong path fails at once.
/// It replaces only an earlier output of its own kind.
pub(crate) struct Output {
    path: PathBuf,
    /// None for standard output.
    file: Option<WholeFile>,
}

impl Output {
    pub(crate) fn proof(path: &Path) -> Result<Self> {
        Self::new(path, OutputKind::PROOF)
    }

    pub(crate) fn request(path: &Path) -> Result<Self> {
        Self::new(path, Request::FILE)
    }

    pub(crate) fn new(path: &Path, kind: OutputKind) -> Result<Self> {
        let file = (!is_stdio(path)).then(|| WholeFile::create_output(path, kind)).transpose();
        Ok(Self {
            path: path.into(),
            file: file.with_context(|| format!("cannot write {path:?}"))?,
        })
    }

    /// Lets only this user read the file.
    pub(crate) fn private(self) -> Result<Self> {
        if let Some(whole) = &self.file {
            let restricted = whole.file().set_permissions(Permissions::from_mode(0o600));
            restricted.with_context(|| format!("cannot write {:?}", self.path))?;
        }
        Ok(self)
    }

    pub(crate) fn write(self, bytes: &[u8]) -> Result<()> {
        let written = match self.file {
            Some(whole) => whole.finish(bytes),
            None => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        };
        written.with_context(|| format!("cannot write {:?}", self.path))
    }
}

/// Prints a line to standard output. Unlike `println!`, it never panics, so the command's work goes on.
pub(crate) fn print_line(text: impl std::fmt::Display) {
    static WARNED: Once = Once::new();
    // A reader such as `head` closes the pipe when it has all that it wants.
    if let Err(error) = writeln!(io::stdout(), "{text}")
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        WARNED.call_once(|| {
            eprint_line(format_args!("warning: cannot write to standard output: {error}"))
        });
    }
}

/// Replaces control characters with spaces, so that text from a client, a backend or a daemon is safe to
/// print within a line.
pub(crate) fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
