//! Builds the libraries in C. The daemon's tests use this file too.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const PLACEHOLDER: &[u8] = b"the variant's name goes here";

/// Returns the path of a test library in C. "example" is the C example itself, and `on_base_NAME` is the
/// variant NAME of `on_base.c`. Any other name is a variant of `conformance/backends/c/variants.c`.
pub(crate) fn c_library(name: &str) -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
        let example = manifest
            .ancestors()
            .map(|root| root.join("backends/minimal-c"))
            .find(|path| path.exists());
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c");
        fs::create_dir_all(&folder).unwrap();
        for (name, source) in [
            ("example", "backend.c"),
            ("variants", "../../conformance/backends/c/variants.c"),
            ("on_base", "../../conformance/backends/c/on_base.c"),
        ] {
            let library = folder.join(format!("{name}.so"));
            let _ = fs::remove_file(&library);
            let mut make = Command::new("make");
            make.current_dir(example.as_ref().unwrap())
                .env("MANIFEST", "../../Cargo.toml")
                .env("SOURCE", source);
            let output = make
                .env("OUT", &folder)
                .env("LIBRARY", library)
                .output()
                .expect("these tests need make");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        folder
    });
    let path = folder.join(format!("{name}.so"));
    if name != "example" {
        let (built, variant) =
            name.strip_prefix("on_base_").map_or(("variants.so", name), |it| ("on_base.so", it));
        let mut bytes = fs::read(folder.join(built)).unwrap();
        let start =
            bytes.windows(PLACEHOLDER.len()).position(|window| window == PLACEHOLDER).unwrap();
        bytes[start..=start + variant.len()].copy_from_slice(format!("{variant}\0").as_bytes());
        // Replace the file atomically, because another test may be reading the same variant.
        let copy = tempfile::NamedTempFile::new_in(folder).unwrap();
        fs::write(&copy, bytes).unwrap();
        copy.persist(&path).unwrap();
    }
    path
}
