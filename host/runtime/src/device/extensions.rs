//! Finding a backend's extensions, and calling them safely.

use proofbay_groth16::CompiledCircuit;
use proofbay_plugin_api::abi::{
    ButterfliesTable, CosetKeyTable, DerivedKeyTable, DeviceHandle, EstimateTable, FixedBaseTable,
    GrowingWitnessTable, KeyHandle, LoadingTable, MsmKernel, MsmRun,
};
use proofbay_plugin_api::{
    Basis, Butterflies, Call, CosetKey, DerivedKey, Error, ErrorClass, Estimate, FixedBase, G1, G2,
    Key, Loading, Options, Result, Scalar,
};

use super::settings;
use crate::{Library, OpenDevice};

impl Library {
    /// Estimates the memory that a key for `circuit` would need on a device with `memory_bytes` of memory.
    /// No such device has to exist. Get `options` from [`Library::complete_options`].
    pub fn estimate(
        &self,
        circuit: &CompiledCircuit,
        options: &[(String, String)],
        memory_bytes: u64,
    ) -> Result<Estimate> {
        // SAFETY: the extension's name stands for this type of table.
        let table = unsafe { self.table.extension(None, EstimateTable::NAME) };
        let Some(EstimateTable { estimate }) = table else {
            return Err(Error::new(ErrorClass::UNSUPPORTED, "this backend gives no estimates"));
        };
        let options = settings(options);
        // SAFETY: a compiled circuit meets the ABI's guarantees for a `Circuit`.
        unsafe { estimate(&circuit.view(), &Options(options[..].into()), memory_bytes) }
            .into_result()
    }

    /// Loads a key through the newest entry that the library has for the key's form. A library that
    /// predates [`Loading`] does not get `loading`.
    ///
    /// # Safety
    ///
    /// `device` is live, the sizes of the key's queries fit its circuit, and the key's memory outlives the
    /// returned handle.
    pub(crate) unsafe fn load_key(
        &self,
        device: DeviceHandle,
        key: Key<'_>,
        basis: Basis<'_>,
        loading: &Loading<'_>,
    ) -> Result<KeyHandle> {
        if let Basis::Coset = basis {
            let no_coset_keys = || Error::new(ErrorClass::UNSUPPORTED, "it takes no coset keys");
            let table = self.coset_key_table().ok_or_else(no_coset_keys)?;
            // SAFETY: the entry has the same requirements as this function.
            return unsafe { (table.load_key)(device, &CosetKey { key }, loading) }.into_result();
        }
        let in_l = basis.l_density();
        let no_derived_keys = || Error::new(ErrorClass::UNSUPPORTED, "it takes no derived keys");
        let derived_table = in_l.map(|_| self.derived_key_table().ok_or_else(no_derived_keys));
        // SAFETY: each entry has the same requirements as this function.
        let handle = unsafe {
            match (self.loading_table(), derived_table.transpose()?.zip(in_l)) {
                (Some(table), _) => (table.load_key)(device, &key, in_l.as_ref(), loading),
                (None, Some((table, in_l))) => (table.load_key)(device, &DerivedKey { key, in_l }),
                (None, None) => self.table.module.load_key()(device, &key),
            }
        };
        handle.into_result()
    }

    pub(crate) fn loading_table(&self) -> Option<&'static LoadingTable> {
        // SAFETY: the extension's name stands for this type of table.
        unsafe { self.table.extension(None, LoadingTable::NAME) }
    }

    pub(crate) fn growing_witness_table(&self) -> Option<&'static GrowingWitnessTable> {
        // SAFETY: the extension's name stands for this type of table.
        unsafe { self.table.extension(None, GrowingWitnessTable::NAME) }
    }

    pub(crate) fn derived_key_table(&self) -> Option<&'static DerivedKeyTable> {
        if self.table.c_library.is_some_and(|library| !library.takes_derived_keys()) {
            return None;
        }
        // SAFETY: the extension's name stands for this type of table.
        unsafe { self.table.extension(None, DerivedKeyTable::NAME) }
    }

    pub(crate) fn coset_key_table(&self) -> Option<&'static CosetKeyTable> {
        if self.table.c_library.is_some_and(|library| !library.takes_coset_keys()) {
            return None;
        }
        // SAFETY: the extension's name stands for this type of table.
        unsafe { self.table.extension(None, CosetKeyTable::NAME) }
    }
}

impl OpenDevice {
    /// The backend's own MSMs and NTT, if the backend is a C library that has only kernels.
    #[doc(hidden)]
    pub fn kernels(&self) -> Option<&proofbay_c_abi::Kernels> {
        // SAFETY: the handle is this library's, and lives as long as `self`.
        unsafe { self.library.table.c_library?.kernels(self.handle) }
    }

    /// Computes one MSM `repeats` times, with the base's own kernel or with its replacement. See
    /// [`BaseTable::run_msm`](proofbay_plugin_api::abi::BaseTable::run_msm).
    #[doc(hidden)]
    pub fn run_msm(
        &self,
        kernel: MsmKernel,
        (bases, scalars): (&[G1], &[Scalar]),
        repeats: usize,
        call: &Call<'_>,
    ) -> Result<Vec<MsmRun>> {
        let no_base = || Error::new(ErrorClass::BAD_INPUT, "the backend replaces no base's MSM");
        let run = self.library.replacement.as_ref().ok_or_else(no_base)?.base_table.run_msm;
        let mut runs = vec![MsmRun::default(); repeats];
        let _call = self.serialize_calls();
        // SAFETY: the handle is a live device of the base backend, which checks the slices' lengths.
        unsafe {
            run(self.handle, kernel, bases.into(), scalars.into(), (&mut runs[..]).into(), call)
        }
        .into_result()?;
        Ok(runs)
    }

    /// The backend's fixed-base multiplication, if it has that extension.
    pub fn fixed_base(&self) -> Option<impl FixedBase> {
        // SAFETY: the extension's name stands for this type of table.
        unsafe { self.extension::<FixedBaseTable>(FixedBaseTable::NAME) }
    }

    /// The backend's butterflies over G1, if it has that extension.
    pub fn butterflies(&self) -> Option<impl Butterflies> {
        // SAFETY: the extension's name stands for this type of table.
        unsafe { self.extension::<ButterfliesTable>(ButterfliesTable::NAME) }
    }

    /// The backend's butterflies over G2, if it has that extension.
    pub fn butterflies_g2(&self) -> Option<impl Butterflies<G2>> {
        // SAFETY: the extension's name stands for this type of table.
        unsafe { self.extension::<ButterfliesTable<G2>>(ButterfliesTable::G2_NAME) }
    }

    /// # Safety
    ///
    /// `name` stands for a table of type `T`.
    unsafe fn extension<T>(&self, name: &str) -> Option<Extension<'_, T>> {
        let _call = self.serialize_calls();
        // SAFETY: the handle is live, and the caller guarantees the table's type.
        let table = unsafe { self.library.table.extension(Some(self.handle), name) }?;
        Some(Extension { device: self, table })
    }
}

/// An extension's table, with the device that it was looked up on.
struct Extension<'a, T: 'static> {
    device: &'a OpenDevice,
    table: &'static T,
}

impl FixedBase for Extension<'_, FixedBaseTable> {
    fn multiply_g1(&self, scalars: &[Scalar], products: &mut [G1]) -> Result<()> {
        let _call = self.device.serialize_calls();
        // SAFETY: the handle is live, and the table was looked up on it.
        unsafe { (self.table.multiply_g1)(self.device.handle, scalars.into(), products.into()) }
            .into_result()
    }

    fn multiply_g2(&self, scalars: &[Scalar], products: &mut [G2]) -> Result<()> {
        let _call = self.device.serialize_calls();
        // SAFETY: the handle is live, and the table was looked up on it.
        unsafe { (self.table.multiply_g2)(self.device.handle, scalars.into(), products.into()) }
            .into_result()
    }
}

impl<P> Butterflies<P> for Extension<'_, ButterfliesTable<P>> {
    fn apply(&self, x: &mut [P], y: &mut [P], twiddles: &[Scalar]) -> Result<()> {
        let _call = self.device.serialize_calls();
        // SAFETY: the handle is live, and the table was looked up on it.
        unsafe { (self.table.apply)(self.device.handle, x.into(), y.into(), twiddles.into()) }
            .into_result()
    }
}
