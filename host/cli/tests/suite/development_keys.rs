//! When a key that is not Filecoin's is accepted, and how the commands report that.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, text};

impl Sandbox {
    /// Writes `manifest.json`, which lists each of these files with the digest that it has now.
    pub(crate) fn list_in_manifest(&self, files: &[&Path]) {
        let entry = |path: &&Path| {
            let digest = blake2b_simd::blake2b(&fs::read(path).unwrap()).to_hex();
            let name = path.file_name().unwrap().to_str().unwrap().to_owned();
            (name, json!({"cid": "QmFile", "digest": digest[..32]}))
        };
        let manifest = Value::from_iter(files.iter().map(entry));
        fs::write(self.path("manifest.json"), manifest.to_string()).unwrap();
    }
}

#[test]
fn a_development_key_is_taken_only_from_a_named_folder_and_always_said() {
    let sandbox = Sandbox::with_keys("wpost-2k");
    sandbox.succeeds("sample wpost-2k --out request.json");
    sandbox.fails("prove request.json --out proof", "name the folder with --params");
    assert!(!sandbox.path("proof").exists());

    for command in ["prove request.json --out proof", "verify request.json proof"] {
        let output = sandbox.run(&format!("{command} --params keys"));
        assert!(output.status.success(), "{output:?}");
        assert!(text(&output.stdout).contains("under a development key"), "{output:?}");
        assert!(text(&output.stderr).contains("can forge proofs"), "{output:?}");
        let json = sandbox.succeeds(&format!("{command} --params keys --json"));
        assert!(json.contains(r#""production_key":false"#), "{json}");
    }
    sandbox.fails("verify request.json proof", "name the folder with --params");
}

#[test]
fn a_manifest_makes_another_networks_keys_production_keys() {
    let (sandbox, [params, _]) = Sandbox::with_prepared_key();
    let vk = params.with_extension("vk");
    sandbox.succeeds("sample wpost-2k --out request.json");
    let prove = "prove request.json --out proof --prepared-dir fast --manifest manifest.json";
    sandbox.fails(prove, "cannot use the manifest");

    sandbox.list_in_manifest(&[&params, &vk]);
    for command in [prove, "verify request.json proof --manifest manifest.json"] {
        let output = sandbox.run(command);
        assert!(text(&output.stdout).contains("under a production key"), "{output:?}");
        assert!(!text(&output.stderr).contains("WARN"), "{output:?}");
    }

    // List a different `.params` in the manifest, so that the prepared key no longer comes from the listed
    // file.
    fs::write(&params, "another file").unwrap();
    sandbox.list_in_manifest(&[&params, &vk]);
    fs::remove_file(&params).unwrap();
    sandbox.fails(prove, "whose digest is not the manifest's");
}
