//! Witness commands, with shell scripts in the place of circom's C++ program.

use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use super::{Compiled, UNLUCKY, input_fault, input_with};
use crate::generator::{Generator, GeneratorError, Limits};

/// A generator that runs `script`, in which `$1` is the input's path and `$2` is the witness's path.
fn mock(script: &str, limits: Limits) -> Generator {
    Generator::command(&["sh", "-c", script, "mock"].map(String::from), limits).unwrap()
}

fn failure(script: &str, limits: Limits) -> GeneratorError {
    mock(script, limits).generate(&input_with(json!({"secret": UNLUCKY}))).unwrap_err()
}

#[test]
fn the_program_gets_a_plain_input_and_files_in_memory() {
    let script =
        r#"printf 'wtns %s %s %s' "$(cat "$1")" "$(readlink "$1")" "$(readlink "$2")" >"$2""#;
    let generator = mock(script, Limits::default());
    let input = br#"{"a": "-1", "b": [[1], ["0x10"]], "p": [{"x": [9007199254740993]}]}"#;
    assert_eq!(
        String::from_utf8(generator.generate(input).unwrap()).unwrap(),
        "wtns {\"a\":\"52435875175126190479447740508185965837690552500527637822603658699938581184512\",\
         \"b\":[\"1\",\"16\"],\"p[0].x\":[\"9007199254740993\"]} \
         /memfd:proofbay-input (deleted) /memfd:proofbay-witness (deleted)"
    );
    assert_eq!(generator.wires(), None);
}

#[test]
fn arguments_reach_the_program_as_they_are() {
    let argv = ["sh", "-c", r#"printf 'wtns%s' "$0" >"$2""#, "$HOME; *"].map(String::from);
    let generator = Generator::command(&argv, Limits::default()).unwrap();
    assert_eq!(generator.generate(b"{}").unwrap(), b"wtns$HOME; *");
}

#[test]
fn the_program_cannot_dump_core() {
    let script = r#"{ printf wtns; grep 'core file' /proc/self/limits; } >"$2""#;
    let limits =
        String::from_utf8(mock(script, Limits::default()).generate(b"{}").unwrap()).unwrap();
    let limits: Vec<_> =
        limits.split_whitespace().filter_map(|word| word.parse::<u64>().ok()).collect();
    assert!(matches!(limits[..], [0..=1, 0..=1]), "{limits:?}");
}

#[test]
fn a_failure_gets_its_cause_and_never_the_output() {
    for (line, is_input_fault, expected) in [
        (
            "Failed assert in template/function Inner line 4. Followed trace of components: main.i[2]",
            true,
            "an assertion failed in template Inner, line 4, in the component main.i[2]",
        ),
        ("  what():  Error loading signal a: Too many values", true, r#""a" has too many values"#),
        (
            "Not all inputs have been set. Only 1 out of 2",
            true,
            "lacks some of the circuit's signals",
        ),
        ("Signal not found", true, "a name that the circuit does not know"),
        ("  what():  std::bad_alloc", false, "more than its memory limit"),
        (".dat file not found: c.dat", false, "lacks its .dat file"),
        ("something else", false, "failed (signal: 6 (SIGABRT))"),
    ] {
        let script = format!(r#"cat "$1"; echo; echo '{line}' >&2; cat "$1" >&2; kill -ABRT $$"#);
        let error = failure(&script, Limits::default());
        assert_eq!(error.is_input_fault(), is_input_fault, "{error}");
        assert!(error.to_string().contains(expected), "{error}");
        assert!(!format!("{error} {error:?}").contains(UNLUCKY), "{error}");
    }
    assert!(failure("true", Limits::default()).to_string().contains("wrote no witness"));
}

#[test]
fn the_dat_file_names_a_wrong_input() {
    let Some(compiled) = Compiled::features() else { return };
    let program = compiled.path("c_cpp/c");
    std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
    let argv = [program.to_str().unwrap(), "-c", "echo Signal not found; exit 1"].map(String::from);
    let generator = Generator::command(&argv, Limits::default()).unwrap();
    assert_eq!(
        input_fault(&generator, json!({"matrixOfValues": null})),
        r#"the input lacks "matrixOfValues" (6 values)"#
    );
    assert!(
        input_fault(&generator, json!({"secret": null, "secert": 1}))
            .ends_with(r#"mean "secret"?"#)
    );
}

#[test]
fn circoms_program_and_its_data_stay_the_same_when_their_files_are_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("c");
    let data = program.with_added_extension("dat");
    std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
    fs::write(&data, "wtns of the first").unwrap();
    // Like circom's program, this finds its data by the name under which it was started.
    let script = r#"cat "$(tr '\0' '\n' </proc/$$/cmdline | head -n 1).dat" >"$2""#;
    let argv = [program.to_str().unwrap(), "-c", script, "mock"].map(String::from);
    let generator = Generator::command(&argv, Limits::default()).unwrap();
    for path in [program, data] {
        fs::remove_file(&path).unwrap();
        fs::write(path, "the second").unwrap();
    }
    assert_eq!(generator.generate(b"{}").unwrap(), b"wtns of the first");
}

#[test]
fn a_slow_program_is_killed_with_its_children() {
    let folder = tempfile::tempdir().unwrap();
    let id_file = folder.path().join("id");
    let limits = Limits { time: Duration::from_secs(2), ..Limits::default() };
    let error = failure(&format!("sleep 3600 & echo $! >{id_file:?}; wait"), limits);
    assert!(matches!(error, GeneratorError::TimeLimit(_)), "{error}");

    let stat = format!("/proc/{}/stat", fs::read_to_string(id_file).unwrap().trim());
    let has_ended = |_| {
        thread::sleep(Duration::from_millis(10));
        !fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "))
    };
    assert!((0..12_000).any(has_ended), "the program's child lives on");
}

#[test]
fn memory_and_files_are_limited() {
    let limits = Limits { memory: 16 << 20, ..Limits::default() };
    let allocate = |size| {
        format!(
            r#"dd if=/dev/zero of=/dev/null bs={size} count=1 || {{ echo std::bad_alloc; exit 1; }}; printf wtns >"$2""#
        )
    };
    mock(&allocate("1M"), limits).generate(b"{}").unwrap();
    for script in [&allocate("32M"), r#"exec head -c 32M /dev/zero >"$2""#] {
        assert!(matches!(failure(script, limits), GeneratorError::MemoryLimit(_)), "{script}");
    }
}

#[test]
fn a_program_that_cannot_run_is_refused_at_once() {
    let plain_file = tempfile::NamedTempFile::new().unwrap();
    for (argv, cause) in [
        (vec![], "was not found"),
        (vec!["./circuit --fast".to_string()], "was not found"),
        (vec![plain_file.path().display().to_string()], "is not executable"),
    ] {
        let message = Generator::command(&argv, Limits::default()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
