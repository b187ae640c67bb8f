//! Proving from a witness that is still being written.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use proofbay_groth16::{PackedWitness, PartialWitness, Written};
use proofbay_plugin_api::{
    Call, Error, ErrorClass, GrowingWitness, Proof, Result, Scalar, Witness, WitnessSource,
};

use super::LoadedKey;

/// How often a waiting backend looks for new values. The writer may be another process.
const POLL_INTERVAL: Duration = Duration::from_micros(500);

impl LoadedKey {
    /// As [`Self::prove`], for one witness that another thread or process is writing. A backend without the
    /// extension for that is called once the witness is whole.
    ///
    /// While the backend waits, `on_growth` is called whenever the witness has grown.
    pub fn prove_growing(
        &self,
        witness: &PartialWitness,
        call: &Call<'_>,
        on_growth: &(dyn Fn() + Sync),
    ) -> Result<Proof> {
        let source = Source { witness, call, on_growth, seen: 0.into(), whole: OnceLock::new() };
        let Some(table) = self.device.library.growing_witness_table() else {
            return Ok(self.prove(&[source.wait_for_whole()?], call)?[0]);
        };
        let circuit = self.circuit().view();
        if [witness.inputs(), witness.variables()]
            != [circuit.inputs, circuit.variables].map(|count| count as usize)
        {
            return Err(super::other_circuit());
        }
        let growing = GrowingWitness::new(witness.wide(), &source);
        let _call = self.device.serialize_calls();
        // SAFETY: both handles are live and belong together, and the witness fits the circuit.
        unsafe { (table.prove)(self.device.handle, self.handle, &growing, call) }.into_result()
    }
}

struct Source<'a> {
    witness: &'a PartialWitness,
    call: &'a Call<'a>,
    on_growth: &'a (dyn Fn() + Sync),
    /// How many values had been written at the last look.
    seen: AtomicUsize,
    whole: OnceLock<PackedWitness>,
}

impl Source<'_> {
    /// Waits until `count` values are written or the witness is whole, and returns all that are written.
    fn wait_for(&self, count: usize) -> Result<&[Scalar]> {
        loop {
            self.call.check_cancelled()?;
            match self.witness.written() {
                Written::Values(values) if values.len() >= count => return Ok(values),
                Written::Values(values) => {
                    if self.seen.swap(values.len(), Ordering::Relaxed) != values.len() {
                        (self.on_growth)();
                    }
                }
                Written::Whole(whole) => {
                    return Ok(self.whole.get_or_init(|| whole).view().values.as_slice());
                }
                Written::Abandoned => {
                    let message = "the host could not finish the witness";
                    return Err(Error::new(ErrorClass::CANCELLED, message));
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn wait_for_whole(&self) -> Result<&PackedWitness> {
        self.wait_for(usize::MAX)?;
        Ok(self.whole.get().expect("no witness has that many values"))
    }
}

impl WitnessSource for Source<'_> {
    fn values(&self, count: usize) -> Result<&[Scalar]> {
        self.wait_for(count).map(|values| &values[..count.min(values.len())])
    }

    fn whole(&self) -> Result<Witness<'_>> {
        self.wait_for_whole().map(PackedWitness::view)
    }
}
