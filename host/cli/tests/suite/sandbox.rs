//! A folder to run commands in, with keys that all tests share.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex, OnceLock};

use proofbay_filecoin::{CircuitId, KeyFolder};
use tempfile::TempDir;

pub(crate) const PROOFBAY: &str = env!("CARGO_BIN_EXE_proofbay");

/// Held by tests that prove PoReps, so that the second finds the first's proofs in the cache.
pub(crate) static POREP_LOCK: Mutex<()> = Mutex::new(());

/// The folder that all tests of this run share, for keys, caches and the faulty backend's cache of proofs
/// (`memo`). The folders of runs that have ended are removed.
pub(crate) static SHARED: LazyLock<PathBuf> = LazyLock::new(|| {
    let runs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("runs");
    for run in runs.read_dir().into_iter().flatten().flatten() {
        if !Path::new("/proc").join(run.file_name()).exists() {
            let _ = fs::remove_dir_all(run.path());
        }
    }
    let folder = runs.join(std::process::id().to_string());
    fs::create_dir_all(folder.join("memo")).unwrap();
    folder
});

/// One test's temporary folder. The keys are in `keys`, and the files that control the faulty backend are in
/// `script`.
pub(crate) struct Sandbox(TempDir);

impl Sandbox {
    pub(crate) fn with_keys(circuits: &str) -> Self {
        static MADE: [OnceLock<()>; 4] = [const { OnceLock::new() }; 4];

        let sandbox = Self(TempDir::new().unwrap());
        for folder in ["keys", "script", "backends"] {
            fs::create_dir(sandbox.path(folder)).unwrap();
        }
        symlink(SHARED.join("memo"), sandbox.path("script/memo")).unwrap();
        for name in circuits.split_whitespace() {
            let circuit = name.parse::<CircuitId>().unwrap();
            let folder = SHARED.join(name);
            MADE[circuit.kind as usize].get_or_init(|| {
                let output = sandbox
                    .command(PROOFBAY, &format!("setup {name} --params"))
                    .arg(&folder)
                    .output()
                    .unwrap();
                assert!(
                    output.status.success() && text(&output.stderr).contains("can forge proofs"),
                    "{output:?}"
                );
            });
            for file in folder.read_dir().unwrap().flatten() {
                symlink(file.path(), sandbox.path("keys").join(file.file_name())).unwrap();
            }
        }
        sandbox
    }

    /// A sandbox with its own copy of a WindowPoSt key in `keys`, and of that key's prepared file in `fast`.
    /// Also returns the paths of the `.params` and of the prepared file.
    pub(crate) fn with_prepared_key() -> (Self, [PathBuf; 2]) {
        static MADE: OnceLock<()> = OnceLock::new();

        let sandbox = Self::with_keys("");
        let shared = SHARED.join("prepared");
        MADE.get_or_init(|| {
            sandbox.succeeds(&format!("setup wpost-2k --prepare --params {}", shared.display()));
        });
        fs::create_dir(sandbox.path("fast")).unwrap();
        let from = KeyFolder::new(shared);
        let to = KeyFolder::new(sandbox.path("keys")).with_prepared_folder(sandbox.path("fast"));
        let circuit = "wpost-2k".parse().unwrap();
        let [params, prepared, _] =
            [KeyFolder::params_path, KeyFolder::prepared_path, KeyFolder::vk_path].map(|path| {
                fs::copy(path(&from, circuit), path(&to, circuit)).unwrap();
                path(&to, circuit)
            });
        (sandbox, [params, prepared])
    }

    /// Replaces the links to a circuit's shared `.params` and `.vk` with copies, which a test may damage.
    /// Returns the path of the `.params`.
    pub(crate) fn copy_key(&self, circuit: &str) -> PathBuf {
        let keys = KeyFolder::new(self.path("keys"));
        let circuit = circuit.parse().unwrap();
        for path in [keys.vk_path(circuit), keys.params_path(circuit)] {
            let shared = fs::read_link(&path).unwrap();
            fs::remove_file(&path).and_then(|()| fs::copy(shared, &path)).unwrap();
        }
        keys.params_path(circuit)
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments.split_whitespace()).current_dir(&self.0).env_remove("RUST_LOG");
        command
            .env("PROOFBAY_CACHE", SHARED.join("cache"))
            .env("XDG_STATE_HOME", self.path("state-home"))
            .env_remove("STATE_DIRECTORY")
            .env("PROOFBAY_TUNING", self.0.path())
            .env("PROOFBAY_BACKEND_PATH", self.path("backends"))
            .env("FIL_PROOFS_PARAMETER_CACHE", self.path("keys"));
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Output {
        self.command(PROOFBAY, arguments).output().unwrap()
    }

    #[track_caller]
    pub(crate) fn succeeds(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{arguments}: {}", text(&output.stderr));
        text(&output.stdout)
    }

    #[track_caller]
    pub(crate) fn fails(&self, arguments: &str, cause: &str) {
        let output = self.run(arguments);
        assert!(
            output.status.code() == Some(1) && text(&output.stderr).contains(cause),
            "{arguments}: {output:?}"
        );
    }

    pub(crate) fn upstream_accepts(&self, request: &str, proof: &str) -> bool {
        let output =
            self.command(example("upstream_verify"), &format!("{request} {proof}")).output();
        let output = output.expect("`cargo test` builds the examples");
        assert!(output.status.success() || text(&output.stderr).contains("rejects"), "{output:?}");
        output.status.success()
    }
}

/// The path of a built example, from any crate of the workspace.
pub(crate) fn example(name: &str) -> PathBuf {
    Path::new(PROOFBAY).with_file_name("examples").join(name)
}

/// A shared library that cargo has built as a dependency of these tests.
pub(crate) fn library(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(format!("libproofbay_{name}.so"))
}

/// Finds another project's program on `PATH`, and reports the test as skipped if the program is missing. With
/// `PROOFBAY_REQUIRE_TOOLS`, which `.ci/run` sets, a missing program fails the test instead.
pub(crate) fn find_tool(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file());
    if found.is_none() {
        assert!(std::env::var_os("PROOFBAY_REQUIRE_TOOLS").is_none(), "{name} is not installed");
        say_skipped(&format!("{name} is not installed"));
    }
    found
}

/// Bypasses libtest's output capture, so that a skip is not mistaken for a pass.
pub(crate) fn say_skipped(reason: &str) {
    let line = format!("skipped: {reason}\n");
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
