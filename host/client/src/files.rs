//! Reading small files within a limit. The path `-` is standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let (source, length): (Box<dyn Read>, _) = if path == Path::new("-") {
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

/// Reads a text file of at most `limit` bytes. The text is UTF-8, or UTF-16 if a byte order mark says so.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    let bytes = read(path, limit)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not UTF-8 text; save it as that");
    Ok(text.into())
}

/// Reads a bearer token, which must be one word that is too long to guess.
pub fn read_token(path: &Path) -> Result<String> {
    let text =
        read_text(path, 4096).with_context(|| format!("cannot read the token in {path:?}"))?;
    let token = text.trim();
    ensure!(
        token.len() >= 16 && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{path:?} must hold one word of 16 characters or more; make one with `openssl rand -hex 32`"
    );
    Ok(token.into())
}

/// Reads a certificate or a private key in PEM form.
pub fn read_pem(path: &Path) -> Result<String> {
    let text = read_text(path, 1 << 20).with_context(|| format!("cannot read {path:?}"))?;
    ensure!(text.contains("-----BEGIN "), "{path:?} is not in PEM form; convert it with openssl");
    Ok(text)
}
