//! What a circuit's wasm imports, the limit on its memory, and the ways in which it can fail.

use std::fmt;

use wasmtime::{Caller, Engine, Extern, Linker, ResourceLimiter, Store, Trap};

/// circom's messages fit in a buffer of this many bytes.
const LONGEST_MESSAGE: usize = 256;
/// A failure leaves one message for each template that it passes through. This many are kept.
const MOST_MESSAGES: usize = 16;

/// Why there is no witness. No message holds a signal's value.
#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The file is not a circuit that this program can run.
    Unusable(String),
    /// The circuit stopped on this input.
    Rejected(String),
    /// The circuit wants more memory than it may have.
    MemoryLimit,
    /// The machine failed, for example to map the circuit's memory.
    Host(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unusable(text) | Self::Rejected(text) | Self::Host(text) => text.fmt(formatter),
            Self::MemoryLimit => "the circuit needs more memory than its limit".fmt(formatter),
        }
    }
}

impl std::error::Error for Failure {}

impl From<wasmtime::Error> for Failure {
    /// For a trap, keeps only its kind. The rest of wasmtime's error has an address, which can depend on a
    /// secret input.
    fn from(error: wasmtime::Error) -> Self {
        if let Some(failure) = error.downcast_ref::<Self>() {
            failure.clone()
        } else if let Some(trap) = error.downcast_ref::<Trap>() {
            let cause = match trap {
                Trap::IntegerDivisionByZero => "a division by zero".into(),
                Trap::MemoryOutOfBounds => "an array index is out of range".into(),
                Trap::StackOverflow => "its functions call each other too deeply".into(),
                other => other.to_string(),
            };
            Self::Rejected(format!("the circuit stopped: {cause}"))
        } else {
            Self::Host(format!("{error:#}"))
        }
    }
}

/// The host's state for one instance of a circuit.
pub(crate) struct State {
    memory_limit: usize,
    /// circom's messages about a failure, from the innermost template outwards.
    messages: Vec<String>,
}

impl ResourceLimiter for State {
    fn memory_growing(
        &mut self,
        _current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if desired > self.memory_limit { Err(Failure::MemoryLimit.into()) } else { Ok(true) }
    }

    fn table_growing(
        &mut self,
        _current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.memory_growing(0, desired.saturating_mul(size_of::<usize>()), None)
    }

    fn memories(&self) -> usize {
        1
    }
}

pub(crate) fn new_store(engine: &Engine, memory_limit: usize) -> Store<State> {
    let mut store = Store::new(engine, State { memory_limit, messages: Vec::new() });
    store.limiter(|state| state);
    store
}

pub(crate) fn linker(engine: &Engine) -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    linker.func_wrap("runtime", "exceptionHandler", raise)?;
    linker.func_wrap("runtime", "printErrorMessage", keep_message)?;
    // The wasm calls these two to print what the circuit passes to `log()`. That output can be secret, so
    // both do nothing.
    linker.func_wrap("runtime", "writeBufferMessage", || {})?;
    linker.func_wrap("runtime", "showSharedRWMemory", || {})?;
    Ok(linker)
}

fn raise(caller: Caller<'_, State>, code: u32) -> wasmtime::Result<()> {
    let cause = match code {
        4 => "an assertion failed".into(),
        5 => return Err(Failure::MemoryLimit.into()),
        6 | 7 => "an array index is out of range".into(),
        _ => format!("the circuit stopped with circom's error code {code}"),
    };
    let messages = &caller.data().messages;
    let text =
        if messages.is_empty() { cause } else { format!("{cause}: {}", messages.join("; ")) };
    Err(Failure::Rejected(text).into())
}

fn keep_message(mut caller: Caller<'_, State>) -> wasmtime::Result<()> {
    let next_character = caller.get_export("getMessageChar").and_then(Extern::into_func);
    let Some(next_character) = next_character else { return Ok(()) };
    let next_character = next_character.typed::<(), u32>(&caller)?;
    let mut message = String::new();
    for _ in 0..LONGEST_MESSAGE {
        match next_character.call(&mut caller, ())? as u8 {
            0 => break,
            printable @ b' '..=b'~' => message.push(printable.into()),
            _ => message.push(' '),
        }
    }
    let messages = &mut caller.data_mut().messages;
    if messages.len() < MOST_MESSAGES {
        messages.push(message.trim().into());
    }
    Ok(())
}
