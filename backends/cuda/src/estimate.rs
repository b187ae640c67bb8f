//! Works out a key's [`Requirements`] from its circuit, and says why a key does not fit.

use bytesize::ByteSize;
use proofbay_backend_common::{Term, bucket_bytes};
use proofbay_plugin_api::{Circuit, Error, ErrorClass, G1, G2, Result};

use crate::card::Cuda;
use crate::driver::Ptr;
use crate::driver::kernels::{MAX_GROUP, Multiples};
use crate::memory::arena::ALIGN;
use crate::memory::host_query::{A, B, H, L};
use crate::memory::requirements::{HEADROOM, Requirements, SMALL_GROUP, TIGHT_CARD, most_parked};
use crate::memory::streams::PINNED_BYTES;
use crate::options::{G2Placement, Twiddles};
use crate::phases::msm::{Bases, MsmConfig};
use crate::phases::quotient::NttTables;
use crate::phases::tables::CircuitTables;
use crate::phases::witness::{dense_bytes, scalar_bytes};
use crate::profile::Profile;

/// A key counts as small if it takes at most this many bytes, including its workspace, and at most a quarter
/// of the usable memory. A small key is never evicted.
const SMALL_BYTES: usize = 3 << 29;
/// The multiples of each small key's points may take this fraction of the usable memory, unless the card is
/// tight. The share is small because they make the key's proofs only a little faster, and stay until the key
/// is unloaded.
const MULTIPLES_SHARE: usize = 64;
/// On a [`TIGHT_CARD`], a small key's workspace is capped at this size, or at its minimum if that is larger.
const TIGHT_WORKSPACE: usize = 64 << 20;
/// A small circuit's workspace may grow to this size for each track, and again for the witnesses, so that
/// several witnesses of a batch can share each MSM.
const GROUP_BYTES: usize = 64 << 20;
/// The most that an MSM's workspace grows to suit a replacement MSM. This is enough for a small circuit,
/// whose own workspace is tiny, and does not make a WinningPoSt's key too large to count as small.
const REPLACEMENT_BYTES: usize = 128 << 20;

impl Requirements {
    /// The requirements on an open card. Fails if the card can never hold a key for `circuit`.
    pub(crate) fn on_card(cuda: &Cuda, circuit: &Circuit<'_>) -> Result<Self> {
        let requirements = Self::of(&cuda.profile, circuit, cuda.gpu.usable_bytes()?);
        requirements.check_capacity(cuda).map(|()| requirements)
    }

    /// The requirements on a card where all keys together can use `usable` bytes.
    pub(crate) fn of(profile: &Profile, circuit: &Circuit<'_>, usable: usize) -> Self {
        let n = circuit.domain_size();
        let b_points = circuit.in_b.count();
        let b_on_card = profile.options.b_g2 == G2Placement::Gpu;
        let g1 = [n - 1, (circuit.variables - circuit.inputs) as usize, circuit.in_a.count()];
        let [h, l, a] = g1.map(|points| points * size_of::<G1>());
        let workspaces = workspaces(profile, circuit, 1);
        let min_workspace = workspaces.min_workspace;
        let tables = CircuitTables::bytes(circuit);
        let least = tables + NttTables::bytes(n, Twiddles::Split) + min_workspace;
        // Use a large table of twiddles only if the card has room for it four times over. On a small card,
        // the same memory saves more time in the MSMs.
        let has_room = |&form: &Twiddles| usable >= least + 4 * NttTables::bytes(n, form);
        let forms = [Twiddles::Tensor, Twiddles::Whole].map(|form| profile.twiddles(n).max(form));
        let twiddles = forms.into_iter().find(has_room).unwrap_or(Twiddles::Split);
        let b_on_host =
            || 2 * size_of::<Term>() * b_points + bucket_bytes(b_points, profile.b_threads());
        let mut own = Self {
            tables,
            twiddles,
            ntt: NttTables::bytes(n, twiddles),
            queries: [h, l, a, if b_on_card { b_points * size_of::<G2>() } else { 0 }],
            least,
            host: PINNED_BYTES + if b_on_card { 0 } else { b_on_host() },
            ..workspaces
        };
        // If the card has little spare memory, part of a column may be parked in host memory.
        // `prover::quotient` explains why.
        if usable < least + 2 * scalar_bytes(n) {
            own.host += scalar_bytes(most_parked(n));
        }
        let tight = own.workspace.min(TIGHT_WORKSPACE).max(min_workspace).next_multiple_of(ALIGN);
        let small = Self {
            workspace: if usable < TIGHT_CARD { tight } else { own.workspace },
            is_small: true,
            ..own
        };
        if own.full_bytes() <= SMALL_BYTES && small.full_bytes() <= usable / 4 {
            own = small.with_multiples(profile, circuit, usable);
        }
        let room = usable.saturating_sub(own.full_bytes() - own.workspace + HEADROOM);
        own.expected_overlap = own.workspace_within(room, usable) - own.workspace;
        own
    }

    /// A small key's requirements with as many multiples as the options and the card's memory allow.
    fn with_multiples(self, profile: &Profile, circuit: &Circuit<'_>, usable: usize) -> Self {
        let room = if usable < TIGHT_CARD { 0 } else { usable / MULTIPLES_SHARE };
        let points: usize = self.queries.iter().sum();
        let multiples = profile.multiples().min(1 + room / points.max(1));
        if multiples == 1 {
            return self;
        }
        let Self { tables, twiddles, ntt, queries, least, is_small, host, .. } = self;
        let queries = queries.map(|bytes| multiples * bytes);
        let workspaces = workspaces(profile, circuit, multiples);
        Self { tables, twiddles, ntt, queries, least, is_small, host, ..workspaces }
    }

    /// Fails if the key would not fit even with no other large key or program on the card.
    fn check_capacity(&self, cuda: &Cuda) -> Result<()> {
        let capacity = cuda.gpu.capacity()?;
        let staying = if self.is_small { 0 } else { cuda.device_keys.small_key_bytes() };
        if self.least + staying <= capacity {
            return Ok(());
        }
        let is_limited = cuda.profile.options.memory_limit == Some(capacity as u64);
        let remedy = if is_limited { "raise memory_limit" } else { "use a larger card" };
        let [needed, capacity, staying] =
            [self.least, capacity, staying].map(|bytes| ByteSize(bytes as u64));
        let beside = if staying.0 > 0 {
            format!(", less {staying} for the keys that stay on it")
        } else {
            String::new()
        };
        let message = format_args!(
            "this key needs at least {needed} ({} bytes) on the card, which can give it {capacity}{beside}; {remedy}",
            needed.0
        );
        Err(Error::new(ErrorClass::UNSUPPORTED, message))
    }

    /// The error for a key that does not fit now, because other keys hold `kept` bytes that cannot be
    /// evicted.
    pub(crate) fn out_of_memory(&self, cuda: &Cuda, kept: usize) -> Error {
        // A small key is never streamed.
        let needed = if self.is_small { self.full_bytes() } else { self.min_bytes() };
        let usable = cuda.gpu.usable_bytes().unwrap_or(0);
        let room = usable.saturating_sub(kept);
        let [missing, needed, room, usable, kept] =
            [needed.saturating_sub(room), needed, room, usable, kept]
                .map(|bytes| ByteSize(bytes as u64));
        let shortage = match missing.0 {
            0 => format!("and the driver did not give that, although {room} should be left for it"),
            _ => format!("which is {missing} more than the {room} left for it"),
        };
        let remedy = match cuda.profile.options.memory_limit == Some(usable.0) {
            true => "unload other keys, or raise memory_limit",
            false => "unload other keys, stop other programs, or use a larger card",
        };
        let message = format_args!(
            "this key needs at least {needed} ({} bytes) on the card, {shortage}: all keys together can have {usable}, and other keys keep {kept}; {remedy}",
            needed.0
        );
        Error::new(ErrorClass::OUT_OF_MEMORY, message)
    }
}

/// Fills in `multiples` and the workspace sizes, which are enough for any witness of `circuit`. The other
/// fields are zero.
fn workspaces(profile: &Profile, circuit: &Circuit<'_>, multiples: usize) -> Requirements {
    let config = |query| {
        let multiples = Multiples { count: multiples as u32, ..Multiples::NONE };
        MsmConfig::new(profile, query).with_multiples(multiples)
    };
    let g1_workspace = |query, points| g1_workspace(profile, config(query), query, points);
    let n = circuit.domain_size();
    let variables = circuit.variables as usize;
    let [witness, streamed_witness] = dense_bytes(circuit);
    let column = scalar_bytes(n);
    let h = g1_workspace(H, n);
    let queries = [
        g1_workspace(L, variables),
        g1_workspace(A, circuit.in_a.count()),
        config(B).workspace_bytes::<G2>(circuit.in_b.count()),
    ];
    let sums = [0, 1].map(|level| queries.iter().map(|bytes| bytes[level]).fold(0, usize::max));
    let columns = scalar_bytes(2 * n - most_parked(n));
    // A preallocated workspace gets the second column's memory back before the MSM over H. With `presize=off`
    // both columns are one allocation, which stays.
    let for_h = if profile.options.presize { column } else { columns } + h[0];
    let min_workspace = (witness + sums[0]).max(columns + streamed_witness).max(for_h);
    let for_quotient = (3 * column).max(column + h[1]);
    let workspace = (witness + sums[1].max(3 * column)).max(for_quotient).max(min_workspace);
    let for_one = for_quotient.max(sums[1]).max(for_h);
    let for_track = for_one.max((SMALL_GROUP * for_one).min(GROUP_BYTES)).next_multiple_of(ALIGN);
    let tracks = profile.tracks(n);
    let witnesses = witness.max((4 * MAX_GROUP * witness).min(GROUP_BYTES));
    Requirements {
        multiples,
        workspace,
        min_workspace,
        min_for_sums: sums[0],
        for_quotient,
        tracks,
        for_track,
        overlapped: if tracks > 1 { tracks * for_track + witnesses } else { 0 },
        ..Requirements::default()
    }
}

/// The minimum and the full-speed workspace for the MSM over a query of `points` points in G1. A replacement
/// MSM does not raise the minimum, because this backend computes any MSM for which the replacement has no
/// room.
fn g1_workspace(profile: &Profile, config: MsmConfig, query: usize, points: usize) -> [usize; 2] {
    let [least, own] = config.workspace_bytes::<G1>(points);
    let count = points.clamp(1, config.chunk);
    let bases = if query == H { Bases::InPlace(Ptr::NULL) } else { Bases::Copied };
    let asked =
        profile.replacement.get().and_then(|replacement| replacement.workspace_bytes(count));
    let replaced = asked.map_or(0, |workspace_bytes| bases.bytes(count, workspace_bytes));
    [least, replaced.clamp(own, own + REPLACEMENT_BYTES)]
}

#[cfg(test)]
mod tests;
