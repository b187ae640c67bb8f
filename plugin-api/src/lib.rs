//! The contract between proofbay and its prover backends.
//!
//! A backend is a pure function of a [`Key`], its [`Circuit`] and a [`Witness`]. It returns the
//! Groth16 [`Proof`] over BLS12-381 for r = s = 0, so two correct backends return the same bytes.
//! The host adds the randomness afterwards, and verifies every proof.
//!
//! To write a backend, implement [`Backend`] in a `cdylib` crate and pass the type to [`export_backend!`].
//! Neither step needs `unsafe`. The raw function table is in [`abi`].
//!
//! To replace only the MSM in G1 of the `cuda` backend, implement [`DeviceMsm`] instead, and pass the type
//! to [`export_device_msm!`].
//!
//! # Stability
//!
//! A host loads every backend whose ABI has the same major version as its own. So no type of the ABI ever
//! gains a field or a variant. Codes are integer newtypes, and code that reads them must tolerate unknown
//! values. New functions are added as extensions, which the host looks up by name.

pub mod abi;
mod backend;
mod call;
mod circuit;
mod curve;
mod device_msm;
mod error;
mod export;
mod growing;
mod identity;
mod key;
mod loading;
mod witness;

pub use abi_stable::std_types::{RResult, RSlice, RSliceMut, RStr, RString, RVec};

pub use backend::{Backend, Butterflies, FixedBase};
pub use call::{Call, Level, Logger, Options, Phase, Priority, Setting, Settings};
pub use circuit::{Circuit, Instance, Matrix, Template, Term};
pub use curve::{G1, G2, Proof, Scalar};
pub use device_msm::{DeviceMsm, Slab};
pub use error::{Error, ErrorClass, Result};
pub use growing::{GrowingWitness, WitnessSource};
pub use identity::{Capabilities, Description, Device, Memory, OptionSpec};
pub use key::{Basis, CosetKey, DerivedKey, Estimate, Footprint, Key, Points};
pub use loading::Loading;
pub use witness::{Value, VariableSet, Witness};
