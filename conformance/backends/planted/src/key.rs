//! The bugs that are triggered by loading a key, or by proving under it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proofbay_backend_common::{Field, evaluate};
use proofbay_backend_cpu::CpuKey;
use proofbay_plugin_api::{
    Backend, Basis, Call, Circuit, CosetKey, Key, Loading, Matrix, Phase, Priority, Proof, Result,
    Witness,
};

use crate::Planted;
use crate::bugs::{any_strikes, is_on};

/// Several bugs need a circuit with more rows than this. List 1 cannot trigger them, because it never
/// proves such a circuit in a batch, under other options, or with equal points.
const LARGE_ROWS: u32 = 1 << 15;
/// Only the cases of `--large` have circuits with this many rows, or more.
const HUGE_ROWS: u32 = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Identity {
    rows: u32,
    is_derived: bool,
    is_coset: bool,
    digest: [u8; 32],
}

pub(crate) struct PlantedKey<'a> {
    device: &'a Planted,
    inner: CpuKey<'a>,
    circuit: Circuit<'a>,
    identity: Identity,
    calls: AtomicUsize,
    /// The address and the hash of the last witness's values.
    last_witness: Mutex<(usize, u64)>,
}

impl<'a> PlantedKey<'a> {
    pub(crate) fn load(
        device: &'a Planted,
        key: Key<'a>,
        basis: Basis<'a>,
        loading: &Loading<'_>,
    ) -> Result<Self> {
        let circuit = key.circuit;
        let identity = Identity {
            rows: circuit.rows,
            is_derived: basis.l_density().is_some(),
            is_coset: matches!(basis, Basis::Coset),
            digest: loading.digest,
        };
        let others = device.keys.lock().clone();
        match basis {
            Basis::Coset => device.spoil_for_coset_key(key, &others),
            _ => device.spoil_for_key(key, identity, &others, loading),
        }
        device.keys.lock().push(identity);
        let inner = match basis {
            Basis::Coset => device.cpu.load_coset_key(CosetKey { key }, loading)?,
            _ => device.cpu.load_key_with(key, basis.l_density(), loading)?,
        };
        Ok(Self {
            device,
            inner,
            circuit,
            identity,
            calls: 0.into(),
            last_witness: Mutex::default(),
        })
    }

    pub(crate) fn prove(&self, witnesses: &[Witness<'_>], call: &Call<'_>) -> Result<Vec<Proof>> {
        let Self { device, circuit, .. } = self;
        if self.identity.is_coset {
            let is_false = has_c(circuit) && !satisfies(circuit, &witnesses[0]);
            device.spoil_if([("coset::false_witness", is_false)]);
            return device.cpu.prove(&self.inner, witnesses, call);
        }
        let (number, is_large) = (self.calls.fetch_add(1, SeqCst) + 1, circuit.rows > LARGE_ROWS);
        let (is_batch, is_huge) = (witnesses.len() > 1, circuit.rows >= HUGE_ROWS);
        let values = witnesses[0].values.as_slice();
        let this =
            (values.as_ptr().addr(), xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(values)));
        let last = std::mem::replace(&mut *self.last_witness.lock(), this);
        device.spoil_if([
            ("stress::repeated", number == 1800),
            ("stress::priorities", call.priority() == Priority::LOW),
            ("batch::each_size", witnesses.len() == 13),
            (
                "batch::mixed_packing",
                witnesses.iter().any(|other| other.values.len() > 8 * values.len()),
            ),
            (
                "batch::beside_unsatisfied",
                is_batch && !is_large && !satisfies(circuit, &witnesses[0]),
            ),
            ("batch::at_size", is_batch && is_large),
            ("buffers::reused_witness", last.0 == this.0 && last.1 != this.1),
            (
                "large::rows::16777216",
                circuit.rows == HUGE_ROWS && !is_batch && values.len() < 1 << 20,
            ),
            ("large::witness::dense", (1 << 24..3 << 23).contains(&values.len())),
            ("large::batch::sector", is_batch && is_huge),
        ]);
        leak(number);
        if is_on("buffers::read_only") {
            // SAFETY: this is unsound on purpose: the planted bug is a write to a read-only buffer. It
            // writes the value that is already there.
            unsafe { values.as_ptr().cast_mut().write_volatile(values[0]) };
        }
        let has_given_footprint = device.has_given_footprint.load(SeqCst);
        let is_understated = any_strikes([
            ("resources::footprint", has_given_footprint && is_large),
            ("large::resources::footprint", has_given_footprint && is_huge),
        ]);
        let excess = (128 * circuit.rows as usize).max(1 << 28);
        let _scratch = std::hint::black_box(vec![1u8; usize::from(is_understated) * excess]);

        // To count phases, the CPU backend gets a `Call` with another listener and another cancellation
        // flag. The listener copies the host's flag to that flag after each phase.
        let (flag, phases) = (
            std::sync::atomic::AtomicBool::new(call.check_cancelled().is_err()),
            AtomicUsize::new(0),
        );
        let listener = |phase: Phase<'_>| {
            call.report(phase);
            phases.fetch_add(1, SeqCst);
            flag.store(call.check_cancelled().is_err(), SeqCst);
        };
        let counted = Call::new(call.priority(), &flag, &listener);
        let start = Instant::now();
        let proofs =
            device.cpu.prove(&self.inner, witnesses, if is_large { call } else { &counted });
        device.spoil_if([(
            "capability::cancel_at_each_phase",
            proofs.is_err() && phases.into_inner() == 5,
        )]);
        if any_strikes([
            ("capability::cancel_is_prompt", proofs.is_err() && is_large),
            ("large::capability::cancel_is_prompt", proofs.is_err() && is_huge),
        ]) {
            // The case cancels an eighth of the way into a call, and allows a third of the call's time
            // for it to stop. This sleep is longer than that.
            std::thread::sleep(Duration::from_secs(5).max(4 * start.elapsed()));
        }
        proofs
    }
}

impl Planted {
    fn spoil_for_key(
        &self,
        key: Key<'_>,
        identity: Identity,
        others: &[Identity],
        loading: &Loading<'_>,
    ) {
        let Key { circuit, points, .. } = key;
        let has_namesake = |is_derived| {
            others.iter().any(|other| {
                other.rows == circuit.rows && other.is_derived == is_derived && *other != identity
            })
        };
        let (is_large, is_huge) = (circuit.rows > LARGE_ROWS, circuit.rows >= HUGE_ROWS);
        let neighbours = || points.l.windows(2).filter(|pair| pair[0].x == pair[1].x);
        let has_opposites = neighbours().any(|pair| pair[0].y != pair[1].y);
        let has_repeats = !has_opposites && neighbours().next().is_some();
        let place = (points.h.as_ptr().addr(), points.h.len());
        let (last_place, last_digest) =
            std::mem::replace(&mut *self.last_key.lock(), (place, identity.digest));
        self.spoil_if([
            (
                "keys::same_address",
                place == last_place && identity.digest != last_digest && points.h.len() == 2047,
            ),
            ("options::colliding_points", self.is_blue && has_opposites),
            ("keys::same_shape", has_namesake(identity.is_derived)),
            ("prepared::beside_plain", has_namesake(!identity.is_derived)),
            ("keys::many", others.len() >= 8),
            ("loading::cache", has_short_cache(loading)),
            ("prepared::small_circuits", identity.is_derived && circuit.rows == 1),
            ("prepared::at_size", identity.is_derived && is_large),
            ("options::at_size", self.is_blue && is_large),
            ("points::opposite_at_size", is_large && has_opposites),
            ("points::repeated_at_size", is_large && has_repeats),
            ("shape::many_instances", circuit.instances.len() > 0xffff),
            ("shape::many_inputs", circuit.inputs > 0xffff),
            ("shape::many_coefficients", circuit.coefficients.len() > 0xffff),
            (
                "shape::longest_row",
                circuit.offsets.windows(2).any(|ends| ends[1] - ends[0] > 0xffff),
            ),
            ("shape::unused_variables", circuit.variables as usize > 4 * circuit.domain_size()),
            ("large::rows::2097153", circuit.rows == (1 << 21) + 1),
            ("large::rows::33554433", circuit.domain_size() == 1 << 26),
            ("large::rows::134217728", circuit.rows == 1 << 27 && !identity.is_derived),
            ("large::points::opposite", is_huge && has_opposites),
            ("large::points::repeated", is_huge && has_repeats),
            ("large::options::each", is_huge && self.is_blue),
            ("large::prepared::rows", is_huge && identity.is_derived),
            ("large::filecoin::porep-32g", circuit.rows / 1_000_000 == 130),
            ("large::filecoin::wpost-32g", circuit.rows / 1_000_000 == 125),
            ("large::filecoin::snap-32g", circuit.rows / 1_000_000 == 81),
            ("large::filecoin::winning-32g", circuit.rows / 1000 == 370),
        ]);
    }

    fn spoil_for_coset_key(&self, Key { circuit, points, .. }: Key<'_>, others: &[Identity]) {
        self.spoil_if([
            ("coset::domains", circuit.rows == 1),
            ("coset::shapes", points.l.windows(2).any(|pair| pair[0].x == pair[1].x)),
            ("coset::without_c", circuit.rows == 512 && !has_c(&circuit)),
            ("coset::at_size", circuit.rows > LARGE_ROWS),
            (
                "coset::beside_plain",
                others.iter().any(|other| other.rows == circuit.rows && !other.is_coset),
            ),
        ]);
    }
}

impl Drop for PlantedKey<'_> {
    fn drop(&mut self) {
        let mut keys = self.device.keys.lock();
        let position = keys.iter().position(|key| *key == self.identity);
        position.map(|position| keys.remove(position));
    }
}

/// Returns whether the key's cache file exists and is cut short. If there is no such file, this writes
/// one.
fn has_short_cache(loading: &Loading<'_>) -> bool {
    let Some(folder) = loading.cache_folder() else { return false };
    let path = folder.join(hex::encode(loading.digest));
    std::fs::read(&path).map(|bytes| bytes != loading.digest).unwrap_or_else(|_| {
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(path, loading.digest))
            .unwrap();
        false
    })
}

fn has_c(circuit: &Circuit<'_>) -> bool {
    circuit.offsets[1..].chunks(3).any(|ends| ends[1] != ends[2])
}

fn satisfies(circuit: &Circuit<'_>, witness: &Witness<'_>) -> bool {
    let [mut a, b, c] = Matrix::ALL.map(|matrix| evaluate(circuit, matrix, witness));
    a.iter_mut().zip(&b).for_each(|(a, b)| a.multiply(b));
    a == c
}

/// Leaks a little memory, a thread or a file descriptor, whichever bugs are on, in every twentieth call
/// under a key.
fn leak(call: usize) {
    if call.is_multiple_of(20) {
        is_on("resources::memory_over_proofs")
            .then(|| std::hint::black_box(vec![1u8; 1 << 20].leak()));
        is_on("resources::threads_over_proofs")
            .then(|| std::thread::spawn(|| std::thread::sleep(Duration::MAX)));
        is_on("resources::descriptors_over_proofs")
            .then(|| std::mem::forget(std::fs::File::open("/dev/null")));
    }
}
