//! Loading libraries, and the errors for those that cannot be loaded.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use proofbay_runtime::{Library, OpenDevice, SearchPath};

use crate::library_path;

fn load_error(path: &Path) -> String {
    Library::load(path).err().expect("it must be refused").to_string()
}

fn compile(folder: &Path, name: &str, source: &str, flags: &[&str]) -> PathBuf {
    fs::write(folder.join("source.c"), source).unwrap();
    let compiler = Command::new("cc")
        .current_dir(folder)
        .args(["-shared", "-fPIC", "source.c", "-o", name])
        .args(flags)
        .status();
    assert!(compiler.unwrap().success());
    folder.join(name)
}

#[test]
fn each_wrong_library_gets_its_own_message() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let whole = fs::read(library_path("cpu")).unwrap();
    fs::write(folder.join("text.so"), "<html>").unwrap();
    fs::write(folder.join("half.so"), &whole[..whole.len() / 2]).unwrap();
    // Use a driver version that no machine has, so that the driver is missing on a machine with a card
    // too.
    compile(folder, "driver.so", "int cuInit(void) { return 0; }", &["-Wl,-soname,libcuda.so.999"]);
    let calls_driver = "int cuInit(void); int start(void) { return cuInit(); }";
    for (path, cause) in [
        (folder.join("absent.so"), "does not exist"),
        (folder.join("text.so"), "not a whole shared library"),
        (folder.join("half.so"), "not a whole shared library"),
        (folder.to_owned(), "not a whole shared library"),
        (compile(folder, "plain.so", "int plain;", &[]), "no proofbay backend"),
        (compile(folder, "gpu.so", calls_driver, &["driver.so"]), "needs the NVIDIA driver"),
        (compile(folder, "unlinked.so", calls_driver, &[]), "undefined symbol: cuInit"),
        (
            compile(folder, "namesake.so", "char proofbay_backend[512];", &[]),
            "not those of the ABI",
        ),
        (library_path("other_abi"), "version 2.0.0 of the ABI, and this host speaks 1.x"),
    ] {
        let message = load_error(&path);
        assert!(message.contains(cause) && message.contains(path.to_str().unwrap()), "{message}");
    }
}

#[test]
fn two_versions_of_a_library_stay_loaded_after_its_file_is_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let search = SearchPath(vec!["/nonexistent".into(), folder.path().into()]);
    assert!(search.resolve("mine").unwrap_err().to_string().contains("libproofbay_mine.so"));

    let path = folder.path().join("libproofbay_mine.so");
    let mut bytes = fs::read(library_path("cpu")).unwrap();
    fs::write(&path, &bytes).unwrap();
    let first = Library::load(&search.resolve("Mine").unwrap()).unwrap();
    bytes.push(0);
    fs::write(&path, &bytes).unwrap();
    let second = Library::load(&path).unwrap();
    fs::write(&path, "gone").unwrap();

    assert_ne!(first.sha256(), second.sha256());
    for library in [first, second] {
        assert_eq!(library.description().name, "cpu");
        OpenDevice::open(&library, 0, 1, &[]).unwrap();
        let unknown = library.complete_options(&[("window".into(), "9".into())]).unwrap_err();
        assert!(unknown.to_string().contains(r#"no option "window""#));
    }
}

#[test]
fn what_the_host_does_not_know_of_a_later_backend_is_ignored() {
    let library = Library::load(&library_path("extended")).unwrap();
    assert!(library.description().capabilities.0 >> 63 == 1);
    assert!(OpenDevice::open(&library, 0, 1, &[]).unwrap().fixed_base().is_some());
    let (passed, output) = crate::conformance::run(
        "extended",
        &crate::conformance::only(&["rows::33", "extension::fixed_base"]),
    );
    assert!(passed && output.contains("2 passed"), "{output}");
}

#[test]
fn a_backend_adds_an_extension_of_its_own() {
    use proofbay_plugin_api::abi::DeviceHandle;
    use proofbay_plugin_api::{Level, Logger, Options, RStr, Setting, Settings};

    extern "C" fn ignore(_: Level, _: RStr<'_>) {}
    let module = proofbay_planted::module();
    let options = [("care", "on"), ("colour", "red")]
        .map(|(name, value)| Setting { name: name.into(), value: value.into() });
    let settings = Settings {
        ordinal: 1,
        threads: 1,
        options: Options(options[..].into()),
        logger: Logger(ignore),
    };
    let device = module.open()(&settings).unwrap();
    // SAFETY: the handle is live until the last line closes it. The planted backend defines
    // "planted/ordinal/1" as a table of the type that it is cast to here.
    unsafe {
        assert!(module.extension()(device, "planted/other/1".into()).is_null());
        let table = module.extension()(device, "planted/ordinal/1".into());
        assert_eq!((*table.cast::<unsafe extern "C" fn(DeviceHandle) -> usize>())(device), 1);
        module.close()(device).unwrap();
    }
}
