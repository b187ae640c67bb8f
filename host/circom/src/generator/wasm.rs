//! Making witnesses with a circuit's wasm, in a pool of `proofbay-witness` processes.

use std::collections::HashMap;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs};

use super::input::Input;
use super::pool::Pool;
use super::process::{Process, Reply};
use super::signals::Signals;
use super::{GeneratorError, Limits, names};

const PROGRAM: &str = "proofbay-witness";
/// The largest wasm file that is accepted. Node.js has the same limit.
const LARGEST_WASM: u64 = 1 << 30;
/// The time limit for compiling a wasm. If the time limit for a witness is longer, that limit applies
/// instead.
const COMPILE_TIME: Duration = Duration::from_secs(600);

/// Where `proofbay-witness` is, and where it keeps compiled circuits.
pub(super) struct Launcher {
    pub(super) program: PathBuf,
    pub(super) cache_folder: Option<PathBuf>,
}

impl Launcher {
    pub(super) fn find() -> Result<Self, GeneratorError> {
        let chosen = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let beside = env::current_exe().map(|current| current.with_file_name(PROGRAM));
        let program = chosen("PROOFBAY_WITNESS")
            .or_else(|| beside.ok().filter(|path| path.is_file()))
            .or_else(|| super::program::find_on_path(PROGRAM))
            .ok_or(GeneratorError::NotInstalled)?;
        let caches = proofbay_groth16::cache_folder();
        Ok(Self { program, cache_folder: caches.map(|folder| folder.join("witness")) })
    }
}

pub(super) struct WasmGenerator {
    recipe: Recipe,
    wires: usize,
    signals: Signals,
    pub(super) processes: Pool<Process>,
}

/// Everything needed to start another process for the circuit.
struct Recipe {
    launcher: Launcher,
    path: PathBuf,
    /// Kept so that every process runs the same circuit, even after the file has been replaced.
    wasm: Vec<u8>,
    limits: Limits,
}

/// What a process says about the circuit that it has loaded.
struct Description {
    wires: usize,
    inputs: HashMap<u64, Range<usize>>,
    warning: String,
}

impl WasmGenerator {
    pub(super) fn new(
        launcher: Launcher,
        path: &Path,
        limits: Limits,
    ) -> Result<Self, GeneratorError> {
        let wasm =
            read_wasm(path).map_err(|cause| GeneratorError::Wasm { path: path.into(), cause })?;
        let recipe = Recipe { launcher, path: path.into(), wasm, limits };
        let (process, description) = recipe.start()?;
        if !description.warning.is_empty() {
            tracing::warn!("{}", description.warning);
        }
        let processes = Pool::new();
        processes.take().kept = Some(process);
        let signals = Signals::new(description.inputs, path);
        Ok(Self { recipe, wires: description.wires, signals, processes })
    }

    pub(super) fn wires(&self) -> usize {
        self.wires
    }

    pub(super) fn generate(&self, inputs: &[Input]) -> Result<Vec<u8>, GeneratorError> {
        self.signals.check(inputs)?;
        let request = encode_request(inputs);
        let time = self.recipe.limits.time;
        let mut slot = self.processes.take();
        loop {
            let (mut process, is_new) = match slot.kept.take() {
                Some(process) => (process, false),
                None => (self.recipe.start()?.0, true),
            };
            match process.ask(&request, time) {
                Ok(reply) => {
                    slot.kept = Some(process);
                    return self.recipe.body_of(reply);
                }
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    return Err(GeneratorError::TimeLimit(time));
                }
                Err(_) if is_new => return Err(self.recipe.failed(process.describe_end())),
                // The process may have been killed while it was idle, so a new one gets the request.
                Err(_) => {}
            }
        }
    }
}

impl fmt::Debug for WasmGenerator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Recipe { path, limits, .. } = &self.recipe;
        let mut fields = formatter.debug_struct("WasmGenerator");
        fields.field("path", path).field("limits", limits).finish_non_exhaustive()
    }
}

impl Recipe {
    fn start(&self) -> Result<(Process, Description), GeneratorError> {
        let mut command = Command::new(&self.launcher.program);
        command.arg("serve").arg(self.limits.memory.to_string()).args(&self.launcher.cache_folder);
        let mut process = Process::start(command).map_err(|cause| self.failed(cause))?;

        let time = self.limits.time.max(COMPILE_TIME);
        let body = match process.ask(&self.wasm, time) {
            Ok(reply) => self.body_of(reply).map_err(|error| match error {
                // No input has been given yet, so the wasm is at fault.
                GeneratorError::Rejected(cause) => self.unusable(cause),
                other => other,
            })?,
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                let cause = format!("compiling it took over {time:?}; use circom's C++ program");
                return Err(self.unusable(cause));
            }
            Err(_) => return Err(self.failed(process.describe_end())),
        };
        let description = Description::parse(&body);
        Ok((
            process,
            description.ok_or_else(|| self.failed("gave an answer that is cut short".into()))?,
        ))
    }

    fn body_of(&self, reply: Reply) -> Result<Vec<u8>, GeneratorError> {
        match reply {
            Reply::Success(body) => Ok(body),
            Reply::UnusableWasm(cause) => Err(self.unusable(cause)),
            Reply::Rejected(cause) => Err(GeneratorError::Rejected(cause)),
            Reply::MemoryLimit => Err(GeneratorError::MemoryLimit(self.limits.memory)),
            Reply::Failed(cause) => Err(self.failed(format!("failed: {cause}"))),
        }
    }

    fn unusable(&self, cause: String) -> GeneratorError {
        GeneratorError::Wasm { path: self.path.clone(), cause }
    }

    fn failed(&self, cause: String) -> GeneratorError {
        GeneratorError::Program { program: self.launcher.program.clone(), cause }
    }
}

impl Description {
    fn parse(mut body: &[u8]) -> Option<Self> {
        fn take<const N: usize>(body: &mut &[u8]) -> Option<[u8; N]> {
            body.split_off(..N)?.try_into().ok()
        }
        let number = |body: &mut &[u8]| Some(u32::from_le_bytes(take(body)?) as usize);

        let wires = number(&mut body)?;
        let mut inputs = HashMap::new();
        for _ in 0..number(&mut body)? {
            let hash = u64::from_le_bytes(take(&mut body)?);
            let start = number(&mut body)?;
            inputs.insert(hash, start..start + number(&mut body)?);
        }
        Some(Self { wires, inputs, warning: String::from_utf8_lossy(body).into() })
    }
}

pub(super) fn encode_request(inputs: &[Input]) -> Vec<u8> {
    let mut request = Vec::new();
    for Input { name, values, .. } in inputs {
        request.extend(names::hash(name).to_le_bytes());
        request.extend((values.len() as u32).to_le_bytes());
        request.extend(values.as_flattened());
    }
    request
}

/// Reads a wasm file. The magic bytes are checked before the rest is read, because a user can easily give a
/// large key in the wasm's place.
fn read_wasm(path: &Path) -> Result<Vec<u8>, String> {
    let mut file = fs::File::open(path).map_err(|error| error.to_string())?.take(4);
    let mut wasm = Vec::new();
    file.read_to_end(&mut wasm).map_err(|error| error.to_string())?;
    let kind = match &wasm[..] {
        b"\0asm" => None,
        b"" => Some("empty"),
        b"zkey" => Some("a .zkey file"),
        b"r1cs" => Some("an .r1cs file"),
        b"wtns" => Some("a .wtns file"),
        b"\x7fELF" => Some("a native program, which must be given as a witness command"),
        _ => Some("not WebAssembly"),
    };
    if let Some(kind) = kind {
        return Err(format!("it is {kind}; `circom --wasm` writes the wasm as NAME_js/NAME.wasm"));
    }
    file.set_limit(LARGEST_WASM);
    file.read_to_end(&mut wasm).map_err(|error| error.to_string())?;
    if wasm.len() as u64 > LARGEST_WASM {
        return Err("it is over the limit of 1 GiB; use circom's C++ program".into());
    }
    Ok(wasm)
}
