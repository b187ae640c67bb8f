//! A witness on the card. If the whole witness does not fit, the card holds only the part that all instances
//! share, and the other values are uploaded a few instances at a time.

use std::ops::Range;
use std::sync::OnceLock;

use proofbay_plugin_api::{Call, Circuit, Instance, Result, Scalar, Witness};

use crate::driver::{Ptr, Span, kernels};
use crate::memory::arena::Arena;
use crate::memory::track::Track;

/// A witness on the host, with its copy on the card. Sizes come from the host's set of wide variables alone, so
/// the rest of a growing witness may still be empty.
pub(crate) struct DeviceWitness<'a> {
    pub(crate) host: Witness<'a>,
    pub(crate) device: kernels::Witness,
    /// How many variables, from the first on, have their values on the card. The bitmaps are always there in
    /// full.
    pub(crate) variables: u32,
    upload: OnceLock<Result<()>>,
}

impl<'a> DeviceWitness<'a> {
    /// The memory that [`Self::alloc`] takes.
    pub(crate) fn bytes(host: &Witness<'_>, variables: u32) -> usize {
        bytes(host.wide.words.len(), wide_before(host, variables))
    }

    /// Allocates room on the card for the witness. [`Self::upload`] fills it.
    pub(crate) fn alloc(arena: &mut Arena, host: &Witness<'a>, variables: u32) -> Result<Self> {
        let wide = kernels::VariableSet {
            words: arena.alloc(host.wide.words.len())?.ptr,
            ranks: arena.alloc(host.wide.ranks.len())?.ptr,
        };
        let ones = arena.alloc(host.wide.words.len())?.ptr;
        let values = arena.alloc(wide_before(host, variables))?.ptr;
        let device = kernels::Witness { ones, wide, values };
        Ok(Self { host: *host, device, variables, upload: OnceLock::new() })
    }

    /// Uploads the witness, unless that has been done. If another track is uploading it, waits for that track.
    pub(crate) fn upload(&self, track: Track<'_>, call: &Call<'_>) -> Result<()> {
        let upload = || {
            self.upload_wide_set(track)?;
            self.upload_ones(track, &self.host.ones)?;
            self.upload_values(track, 0, &self.host.values[..self.values_on_card()])
        };
        self.upload.get_or_init(|| track.phase(call, "upload", upload)).clone()
    }

    pub(crate) fn upload_wide_set(&self, track: Track<'_>) -> Result<()> {
        copy(track, self.device.wide.words, &self.host.wide.words)?;
        copy(track, self.device.wide.ranks, &self.host.wide.ranks)
    }

    pub(crate) fn upload_ones(&self, track: Track<'_>, ones: &[u64]) -> Result<()> {
        copy(track, self.device.ones, ones)
    }

    /// Uploads the wide values from index `first` on.
    pub(crate) fn upload_values(
        &self,
        track: Track<'_>,
        first: usize,
        values: &[Scalar],
    ) -> Result<()> {
        copy(track, self.device.values.offset(first as isize), values)
    }

    /// This memory on the card, once all parts of `whole` have been uploaded into it.
    pub(crate) fn uploaded_as<'b>(&self, whole: Witness<'b>) -> DeviceWitness<'b> {
        let Self { device, variables, .. } = *self;
        DeviceWitness { host: whole, device, variables, upload: Ok(()).into() }
    }

    pub(crate) fn values_on_card(&self) -> usize {
        wide_before(&self.host, self.variables)
    }

    /// The number of wide variables before a 64-variable word.
    fn wide_before(&self, word: usize) -> usize {
        let wide = &self.host.wide;
        wide.ranks.get(word).map_or_else(|| wide.count(), |&rank| rank as usize)
    }

    /// The range of the witness's wide values that belong to this range of 64-variable words.
    pub(crate) fn wide_in(&self, words: &Range<usize>) -> Range<usize> {
        self.wide_before(words.start)..self.wide_before(words.end)
    }

    /// The range of the witness's wide values that belong to `instance` and are not on the card.
    pub(crate) fn missing_values(
        &self,
        circuit: &Circuit<'_>,
        instance: &Instance,
    ) -> Range<usize> {
        let Range { start, end } = privates(circuit, instance);
        let [start, end] =
            [start, end].map(|edge| wide_before(&self.host, edge.max(self.variables)));
        start..end
    }
}

fn copy<T: bytemuck::Pod>(track: Track<'_>, ptr: Ptr<T>, data: &[T]) -> Result<()> {
    track.upload(Span { ptr, len: data.len() }, data)
}

fn wide_before(witness: &Witness<'_>, variable: u32) -> usize {
    let word = variable as usize / 64;
    witness.wide.words.get(word).map_or(witness.wide.count(), |members| {
        witness.wide.ranks[word] as usize
            + (members & ((1 << (variable % 64)) - 1)).count_ones() as usize
    })
}

fn privates(circuit: &Circuit<'_>, instance: &Instance) -> Range<u32> {
    instance.first_private..instance.first_private + circuit.template(instance).privates
}

/// The length of the prefix of variables that the instances share. Apart from its own private variables, an
/// instance reads only variables in this prefix.
pub(crate) fn shared_variables(circuit: &Circuit<'_>) -> u32 {
    let imported =
        circuit.imports.iter().map(|variable| variable + 1).fold(circuit.inputs, u32::max);
    let owners = circuit.instances.iter().map(|instance| privates(circuit, instance));
    owners.filter(|own| own.start < imported).map(|own| own.end).fold(imported, u32::max)
}

/// The memory that is enough for any witness of `circuit`. The first size is for the whole witness. The
/// second is for the shared variables plus one instance's values at a time.
pub(crate) fn dense_bytes(circuit: &Circuit<'_>) -> [usize; 2] {
    let words = (circuit.variables as usize).div_ceil(64);
    let shared = shared_variables(circuit);
    [
        bytes(words, circuit.variables as usize),
        bytes(words, shared as usize) + scalar_bytes(least_slab(circuit)),
    ]
}

/// The smallest slab that has room for the private values of any one instance outside the shared prefix.
pub(crate) fn least_slab(circuit: &Circuit<'_>) -> usize {
    let shared = shared_variables(circuit);
    let instances = circuit.instances.iter().map(|instance| privates(circuit, instance));
    instances.filter(|own| own.end > shared).map(|own| own.len()).max().unwrap_or(0)
}

pub(crate) fn scalar_bytes(len: usize) -> usize {
    Arena::estimate(|arena| arena.alloc::<Scalar>(len))
}

fn bytes(words: usize, values: usize) -> usize {
    let bitmaps = |arena: &mut Arena| {
        arena.alloc::<u64>(words).and(arena.alloc::<u64>(words)).and(arena.alloc::<u32>(words))
    };
    scalar_bytes(values) + Arena::estimate(bitmaps)
}
