//! A proving key, and the memory that a backend needs for it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use abi_stable::StableAbi;
use abi_stable::std_types::RSlice;

use crate::{Circuit, G1, G2, VariableSet};

/// A proving key with its circuit.
///
/// The host owns every buffer. They are read-only, and stay valid and unchanged until the backend
/// has dropped the key, so a backend can work from them in place.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Key<'a> {
    /// The circuit that the key was made for.
    pub circuit: Circuit<'a>,
    /// The decoded points. For a backend with
    /// [`READS_KEY_FILE`](crate::Capabilities::READS_KEY_FILE) the four queries are empty.
    pub points: Points<'a>,
    /// The path of the key's file, as the bytes of a Unix path. The file is in bellperson's format. This is
    /// for backends with [`READS_KEY_FILE`](crate::Capabilities::READS_KEY_FILE); for other backends it can
    /// be empty.
    pub file: RSlice<'a, u8>,
}

impl<'a> Key<'a> {
    /// [`Key::file`] as a path.
    pub fn path(&self) -> &'a Path {
        Path::new(OsStr::from_bytes(self.file.as_slice()))
    }
}

/// The points of a proving key. Each lies on its curve and none is at infinity, but they can be
/// equal or opposite to one another.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Points<'a> {
    /// α in G1.
    pub alpha: G1,
    /// β in G2.
    pub beta: G2,
    /// The H query: a point for each coefficient of the quotient, lowest degree first. There are
    /// [`Circuit::domain_size`] − 1 points.
    pub h: RSlice<'a, G1>,
    /// The L query: a point for each private variable.
    pub l: RSlice<'a, G1>,
    /// The A query: a point for each member of [`Circuit::in_a`].
    pub a: RSlice<'a, G1>,
    /// The B query, in G2: a point for each member of [`Circuit::in_b`].
    pub b: RSlice<'a, G2>,
}

/// A key whose H query is in the Lagrange basis, and whose L query includes the part of the quotient that
/// is linear in the witness. It gives the same proof as the key that it was derived from.
///
/// Let b = Bz, and let a be Az without the terms of variable 0. For a vector v of n rows, let
/// D(v) = NTT(j·INTT(v)): interpolate, multiply coefficient j by j, and evaluate again. Then
///
/// C = Σ zᵢ·Lᵢ + Σ (aᵢ·D(b)ᵢ + bᵢ·D(a)ᵢ)·Hᵢ
///
/// This needs four NTTs and no Cz. A row in which a and b are both zero drops out of the MSM over H.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct DerivedKey<'a> {
    /// Like a plain key, except that [`Points::h`] has a point for each of [`Circuit::rows`], and
    /// [`Points::l`] has a point for each member of `in_l`.
    pub key: Key<'a>,
    /// The variables that have a point in L. Inputs can be among them.
    pub in_l: VariableSet<'a>,
}

/// A key whose H query is in the Lagrange basis of a coset of the domain, as in snarkjs's `.zkey` files.
///
/// Let a, b and c be the polynomials that interpolate Az, Bz and the pointwise product Az∘Bz. Let g be
/// 7^((r − 1) / 2n), which is a square root of ω. Then, with no division by the vanishing polynomial,
///
/// C = Σ zᵢ·Lᵢ + Σ (a·b − c)(g·ωᵏ)·Hₖ
///
/// The formula does not use the circuit's matrix C, which may be empty. So the proof is defined for every
/// witness, even one that does not satisfy the circuit.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct CosetKey<'a> {
    /// Like a plain key, except that [`Points::h`] has [`Circuit::domain_size`] points.
    pub key: Key<'a>,
}

/// The form of a key, which decides the formula for its sum over H. This type is for proofbay's own crates,
/// and can gain variants.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Basis<'a> {
    /// A plain [`Key`].
    Plain,
    /// A [`DerivedKey`], with its `in_l`.
    Derived(VariableSet<'a>),
    /// A [`CosetKey`].
    Coset,
}

impl<'a> Basis<'a> {
    /// For a derived key, the variables that have a point in L. For the other forms this is `None`, since
    /// their L has a point for each private variable.
    pub fn l_density(&self) -> Option<VariableSet<'a>> {
        match self {
            Self::Derived(in_l) => Some(*in_l),
            Self::Plain | Self::Coset => None,
        }
    }

    /// The basis of a key, from the `in_l` argument of
    /// [`Backend::load_key_with`](crate::Backend::load_key_with).
    pub fn of(in_l: Option<VariableSet<'a>>) -> Self {
        in_l.map_or(Self::Plain, Self::Derived)
    }
}

/// The memory that a backend needs to hold a key and prove with it. The buffers that the host lends are not
/// counted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Footprint {
    /// Bytes of host memory, at the peak.
    pub host_bytes: u64,
    /// Bytes of device memory that the backend needs to run at full speed.
    pub device_bytes: u64,
    /// Bytes of device memory that the backend needs to run at all.
    pub least_device_bytes: u64,
}

/// The memory that a key would need on a device of which only the memory size is known.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Estimate {
    /// The key's footprint on such a device.
    pub footprint: Footprint,
    /// Bytes of the device's memory that are left for keys, after the driver has taken its share.
    pub usable_bytes: u64,
}
