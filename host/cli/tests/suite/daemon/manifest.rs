//! Another network's keys.

use std::fs;

use proofbay_filecoin::KeyFolder;

use super::harness::Daemon;

#[test]
fn a_reload_judges_loaded_keys_by_what_the_manifest_now_holds() {
    const CONFIG: &str = "srs.allow_development = false\nsrs.manifest = 'manifest.json'";
    let daemon = Daemon::start("");
    let vk = KeyFolder::new(daemon.path("keys")).vk_path("wpost-2k".parse().unwrap());
    daemon.list_in_manifest(&[&vk]);
    daemon.reload(CONFIG);
    daemon.assert_proves();

    fs::write(daemon.path("manifest.json"), "{}").unwrap();
    daemon.reload(CONFIG);
    daemon.assert_job_fails(daemon.normal_request(1), &["no chain would accept", "srs.manifest"]);
}
