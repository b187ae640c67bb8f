//! Calls into a library that makes whole proofs.

use proofbay_backend_common::{check_point, unwritten};
use proofbay_plugin_api::{Basis, Call, Circuit, Footprint, Key, Loading, Proof, Result, Witness};

use crate::callbacks::{with_call, with_loading};
use crate::library::CHECKED;
use crate::raw::{self, Handle, attempt};

pub(crate) struct Prover {
    pub(crate) table: raw::Prover,
    pub(crate) coset_keys: Option<raw::CosetKeyExtension>,
    pub(crate) device: Handle,
}

pub(crate) struct ProverKey<'a>(&'a Prover, Handle);

impl Prover {
    pub(crate) fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        let (ask, mut footprint) = (self.table.footprint.expect(CHECKED), Footprint::default());
        // SAFETY: the device is open, and the circuit has the header's layout.
        attempt("footprint", |error| unsafe { ask(self.device, circuit, &mut footprint, error) })?;
        Ok(footprint)
    }

    pub(crate) fn load_key<'a>(
        &'a self,
        key: Key<'a>,
        basis: Basis<'a>,
        loading: &Loading<'_>,
    ) -> Result<ProverKey<'a>> {
        let mut loaded = Handle::NULL;
        with_loading(loading, |loading| {
            attempt("load_key", |error| match basis {
                Basis::Coset => {
                    let load = self.coset_keys.and_then(|table| table.load_key).expect(CHECKED);
                    // SAFETY: the device is open, and the key's arrays outlive the returned `ProverKey`.
                    unsafe { load(self.device, &key, loading, &mut loaded, error) }
                }
                Basis::Plain | Basis::Derived(_) => {
                    let load = self.table.load_key.expect(CHECKED);
                    // SAFETY: the device is open, and the key's arrays outlive the returned `ProverKey`.
                    unsafe {
                        load(
                            self.device,
                            &key,
                            basis.l_density().as_ref(),
                            loading,
                            &mut loaded,
                            error,
                        )
                    }
                }
            })
        })?;
        Ok(ProverKey(self, loaded))
    }
}

impl ProverKey<'_> {
    pub(crate) fn prove(&self, witnesses: &[Witness<'_>], call: &Call<'_>) -> Result<Vec<Proof>> {
        let Self(Prover { table, device, .. }, key) = *self;
        let prove = table.prove.expect(CHECKED);
        let mut proofs: Vec<Proof> = vec![unwritten(); witnesses.len()];
        with_call(call, |call| {
            // SAFETY: both handles are live, and there is room for a proof of each witness.
            attempt("prove", |error| unsafe {
                prove(
                    *device,
                    key,
                    witnesses.as_ptr(),
                    witnesses.len(),
                    call,
                    proofs.as_mut_ptr(),
                    error,
                )
            })
        })?;
        for Proof { a, b, c } in &proofs {
            check_point("prove", a).and(check_point("prove", b)).and(check_point("prove", c))?;
        }
        Ok(proofs)
    }
}

impl Drop for ProverKey<'_> {
    fn drop(&mut self) {
        // SAFETY: both handles are live, and no call is using the key.
        unsafe { self.0.table.drop_key.expect(CHECKED)(self.0.device, self.1) }
    }
}
