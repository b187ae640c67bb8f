//! A proving key, and what holding one costs.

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
    /// The path of the key's file, in bellperson's format, as the bytes of a Unix path. It is for
    /// backends with [`READS_KEY_FILE`](crate::Capabilities::READS_KEY_FILE); others may find it
    /// empty.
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
    /// One for each coefficient of the quotient, lowest first: [`Circuit::domain_size`] − 1.
    pub h: RSlice<'a, G1>,
    /// One for each private variable.
    pub l: RSlice<'a, G1>,
    /// One for each member of [`Circuit::in_a`].
    pub a: RSlice<'a, G1>,
    /// One for each member of [`Circuit::in_b`].
    pub b: RSlice<'a, G2>,
}

/// A key whose H query is in the Lagrange basis, and whose L query holds all of the quotient that is
/// linear in the witness. It gives the same proof as the key that it was derived from.
///
/// Let b = Bz, and let a be Az without the terms of variable 0. For a vector v of n rows, let
/// D(v) = NTT(j·INTT(v)): interpolate, multiply coefficient j by j, and evaluate again. Then
///
/// C = Σ zᵢ·Lᵢ + Σ (aᵢ·D(b)ᵢ + bᵢ·D(a)ᵢ)·Hᵢ
///
/// That takes four NTTs and no Cz, and a row in which a and b are both zero leaves the MSM.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct DerivedKey<'a> {
    /// As any key, but [`Points::h`] has a point for each of [`Circuit::rows`], and [`Points::l`]
    /// one for each member of `in_l`.
    pub key: Key<'a>,
    /// The variables that have a point in L. Inputs can be among them.
    pub in_l: VariableSet<'a>,
}

/// A key whose H query is in the Lagrange basis of a coset of the domain, as in snarkjs's `.zkey` files.
///
/// Let a, b and c be the polynomials through Az, Bz and the pointwise product Az∘Bz. Let g be
/// 7^((r − 1) / 2n), which is a square root of ω. Then, with no division by the vanishing polynomial,
///
/// C = Σ zᵢ·Lᵢ + Σ (a·b − c)(g·ωᵏ)·Hₖ
///
/// The circuit's matrix C has no part in that, and may be empty. So the proof is defined for every
/// witness, also for one that does not satisfy the circuit.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct CosetKey<'a> {
    /// As any key, but [`Points::h`] has [`Circuit::domain_size`] points.
    pub key: Key<'a>,
}

/// Which formula gives a key's sum over H. This is for proofbay's own crates, and can gain variants.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Basis<'a> {
    /// That of a [`Key`].
    Plain,
    /// That of a [`DerivedKey`], with its `in_l`.
    Derived(VariableSet<'a>),
    /// That of a [`CosetKey`].
    Coset,
}

impl<'a> Basis<'a> {
    /// The variables that have a point in L, unless those are the private ones.
    pub fn l_density(&self) -> Option<VariableSet<'a>> {
        match self {
            Self::Derived(in_l) => Some(*in_l),
            Self::Plain | Self::Coset => None,
        }
    }

    /// The basis of a key that has come to [`Backend::load_key_with`](crate::Backend::load_key_with).
    pub fn of(in_l: Option<VariableSet<'a>>) -> Self {
        in_l.map_or(Self::Plain, Self::Derived)
    }
}

/// The memory that a backend takes to hold a key and prove with it. The buffers that the host
/// lends are not counted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Footprint {
    /// Bytes of host memory, at the peak.
    pub host_bytes: u64,
    /// Bytes of device memory with which it runs at full speed.
    pub device_bytes: u64,
    /// Bytes of device memory below which it cannot run at all.
    pub least_device_bytes: u64,
}

/// What a key would cost on a device that is known only by its size.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, StableAbi)]
pub struct Estimate {
    /// The footprint there.
    pub footprint: Footprint,
    /// The bytes of that device that keys can have, after what its driver takes.
    pub usable_bytes: u64,
}
