//! Preserving a key that a download is about to replace, because that key could not be generated again.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use proofbay_keys::KeyFile;

/// How many leading bytes identify a key. A `.params` and a `.vk` begin with α, β, γ and δ, which take
/// this many bytes and differ for each setup. The first powers in an SRS differ for each setup too.
const IDENTITY_BYTES: u64 = 864;

/// Renames the file at `path` to the first free one of `NAME.replaced-1`, `NAME.replaced-2` and so
/// on, and returns that path. It does nothing if there is no key to lose: if the file is missing, is
/// text such as an error page, or is a damaged copy of the `download`.
pub(crate) fn set_aside(path: &Path, download: &Path) -> io::Result<Option<PathBuf>> {
    let old = match identity(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        old => old?,
    };
    if identity(download)?.starts_with(&old) || KeyFile::leading_text(&old).is_some() {
        return Ok(None);
    }
    let mut names = (1..).map(|number| path.with_added_extension(format!("replaced-{number}")));
    let free = names.find(|name| name.symlink_metadata().is_err()).expect("the numbers never end");
    fs::rename(path, &free)?;
    Ok(Some(free))
}

fn identity(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(IDENTITY_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
