//! An output replaces only an earlier output of its own kind.

use std::fs;

use crate::sandbox::Sandbox;

#[test]
fn no_command_writes_over_another_kind_of_file() {
    let (sandbox, [params, prepared]) = Sandbox::with_prepared_key();
    let prove = "prove request.json --params keys --out";
    fs::write(sandbox.path("proof"), "").unwrap();
    for _ in 0..2 {
        sandbox.succeeds("sample wpost-2k --out request.json");
        sandbox.succeeds(&format!("{prove} proof"));
    }
    sandbox.succeeds("sample wpost-2k --seed 1 --out other.json");
    std::os::unix::fs::symlink(&params, sandbox.path("link")).unwrap();

    let assert_kept = |command: &str, name: &str, cause: &str| {
        let before = fs::read(sandbox.path(name)).unwrap();
        sandbox.fails(command, cause);
        assert!(fs::read(sandbox.path(name)).unwrap() == before, "{command}");
    };
    let vk = params.with_extension("vk");
    let keys = [&params, &vk, &prepared].map(|path| path.to_str().unwrap());
    for name in keys.into_iter().chain(["link", "other.json"]) {
        assert_kept(&format!("{prove} {name}"), name, "is not a proof");
    }
    for name in keys.into_iter().chain(["link", "proof"]) {
        assert_kept(&format!("sample wpost-2k --out {name}"), name, "is not a request file");
    }
    fs::rename(&params, &prepared).and_then(|()| fs::copy(&prepared, &params)).unwrap();
    assert_kept("params prepare wpost-2k --out fast", keys[2], "is not a prepared key");
}
