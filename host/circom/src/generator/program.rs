//! The program of a witness command, and the files that it is started from.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use rustix::fs::{Access, access};
use tempfile::TempDir;

use super::GeneratorError;

pub(super) struct Program {
    pub(super) path: PathBuf,
    /// circom's C++ program and its `.dat` file. Both stay open, so that files which are later renamed into
    /// their places have no effect. Any other program is started by its path, since it may use other files.
    circoms: Option<[File; 2]>,
}

/// A command that starts the program, and what must last until the program has ended.
pub(super) struct Launch {
    pub(super) command: Command,
    /// The descriptors that the program must inherit.
    pub(super) inherited: Vec<RawFd>,
    _folder: Option<TempDir>,
}

impl Program {
    /// Opens the program at the path `name`, or else the one of that name on `PATH`.
    pub(super) fn open(name: &str) -> Result<Self, GeneratorError> {
        let unusable =
            |cause: &str| GeneratorError::Program { program: name.into(), cause: cause.into() };
        let path = if name.contains('/') { Some(name.into()) } else { find_on_path(name) };
        let path = path.filter(|path| path.is_file()).ok_or_else(|| {
            unusable("was not found; give its path as the command's first word, and each argument as a word of its own")
        })?;
        access(&path, Access::EXEC_OK).map_err(|_| {
            unusable("is not executable; check its permissions, and the order of the files")
        })?;
        let data = File::open(path.with_added_extension("dat")).ok();
        let circoms = data.and_then(|data| Some([File::open(&path).ok()?, data]));
        Ok(Self { path, circoms })
    }

    pub(super) fn launch(&self) -> io::Result<Launch> {
        let Some(files) = &self.circoms else {
            let command = Command::new(&self.path);
            return Ok(Launch { command, inherited: Vec::new(), _folder: None });
        };
        let [program, data] = files.each_ref().map(inherited_path);
        // circom's program opens the file whose path is its own name with `.dat` added.
        let folder = tempfile::tempdir()?;
        let name = folder.path().join("circuit");
        symlink(data, name.with_added_extension("dat"))?;
        let mut command = Command::new(program);
        command.arg0(name);
        Ok(Launch {
            command,
            inherited: files.each_ref().map(File::as_raw_fd).into(),
            _folder: Some(folder),
        })
    }

    /// The number at `index` in the `.dat` file, read as an array of `u64`s.
    pub(super) fn data_word(&self, index: u64) -> Option<u64> {
        let [_, data] = self.circoms.as_ref()?;
        let mut bytes = [0; 8];
        data.read_exact_at(&mut bytes, 8 * index).ok().map(|()| u64::from_le_bytes(bytes))
    }
}

/// The path at which a child process can open a file that it inherits. The child could not use this process's
/// `/proc/PID/fd`, which other processes may not open while core dumps are forbidden.
pub(super) fn inherited_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

pub(super) fn find_on_path(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file())
}
