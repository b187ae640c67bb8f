//! Supranational's `supraseal-c2`, the prover inside cuzk, behind proofbay's ABI.
//!
//! This is only an adapter: it unpacks the witness, multiplies the matrices on the CPU, and asks
//! for the proof with r = s = 0. It hides none of supraseal's wrong results or aborts, so the
//! conformance suite reports them.

mod runtime;

use proofbay_backend_common::{Fr, evaluate, scalar};
use proofbay_plugin_api::{
    Backend, Call, Capabilities, Circuit, Description, Device, Error, ErrorClass, Footprint, G1,
    G2, Key, Matrix, Memory, Proof, Result, Scalar, Settings, Value, VariableSet, Witness,
    export_backend,
};
use rayon::prelude::*;
use supraseal_c2::{SRS, generate_groth16_proof};

export_backend!(Supraseal);

struct Supraseal(rayon::ThreadPool);

struct LoadedKey<'a> {
    circuit: Circuit<'a>,
    srs: SRS,
    a_privates: Density,
    b_inputs: Density,
    b_privates: Density,
}

/// Which variables of a range have a point in a query, as a bitmap whose bit 0 is the range's first
/// variable.
struct Density {
    words: Vec<u64>,
    count: usize,
}

impl Density {
    fn new(set: &VariableSet<'_>, range: std::ops::Range<usize>) -> Self {
        let word = |index: usize| {
            let variables = range.clone().skip(64 * index).take(64).enumerate();
            variables
                .map(|(bit, variable)| u64::from(set.position(variable).is_some()) << bit)
                .sum()
        };
        let words: Vec<u64> = (0..range.len().div_ceil(64)).into_par_iter().map(word).collect();
        Self { count: words.iter().map(|word| word.count_ones() as usize).sum(), words }
    }
}

impl Backend for Supraseal {
    type Key<'a> = LoadedKey<'a>;

    fn describe() -> Description {
        Description {
            name: "supraseal".into(),
            version: "0.1.2".into(),
            // The adapter reports the phases. supraseal's own call is one phase,
            // and cannot be cancelled.
            capabilities: Capabilities::READS_KEY_FILE | Capabilities::TIMINGS,
            max_batch: 1,
            options: Default::default(),
        }
    }

    fn devices() -> Result<Vec<Device>> {
        runtime::first_device().map(|device| vec![device])
    }

    fn open(settings: &Settings<'_>) -> Result<Self> {
        if settings.ordinal != 0 {
            let message =
                "supraseal takes the first visible card; choose it with CUDA_VISIBLE_DEVICES";
            return Err(Error::new(ErrorClass::BAD_INPUT, message));
        }
        runtime::first_device()?;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(settings.threads as usize).build();
        pool.map(Self).map_err(|error| Error::new(ErrorClass::OUT_OF_MEMORY, error))
    }

    fn memory(&self) -> Result<Memory> {
        runtime::memory()
    }

    fn footprint(&self, circuit: &Circuit<'_>) -> Result<Footprint> {
        let n = circuit.domain_size();
        let variables = circuit.variables as usize;
        let in_b = circuit.in_b.count();
        let key = (n + variables + circuit.in_a.count() + in_b) * size_of::<G1>()
            + in_b * size_of::<G2>();
        // Besides the key, the host holds Az, Bz, Cz and z, and the copies of z that supraseal makes for a
        // dense witness. The card holds two columns of n scalars.
        let host = key + (3 * n + 2 * variables + in_b) * size_of::<Scalar>();
        let device = 2 * n * size_of::<Scalar>();
        Ok(Footprint {
            host_bytes: host as u64,
            device_bytes: device as u64,
            least_device_bytes: device as u64,
        })
    }

    fn load_key<'a>(&'a self, key: Key<'a>) -> Result<LoadedKey<'a>> {
        let Circuit { inputs, variables, in_a, in_b, .. } = key.circuit;
        let privates = inputs as usize..variables as usize;
        let inputs = 0..inputs as usize;
        let srs = SRS::try_new(key.path().into(), false).map_err(|error| {
            Error::new(
                ErrorClass::INTERNAL,
                format_args!("supraseal cannot read {:?}: {error}", key.path()),
            )
        })?;
        Ok(self.0.install(|| LoadedKey {
            circuit: key.circuit,
            srs,
            a_privates: Density::new(&in_a, privates.clone()),
            b_inputs: Density::new(&in_b, inputs),
            b_privates: Density::new(&in_b, privates),
        }))
    }

    fn prove(
        &self,
        key: &LoadedKey<'_>,
        witnesses: &[Witness<'_>],
        call: &Call<'_>,
    ) -> Result<Vec<Proof>> {
        witnesses.iter().map(|witness| self.0.install(|| prove(key, witness, call))).collect()
    }
}

fn prove(key: &LoadedKey<'_>, witness: &Witness<'_>, call: &Call<'_>) -> Result<Proof> {
    let LoadedKey { circuit, srs, a_privates, b_inputs, b_privates } = key;
    let zero = [0; 4];
    let one = scalar(<Fr as ff::Field>::ONE).0;
    let value = |variable| match witness.get(variable) {
        Value::Zero => zero,
        Value::One => one,
        Value::Wide(value) => value.0,
    };
    let z: Vec<_> = call.phase("unpack", || {
        Ok((0..circuit.variables as usize).into_par_iter().map(value).collect())
    })?;
    let [a, b, c] = call
        .phase("matrices", || Ok(Matrix::ALL.map(|matrix| evaluate(circuit, matrix, witness))))?;
    let (inputs, privates) = z.split_at(circuit.inputs as usize);
    let mut proof = [Proof::default()];
    call.phase("supraseal", || {
        generate_groth16_proof(
            &[a.as_ptr()],
            &[b.as_ptr()],
            &[c.as_ptr()],
            circuit.rows as usize,
            &[inputs.as_ptr()],
            &[privates.as_ptr()],
            inputs.len(),
            privates.len(),
            &a_privates.words,
            &b_inputs.words,
            &b_privates.words,
            a_privates.count,
            b_inputs.count,
            b_privates.count,
            1,
            &[zero],
            &[zero],
            &mut proof,
            srs,
        );
        Ok(proof[0])
    })
}
