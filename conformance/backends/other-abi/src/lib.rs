//! A library of ABI version 2, which hosts of version 1 must refuse.

#![allow(missing_docs, reason = "abi_stable generates public items")]

use abi_stable::library::{LibHeader, RootModule};
use abi_stable::prefix_type::WithMetadata;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = ModuleRef)))]
pub struct Module {
    #[sabi(last_prefix_field)]
    pub something_else: u32,
}

impl RootModule for ModuleRef {
    declare_root_module_statics! {ModuleRef}
    const BASE_NAME: &'static str = "proofbay_backend";
    const NAME: &'static str = "proofbay_backend";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

extern "C" fn construct() -> abi_stable::library::RootModuleResult {
    static MODULE: WithMetadata<Module> = WithMetadata::new(Module { something_else: 0 });
    // SAFETY: only the type is erased, as `from_constructor` expects.
    abi_stable::std_types::ROk(unsafe { MODULE.static_as_prefix().cast() })
}

#[unsafe(export_name = "proofbay_backend")]
// SAFETY: the constructor returns a `ModuleRef`, which is the type named here.
static HEADER: LibHeader = unsafe {
    LibHeader::from_constructor::<ModuleRef>(construct, abi_stable::library::CheckTypeLayout::Yes)
};
