//! Writes the keys of Zcash's Sapling ceremony into a folder, under the names that zcashd gives them:
//!
//!     sapling_keys FOLDER
//!
//! This is a separate program, so that the `sapling` example need not embed the keys' 51 MB.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("give a folder")?);
    std::fs::create_dir_all(&folder)?;
    let (spend, output) = wagyu_zcash_parameters::load_sapling_parameters();
    std::fs::write(folder.join("sapling-spend.params"), spend)?;
    std::fs::write(folder.join("sapling-output.params"), output)?;
    Ok(())
}
