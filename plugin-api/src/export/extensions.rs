//! The tables of a [`Backend`]'s extensions.

use std::ffi::c_void;
use std::ptr;

use abi_stable::std_types::{RResult, RSlice, RSliceMut, RStr};

use super::{device, guard, into_handle};
use crate::abi::{
    ButterfliesTable, CosetKeyTable, DerivedKeyTable, DeviceHandle, EstimateTable, FixedBaseTable,
    GrowingWitnessTable, KeyHandle, LoadingTable,
};
use crate::{
    Backend, Butterflies, Call, Circuit, CosetKey, DerivedKey, Error, ErrorClass, Estimate,
    FixedBase, G1, G2, GrowingWitness, Key, Loading, Options, Proof, Result, Scalar, VariableSet,
};

pub(super) unsafe extern "C" fn find<B: Backend>(
    handle: DeviceHandle,
    name: RStr<'_>,
) -> *const c_void {
    fn erased<T>(table: &'static T) -> *const c_void {
        ptr::from_ref(table).cast()
    }
    // SAFETY: the caller passes either null or a live handle of this table.
    let backend = (!handle.0.is_null()).then(|| unsafe { device::<B>(handle) });
    let offers = |has: fn(&B) -> bool| guard(|| Ok(backend.is_some_and(has))).unwrap_or(false);
    match name.as_str() {
        DerivedKeyTable::NAME if B::TAKES_DERIVED_KEYS => {
            erased(&DerivedKeyTable { load_key: load_derived_key::<B> })
        }
        CosetKeyTable::NAME if B::TAKES_COSET_KEYS => {
            erased(&CosetKeyTable { load_key: load_coset_key::<B> })
        }
        GrowingWitnessTable::NAME if B::TAKES_GROWING_WITNESSES => {
            erased(&GrowingWitnessTable { prove: prove_growing::<B> })
        }
        FixedBaseTable::NAME if offers(|backend| backend.fixed_base().is_some()) => {
            erased(&FixedBaseTable { multiply_g1: multiply_g1::<B>, multiply_g2: multiply_g2::<B> })
        }
        ButterfliesTable::NAME if offers(|backend| backend.butterflies().is_some()) => {
            erased(&ButterfliesTable { apply: butterflies_g1::<B> })
        }
        ButterfliesTable::G2_NAME if offers(|backend| backend.butterflies_g2().is_some()) => {
            erased(&ButterfliesTable { apply: butterflies_g2::<B> })
        }
        LoadingTable::NAME => erased(&LoadingTable { load_key: load_key_with::<B> }),
        EstimateTable::NAME => erased(&EstimateTable { estimate: estimate::<B> }),
        name => {
            let own = guard(|| Ok(B::extension(backend, name))).unwrap_or(None);
            own.map_or(ptr::null(), |extension| extension.0)
        }
    }
}

unsafe extern "C" fn load_key_with<B: Backend>(
    handle: DeviceHandle,
    key: &Key<'_>,
    in_l: Option<&VariableSet<'_>>,
    loading: &Loading<'_>,
) -> RResult<KeyHandle, Error> {
    // SAFETY: the handle is live, and the caller keeps the device and the key's buffers alive until
    // `drop_key`.
    let backend = unsafe { device::<B>(handle) };
    guard(|| backend.load_key_with(*key, in_l.copied(), loading).map(into_handle::<B>))
}

extern "C" fn estimate<B: Backend>(
    circuit: &Circuit<'_>,
    options: &Options<'_>,
    memory_bytes: u64,
) -> RResult<Estimate, Error> {
    guard(|| B::estimate(circuit, options, memory_bytes))
}

unsafe extern "C" fn load_derived_key<B: Backend>(
    handle: DeviceHandle,
    key: &DerivedKey<'_>,
) -> RResult<KeyHandle, Error> {
    // SAFETY: the handle is live, and the caller keeps the device and the key's buffers alive until
    // `drop_key`.
    guard(|| unsafe { device::<B>(handle) }.load_derived_key(*key).map(into_handle::<B>))
}

unsafe extern "C" fn load_coset_key<B: Backend>(
    handle: DeviceHandle,
    key: &CosetKey<'_>,
    loading: &Loading<'_>,
) -> RResult<KeyHandle, Error> {
    // SAFETY: the handle is live, and the caller keeps the device and the key's buffers alive until
    // `drop_key`.
    guard(|| unsafe { device::<B>(handle) }.load_coset_key(*key, loading).map(into_handle::<B>))
}

unsafe extern "C" fn prove_growing<B: Backend>(
    handle: DeviceHandle,
    key: KeyHandle,
    witness: &GrowingWitness<'_>,
    call: &Call<'_>,
) -> RResult<Proof, Error> {
    // SAFETY: the caller passes live handles of this table. As in `prove`, the backend must accept a key of
    // any lifetime, so erasing the real one does no harm.
    let (backend, key) = unsafe { (device::<B>(handle), &*key.0.cast::<B::Key<'_>>()) };
    guard(|| backend.prove_growing(key, witness, call))
}

unsafe extern "C" fn butterflies_g1<B: Backend>(
    handle: DeviceHandle,
    mut x: RSliceMut<'_, G1>,
    mut y: RSliceMut<'_, G1>,
    twiddles: RSlice<'_, Scalar>,
) -> RResult<(), Error> {
    // SAFETY: the caller passes a live handle of this table.
    let backend = unsafe { device::<B>(handle) };
    guard(|| apply(backend.butterflies(), &mut x, &mut y, &twiddles))
}

unsafe extern "C" fn butterflies_g2<B: Backend>(
    handle: DeviceHandle,
    mut x: RSliceMut<'_, G2>,
    mut y: RSliceMut<'_, G2>,
    twiddles: RSlice<'_, Scalar>,
) -> RResult<(), Error> {
    // SAFETY: the caller passes a live handle of this table.
    let backend = unsafe { device::<B>(handle) };
    guard(|| apply(backend.butterflies_g2(), &mut x, &mut y, &twiddles))
}

fn apply<P>(
    butterflies: Option<&dyn Butterflies<P>>,
    x: &mut [P],
    y: &mut [P],
    twiddles: &[Scalar],
) -> Result<()> {
    match butterflies {
        None => Err(Error::new(ErrorClass::UNSUPPORTED, "no butterflies")),
        Some(_) if [x.len(), y.len()] != [twiddles.len(); 2] => {
            Err(Error::new(ErrorClass::BAD_INPUT, "the three slices must have one length"))
        }
        Some(butterflies) => butterflies.apply(x, y, twiddles),
    }
}

fn fixed_base<B: Backend>(backend: &B, scalars: usize, products: usize) -> Result<&dyn FixedBase> {
    if scalars != products {
        return Err(Error::new(
            ErrorClass::BAD_INPUT,
            format_args!("{scalars} scalars cannot give {products} points"),
        ));
    }
    backend
        .fixed_base()
        .ok_or_else(|| Error::new(ErrorClass::UNSUPPORTED, "no fixed-base multiplication"))
}

unsafe extern "C" fn multiply_g1<B: Backend>(
    handle: DeviceHandle,
    scalars: RSlice<'_, Scalar>,
    mut products: RSliceMut<'_, G1>,
) -> RResult<(), Error> {
    // SAFETY: the caller passes a live handle of this table.
    let backend = unsafe { device::<B>(handle) };
    guard(|| {
        fixed_base(backend, scalars.len(), products.len())?.multiply_g1(&scalars, &mut products)
    })
}

unsafe extern "C" fn multiply_g2<B: Backend>(
    handle: DeviceHandle,
    scalars: RSlice<'_, Scalar>,
    mut products: RSliceMut<'_, G2>,
) -> RResult<(), Error> {
    // SAFETY: the caller passes a live handle of this table.
    let backend = unsafe { device::<B>(handle) };
    guard(|| {
        fixed_base(backend, scalars.len(), products.len())?.multiply_g2(&scalars, &mut products)
    })
}
