//! Making witnesses with circom's C++ program, which runs once for each witness.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::{OnceLock, mpsc};
use std::{fmt, thread};

use num_bigint::BigUint;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, kill_process_group,
    set_parent_process_death_signal, setrlimit, waitid,
};
use serde_json::{Map, Value};

use super::diagnosis::{self, Diagnosis};
use super::input::Input;
use super::pool::Pool;
use super::program::{Launch, Program, inherited_path};
use super::signals::Signals;
use super::{GeneratorError, Limits};

/// The cause of a failure is looked for in this many bytes, at the end of the program's output.
const OUTPUT_TAIL: u64 = 1 << 16;

pub(super) struct CommandGenerator {
    program: Program,
    arguments: Vec<String>,
    limits: Limits,
    slots: Pool<()>,
    /// The circuit's input signals. They are read from the `.dat` file when an error message first needs
    /// them.
    signals: OnceLock<Option<Signals>>,
}

/// The files of one run, all in memory.
struct Files {
    input: File,
    witness: File,
    /// The program's stdout and stderr. They can hold secrets, so they are never shown or logged.
    output: File,
}

impl CommandGenerator {
    pub(super) fn new(argv: &[String], limits: Limits) -> Result<Self, GeneratorError> {
        let program = Program::open(argv.first().map_or("", String::as_str))?;
        let (arguments, signals) = (argv[1..].to_vec(), OnceLock::new());
        Ok(Self { program, arguments, limits, slots: Pool::new(), signals })
    }

    pub(super) fn generate(&self, inputs: &[Input]) -> Result<Vec<u8>, GeneratorError> {
        let _slot = self.slots.take();
        let cannot_run = |error: io::Error| self.failed(format!("cannot be run: {error}"));
        let mut files = Files::new(inputs).map_err(cannot_run)?;
        let mut launch = self.program.launch().map_err(cannot_run)?;
        let child = self.spawn(&mut launch, &files).map_err(cannot_run)?;
        let status = self.wait(child).map_err(cannot_run)?;
        let status = status.ok_or(GeneratorError::TimeLimit(self.limits.time))?;
        if !status.success() {
            let output = read_tail(&mut files.output, OUTPUT_TAIL).map_err(cannot_run)?;
            return Err(self.explain(status, &String::from_utf8_lossy(&output), inputs));
        }

        let witness = read_tail(&mut files.witness, u64::MAX).map_err(cannot_run)?;
        if !witness.starts_with(b"wtns") {
            return Err(self.failed(
                "wrote no witness; it must take the paths of an input.json and of a .wtns file as \
                 its last two arguments"
                    .into(),
            ));
        }
        Ok(witness)
    }

    fn spawn(&self, launch: &mut Launch, files: &Files) -> io::Result<Child> {
        let Launch { command, inherited, .. } = launch;
        let inherited =
            [&inherited[..], &[files.input.as_raw_fd(), files.witness.as_raw_fd()]].concat();
        command.args(&self.arguments).args([&files.input, &files.witness].map(inherited_path));
        command
            .stdin(Stdio::null())
            .stdout(files.output.try_clone()?)
            .stderr(files.output.try_clone()?);

        // A failed assertion aborts the program, and the core dump would hold the secret input. A core limit
        // of 1 byte, unlike 0, also stops the kernel from piping the dump to a handler such as
        // systemd-coredump.
        let memory = self.limits.memory;
        let limits = [(Resource::Core, 1), (Resource::Data, memory), (Resource::Fsize, memory)];
        let prepare = move || {
            for (resource, wanted) in limits {
                let limit = Some(wanted.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
                setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
            }
            for &fd in &inherited {
                // SAFETY: `files` and `self.program` keep the descriptors open until the program has been started.
                fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::empty())?;
            }
            super::process::lower_priority()?;
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: `prepare` runs between `fork` and `exec`, where it must not allocate or take a lock. It
        // only makes system calls.
        unsafe { command.pre_exec(prepare) }.process_group(0).spawn()
    }

    /// Waits for the program, and then kills all that is left of its process group. `None` means that the
    /// time ran out.
    fn wait(&self, mut child: Child) -> io::Result<Option<ExitStatus>> {
        let pid = Pid::from_child(&child);
        let in_time = thread::scope(|scope| {
            let (ended, has_ended) = mpsc::channel();
            // The child is not reaped here, so no other process can get its id before the kill.
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            scope.spawn(move || {
                ended.send(retry_on_intr(|| waitid(WaitId::Pid(pid), options)).is_ok())
            });
            let in_time = has_ended.recv_timeout(self.limits.time).is_ok();
            let _ = kill_process_group(pid, Signal::KILL);
            let _ = child.kill();
            in_time
        });
        Ok(Some(child.wait()?).filter(|_| in_time))
    }

    fn explain(&self, status: ExitStatus, output: &str, inputs: &[Input]) -> GeneratorError {
        let too_much = GeneratorError::MemoryLimit(self.limits.memory);
        match diagnosis::diagnose(output) {
            _ if status.signal() == Some(Signal::XFSZ.as_raw()) => too_much,
            Some(Diagnosis::OutOfMemory) => too_much,
            Some(Diagnosis::Assertion(message)) => GeneratorError::Rejected(message),
            Some(Diagnosis::Input(message)) => {
                // The program does not say which input is unknown or missing. To name that input, check the
                // inputs against the table in the program's `.dat` file.
                let signals = self.signals.get_or_init(|| read_signals(&self.program));
                let named = signals.as_ref().and_then(|signals| signals.check(inputs).err());
                named.unwrap_or(GeneratorError::Input(message))
            }
            Some(Diagnosis::NoDataFile) => {
                self.failed("lacks its .dat file; keep the one that circom wrote beside it".into())
            }
            None => self.failed(format!(
                "failed ({status}); its output can hold secrets and is not shown, so run it by hand"
            )),
        }
    }

    fn failed(&self, cause: String) -> GeneratorError {
        GeneratorError::Program { program: self.program.path.clone(), cause }
    }
}

impl fmt::Debug for CommandGenerator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("CommandGenerator");
        fields
            .field("program", &self.program.path)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

impl Files {
    fn new(inputs: &[Input]) -> io::Result<Self> {
        let in_memory = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from);
        let mut input = in_memory("proofbay-input")?;
        input.write_all(plain_json(inputs).as_bytes())?;
        Ok(Self {
            input,
            witness: in_memory("proofbay-witness")?,
            output: in_memory("proofbay-output")?,
        })
    }
}

/// Writes the inputs as JSON, with flat arrays and reduced decimal strings. circom's program reads this form
/// exactly, whereas it refuses negative strings and rounds large JSON numbers.
fn plain_json(inputs: &[Input]) -> String {
    let decimal = |value: &[u8; 32]| Value::from(BigUint::from_bytes_le(value).to_string());
    let member = |input: &Input| match &input.values[..] {
        [value] if !input.is_array => (input.name.clone(), decimal(value)),
        values => (input.name.clone(), values.iter().map(decimal).collect()),
    };
    Value::from(inputs.iter().map(member).collect::<Map<_, _>>()).to_string()
}

/// Reads the last `most` bytes of the file, or the whole file if it is shorter.
fn read_tail(file: &mut File, most: u64) -> io::Result<Vec<u8>> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(most)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads the hash table of inputs at the start of `PROGRAM.dat`.
///
/// An entry has three `u64`s: the hash of an input's name, its first signal and its size. An empty slot is
/// all zeros. The list of wires follows the table, and begins with 0 and then a nonzero number, which is how
/// the table's end is recognised.
fn read_signals(program: &Program) -> Option<Signals> {
    let mut indices = 0..;
    let mut number = || program.data_word(indices.next()?);
    let mut inputs = HashMap::new();
    loop {
        match (number()?, number()? as usize) {
            (0, 0) => _ = number()?,
            (0, _) => return Some(Signals::new(inputs, &program.path)),
            (hash, start) => _ = inputs.insert(hash, start..start.checked_add(number()? as usize)?),
        }
    }
}
