//! The ways in which loading a backend fails.

use std::io;
use std::path::PathBuf;

use abi_stable::library::RootModule;
use proofbay_c_abi::SYMBOL as C_SYMBOL;
use proofbay_plugin_api::abi::{BASE_SYMBOL, ModuleRef, SYMBOL};

use super::SEARCH_PATH_VARIABLE;

/// Why a backend could not be loaded.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants mean")]
pub enum LoadError {
    #[error(
        "there is no backend named {name:?}: {file:?} is in none of {folders:?}; check the name, unpack that backend's archive, or add its folder to {SEARCH_PATH_VARIABLE}"
    )]
    UnknownName { name: String, file: String, folders: Vec<PathBuf> },
    #[error("the backend {0:?} does not exist; check the path")]
    Missing(PathBuf),
    #[error("cannot read the backend {path:?}: {error}")]
    Unreadable { path: PathBuf, error: io::Error },
    #[error(
        "{0:?} is not a whole shared library for this machine; name a backend's .so file, or copy it again"
    )]
    NotALibrary(PathBuf),
    #[error(
        "the backend {0:?} needs the NVIDIA driver, and libcuda.so was not found; install the driver, or in a container pass the GPU through"
    )]
    NoDriver(PathBuf),
    #[error("the system cannot load the backend {path:?}: {reason}; install what it lacks")]
    Refused { path: PathBuf, reason: String },
    #[error(
        "{0:?} is a shared library, but no proofbay backend: it does not export `{SYMBOL}`, or in C `{C_SYMBOL}`"
    )]
    NotABackend(PathBuf),
    #[error("the backend {path:?} was built for version {found} of the ABI, and this host speaks {}.x; get a build of it for that version", ModuleRef::VERSION_STRINGS.parsed().map_or(0, |version| version.major))]
    OtherVersion { path: PathBuf, found: String },
    #[error(
        "the types of the backend {0:?} are not those of the ABI; rebuild it against an unmodified proofbay-plugin-api"
    )]
    OtherLayout(PathBuf),
    #[error("the backend cannot describe itself: {0}")]
    Description(proofbay_plugin_api::Error),
    #[error(
        "the backend {path:?} replaces one kernel of the backend {base:?}, which must be installed too: {cause}"
    )]
    Base { path: PathBuf, base: String, cause: Box<Self> },
    #[error(
        "{0:?} cannot be a base, since it lets no library replace its MSM; install the cuda backend of this release"
    )]
    NotABase(PathBuf),
    #[error(
        "the backend {0:?} must both replace an MSM and export `{BASE_SYMBOL}`, a name such as \"cuda\", or do neither; proofbay.h shows how"
    )]
    BaseNotNamed(PathBuf),
    #[error(
        "the backend {path:?} has the option {option:?}, which its base has too; get a build in which that option has another name"
    )]
    SharedOption { path: PathBuf, option: String },
}
