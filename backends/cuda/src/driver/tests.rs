use std::collections::BTreeSet;

use proofbay_plugin_api::{Backend, ErrorClass, Result};

use super::*;
use crate::card::Cuda;
use crate::testing::TestKey;

/// A result code that no driver has.
const UNKNOWN: raw::CUresult = 123_456;

/// Lists the cards, opens one, and loads, proves with and drops a key that counts as large.
fn use_backend() -> Result<()> {
    let key = TestKey::new(1 << 10);
    mock::set_free_bytes(1 << 20);
    Cuda::devices()?;
    let cuda = Cuda::open_with(&[])?;
    key.prove(&cuda, &cuda.load_key(key.key())?, 1)
}

#[test]
fn an_unknown_code_from_any_call_is_reported_with_its_number() {
    let calls = BTreeSet::from_iter(mock::record(|| use_backend().unwrap()));
    // Destructors cannot report an error, and a key works without page-locking.
    let tolerated = [
        "cuDevicePrimaryCtxRelease_v2",
        "cuMemFreeHost",
        "cuMemFree_v2",
        "cuMemHostRegister_v2",
        "cuMemHostUnregister",
        "cuModuleUnload",
        "cuStreamDestroy_v2",
    ];
    assert!(tolerated.iter().all(|name| calls.contains(name)), "{calls:?}");
    for failing in calls {
        let result = mock::with_hook(move |name| (name == failing).then_some(UNKNOWN), use_backend);
        if tolerated.contains(&failing) {
            assert_eq!(result, Ok(()), "{failing}");
            continue;
        }
        let error = result.expect_err(failing);
        let text = format!("{failing} failed: unknown error (CUDA error 123456)");
        assert!(error.message.contains(&text), "{error}");
        let class = match failing {
            "cuInit" | "cuModuleLoadDataEx" => ErrorClass::UNSUPPORTED,
            _ => ErrorClass::INTERNAL,
        };
        assert_eq!(error.class, class, "{error}");
    }
}

#[test]
fn a_driver_that_is_missing_or_too_old_is_told_with_both_versions() {
    mock::set_driver_version(11_040);
    let old = Cuda::devices().unwrap_err();
    let needed =
        concat!("CUDA 11.4, and this library needs one for CUDA ", env!("PROOFBAY_CUDA_MAJOR"));
    assert!(old.class == ErrorClass::UNSUPPORTED && old.message.contains(needed), "{old}");
    let missing = mock::with_hook(|_| Some(library::NO_DRIVER), Cuda::devices).unwrap_err();
    assert!(missing.message.contains("install the driver"), "{missing}");
}

#[test]
fn a_code_has_the_class_that_tells_the_host_what_to_do() {
    for (code, class) in [
        (2, ErrorClass::OUT_OF_MEMORY),
        (46, ErrorClass::DEVICE_LOST),
        (226, ErrorClass::DEVICE_LOST),
        (700, ErrorClass::DEVICE_LOST),
        (803, ErrorClass::UNSUPPORTED),
        (-1, ErrorClass::INTERNAL),
    ] {
        let hook = move |name| (name == "cuCtxSetCurrent").then_some(code);
        assert_eq!(mock::with_hook(hook, use_backend).unwrap_err().class, class, "code {code}");
    }
}

#[test]
fn the_context_is_current_while_the_module_is_loaded_and_unloaded() {
    let mut calls = mock::record(|| drop(Gpu::open(0, None).unwrap()));
    calls.retain(|name| name.contains("Ctx") || name.contains("Module"));
    let expected = [
        "cuDevicePrimaryCtxRetain",
        "cuCtxSetCurrent",
        "cuModuleLoadDataEx",
        "cuCtxSetCurrent",
        "cuModuleUnload",
        "cuDevicePrimaryCtxRelease_v2",
    ];
    assert_eq!(calls, expected);
}
