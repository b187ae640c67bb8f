//! Fixtures for the unit tests, which run on the mock driver.

use std::sync::atomic::AtomicBool;

use proofbay_plugin_api::{
    Backend, Call, Circuit, G1, G2, Instance, Key, Points, Priority, Result, Scalar, Template,
    VariableSet, Witness,
};

use crate::card::Cuda;
use crate::driver::mock;
use crate::key::LoadedKey;
use crate::memory::requirements::Requirements;

/// Opens this thread's mock card, with `free_bytes` free. A call has only one track, unless `options` set
/// `overlap`.
pub(crate) fn open(free_bytes: usize, options: &[(&str, &str)]) -> Cuda {
    mock::set_free_bytes(free_bytes);
    Cuda::open_with(&[options, &[("overlap", "off")]].concat()).unwrap()
}

pub(crate) fn held_bytes(cuda: &Cuda) -> usize {
    cuda.memory().unwrap().held_bytes as usize
}

/// A key with as many variables as rows, all of them in every query. Only its sizes are realistic.
pub(crate) struct TestKey {
    template: [Template; 1],
    instance: [Instance; 1],
    offsets: Vec<u32>,
    words: Vec<u64>,
    ranks: Vec<u32>,
    g1: Vec<G1>,
    g2: Vec<G2>,
}

impl TestKey {
    /// `size` is a power of two, and at least 64.
    pub(crate) fn new(size: usize) -> Self {
        let rows = size as u32;
        Self {
            template: [Template {
                first_stored_row: 0,
                rows,
                imports: 0,
                inputs: 1,
                privates: rows - 1,
            }],
            instance: [Instance { first_private: 1, ..bytemuck::Zeroable::zeroed() }],
            offsets: vec![0; 3 * size + 1],
            words: vec![u64::MAX; size / 64],
            ranks: (0..rows).step_by(64).collect(),
            g1: vec![G1::default(); size],
            g2: vec![G2::default(); size],
        }
    }

    fn all_variables(&self) -> VariableSet<'_> {
        VariableSet { words: self.words[..].into(), ranks: self.ranks[..].into() }
    }

    pub(crate) fn key(&self) -> Key<'_> {
        let circuit = Circuit {
            rows: self.template[0].rows,
            inputs: 1,
            variables: self.template[0].rows,
            templates: self.template[..].into(),
            instances: self.instance[..].into(),
            imports: Default::default(),
            offsets: self.offsets[..].into(),
            terms: Default::default(),
            coefficients: Default::default(),
            in_a: self.all_variables(),
            in_b: self.all_variables(),
        };
        let points = Points {
            alpha: G1::default(),
            beta: G2::default(),
            h: self.g1[1..].into(),
            l: self.g1[1..].into(),
            a: self.g1[..].into(),
            b: self.g2[..].into(),
        };
        Key { circuit, points, file: Default::default() }
    }

    /// The key's requirements on a card where all keys together can use `usable` bytes.
    pub(crate) fn requirements_within(
        &self,
        usable: usize,
        options: &[(&str, &str)],
    ) -> Requirements {
        Requirements::of(&open(0, options).profile, &self.key().circuit, usable)
    }

    /// The key's requirements on a card with unlimited memory, but without the multiples that such a card gets.
    pub(crate) fn requirements(&self, options: &[(&str, &str)]) -> Requirements {
        self.requirements_within(usize::MAX, &[options, &[("multiples", "off")]].concat())
    }

    /// Proves a batch of witnesses in which every variable is wide, which takes the most memory.
    pub(crate) fn prove(&self, cuda: &Cuda, key: &LoadedKey<'_>, batch: usize) -> Result<()> {
        let ones = vec![0; self.words.len()];
        let values = vec![Scalar::default(); self.g1.len()];
        let witness = Witness {
            ones: ones[..].into(),
            wide: self.all_variables(),
            values: values[..].into(),
        };
        let cancel = AtomicBool::new(false);
        cuda.prove(key, &vec![witness; batch], &Call::new(Priority::NORMAL, &cancel, &|_| ()))
            .map(drop)
    }
}
