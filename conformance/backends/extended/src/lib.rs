//! Simulates a newer backend: the CPU one, with an extension and a capability unknown to the host.

use std::ffi::c_void;
use std::sync::LazyLock;

use abi_stable::library::{CheckTypeLayout, LibHeader, RootModuleResult};
use abi_stable::prefix_type::{PrefixRefTrait, PrefixTypeTrait};
use abi_stable::std_types::{ROk, RResult, RStr};
use proofbay_backend_cpu::Cpu;
use proofbay_plugin_api::abi::{DeviceHandle, Module, ModuleRef, module};
use proofbay_plugin_api::{Capabilities, Description, Error};

static CPU: LazyLock<ModuleRef> = LazyLock::new(module::<Cpu>);

extern "C" fn describe() -> RResult<Description, Error> {
    CPU.describe()()
        .map(|cpu| Description { capabilities: cpu.capabilities | Capabilities(1 << 63), ..cpu })
}

unsafe extern "C" fn extension(device: DeviceHandle, name: RStr<'_>) -> *const c_void {
    static TABLE: [u64; 4] = [0; 4];
    match name == "vendor/telemetry/1" {
        true => TABLE.as_ptr().cast(),
        // SAFETY: the caller's handle is null or came from this table's `open`, which is the CPU
        // backend's own function.
        false => unsafe { CPU.extension()(device, name) },
    }
}

extern "C" fn construct() -> RootModuleResult {
    let module = Module {
        describe,
        devices: CPU.devices(),
        open: CPU.open(),
        close: CPU.close(),
        memory: CPU.memory(),
        footprint: CPU.footprint(),
        load_key: CPU.load_key(),
        drop_key: CPU.drop_key(),
        prove: CPU.prove(),
        extension,
    };
    // SAFETY: only the type is erased, and the loader restores it after checking the layout.
    ROk(unsafe { module.leak_into_prefix().to_prefix_ref().cast() })
}

#[unsafe(export_name = "proofbay_backend")]
// SAFETY: the constructor returns a `ModuleRef`, which is the type named here.
static HEADER: LibHeader =
    unsafe { LibHeader::from_constructor::<ModuleRef>(construct, CheckTypeLayout::Yes) };
