//! Finding out why circom's C++ program failed, from the program's output.
//!
//! The output also has whatever the circuit passed to `log()`, which can be secret. So no line is copied into
//! an error. Each message is built anew, and takes from a recognised line only the parts that come from the
//! circuit's source, such as a template's name and a line number.

use super::error::quoted;

pub(super) enum Diagnosis {
    /// An assertion failed. The message says where.
    Assertion(String),
    /// The input does not fit the circuit's signals.
    Input(String),
    OutOfMemory,
    NoDataFile,
}

pub(super) fn diagnose(output: &str) -> Option<Diagnosis> {
    // Where circom has printed no line of its own, the C library still reports the assertion.
    let bare_assertion = || Diagnosis::Assertion("an assertion failed".into());
    output
        .lines()
        .find_map(diagnose_line)
        .or_else(|| output.contains("`Fr_isTrue(").then(bare_assertion))
}

fn diagnose_line(line: &str) -> Option<Diagnosis> {
    let input = |message: &str| Some(Diagnosis::Input(message.into()));
    if let Some(rest) = line.strip_prefix("Failed assert in template") {
        assertion(rest).map(Diagnosis::Assertion)
    } else if let Some((_, rest)) = line.split_once("Error loading signal ") {
        let (name, amount) = match rest.rsplit_once(": ")? {
            (name, "Not enough values") => (name, "few"),
            (name, "Too many values") => (name, "many"),
            _ => return None,
        };
        input(&format!("the input {} has too {amount} values", quoted(name)))
    } else if line.starts_with("Not all inputs have been set") {
        input("the input lacks some of the circuit's signals")
    } else if line == "Signal not found" || line == "Signals not found" {
        input("the input has a name that the circuit does not know")
    } else if line.starts_with("Signal assigned twice") || line == "No more signals to be assigned"
    {
        input("the input gives a signal twice")
    } else if line.contains("std::bad_alloc") || line.starts_with("GNU MP: Cannot allocate") {
        Some(Diagnosis::OutOfMemory)
    } else if line.starts_with(".dat file not found") {
        Some(Diagnosis::NoDataFile)
    } else {
        None
    }
}

/// Builds the message for a failed assertion. `rest` is the end of circom's line, such as
/// `/function Inner line 4. Followed trace of components: main.inner[2]`.
fn assertion(rest: &str) -> Option<String> {
    let words: Vec<_> = rest.trim_start_matches("/function").split_whitespace().collect();
    let is_name =
        |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "_$.[]".contains(c));
    let [template, "line", line, after @ ..] = &words[..] else { return None };
    let line: u32 = line.trim_end_matches('.').parse().ok().filter(|_| is_name(template))?;
    let mut message = format!("an assertion failed in template {template}, line {line}");
    if let [.., "components:", component] = after
        && is_name(component)
    {
        message += &format!(", in the component {component}");
    }
    Some(message)
}
