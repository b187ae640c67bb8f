//! The `proofbay-witness` processes, and their cache.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Compiled, UNLUCKY, features, input_with, launcher};
use crate::generator::wasm::Launcher;
use crate::generator::{Kind, Limits, input, wasm};

#[test]
fn threads_get_their_own_witnesses() {
    let Some((_compiled, generator)) = features(Limits::default()) else { return };
    let generator = &generator;
    thread::scope(|scope| {
        for thread in 0..8u64 {
            scope.spawn(move || {
                for secret in 100 * thread..100 * thread + 20 {
                    let witness =
                        generator.generate(&input_with(json!({"secret": secret}))).unwrap();
                    // Wire 2 is twice the secret.
                    assert_eq!(witness[76 + 2 * 32..][..8], (2 * secret).to_le_bytes());
                }
                generator.generate(&input_with(json!({"secret": UNLUCKY}))).unwrap_err();
            });
        }
    });
}

#[test]
fn a_killed_process_is_replaced_with_the_same_circuit() {
    let Some((compiled, generator)) = features(Limits::default()) else { return };
    let Kind::Wasm(wasm) = &generator.0 else { unreachable!() };
    let process_id = || wasm.processes.take().kept.as_mut().unwrap().child().id();
    let first_id = process_id();
    let witness = generator.generate(&input_with(json!({}))).unwrap();
    assert_eq!(process_id(), first_id);

    fs::write(compiled.path("c_js/c.wasm"), "another file").unwrap();
    wasm.processes.take().kept.as_mut().unwrap().child().kill().unwrap();
    assert_eq!(generator.generate(&input_with(json!({}))).unwrap(), witness);
    assert_ne!(process_id(), first_id);
}

#[test]
fn a_busy_process_exits_when_its_stdin_closes_and_has_logged_nothing() {
    let Some((compiled, _)) = features(Limits::default()) else { return };
    let Launcher { program, cache_folder } = launcher().unwrap();
    let mut command = Command::new(program);
    command.args(["serve", "100000000"]).args(cache_folder);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();

    let mut stdin = child.stdin.take().unwrap();
    let endless = wasm::encode_request(&input::parse(&input_with(json!({"loop": 1}))).unwrap());
    for request in [fs::read(compiled.path("c_js/c.wasm")).unwrap(), endless] {
        stdin.write_all(&[&(request.len() as u64).to_le_bytes()[..], &request].concat()).unwrap();
    }
    let mut greeting_and_status = [0; 31];
    child.stdout.as_mut().unwrap().read_exact(&mut greeting_and_status).unwrap();
    assert_eq!(greeting_and_status[30], 0);
    thread::sleep(Duration::from_millis(300));
    assert!(child.try_wait().unwrap().is_none());

    drop(stdin);
    let deadline = Instant::now() + Duration::from_secs(20);
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert!(!String::from_utf8_lossy(&output.stdout).contains("the value is"));
}

#[test]
fn another_program_in_its_place_is_refused() {
    let Some(compiled) = Compiled::features() else { return };
    for (program, cause) in
        [("echo", "is not the proofbay-witness of this release"), ("/absent", "cannot be started")]
    {
        let launcher = Launcher { program: program.into(), cache_folder: None };
        let message = compiled.load(launcher, Limits::default()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_cache_is_private_and_reused_and_mended() {
    let (Some(compiled), Some(found)) = (Compiled::features(), launcher()) else { return };
    // An empty wasm module compiles at once. It is cached like any other, and only then refused because it is
    // not a circuit.
    fs::write(compiled.path("c_js/c.wasm"), b"\0asm\x01\0\0\0").unwrap();
    let folder = compiled.path("cache/witness");
    let load = || {
        let launcher =
            Launcher { program: found.program.clone(), cache_folder: Some(folder.clone()) };
        let message = compiled.load(launcher, Limits::default()).unwrap_err().to_string();
        assert!(message.ends_with("it exports no memory"), "{message}");
        fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
    };

    let [file] = &load()[..] else { panic!("the cache must have one file") };
    assert_eq!(fs::metadata(&folder).unwrap().mode() & 0o777, 0o700);
    let (inode, good) = (fs::metadata(file).unwrap().ino(), fs::read(file).unwrap());
    load();
    assert_eq!(fs::metadata(file).unwrap().ino(), inode);

    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for damaged in [&flipped[..], &good[..40], b""] {
        fs::write(file, damaged).unwrap();
        load();
        assert_eq!(fs::read(file).unwrap(), good);
    }

    fs::remove_file(file).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    assert!(load().is_empty());
}
