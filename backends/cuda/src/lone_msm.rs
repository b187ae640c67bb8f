//! One MSM outside any proof, for the conformance suite and the benchmarks.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use blstrs::G1Projective;
use bytemuck::cast_slice;
use proofbay_backend_common::Curve;
use proofbay_plugin_api::abi::{MsmKernel, MsmRun};
use proofbay_plugin_api::{Call, Error, ErrorClass, G1, Result, Scalar, Slab};

use crate::card::Cuda;
use crate::driver::{Span, Stream};
use crate::lock::lock;
use crate::memory::arena::{ALIGN, Arena};
use crate::memory::host_query::H;
use crate::memory::uploader::Uploader;
use crate::phases::msm::{Msm, MsmConfig, Order};
use crate::replacement::{Buffers, Replacement};

/// The size of the guard region on each side of a buffer that a replacement gets. A write there is an error.
const GUARD_BYTES: usize = 16 << 10;
/// The guards are filled with this byte. So is the workspace, so that a kernel cannot rely on zeros there.
const PATTERN: u8 = 0xa5;

/// See [`BaseTable::run_msm`](proofbay_plugin_api::abi::BaseTable::run_msm).
pub(crate) fn run(
    cuda: &Cuda,
    kernel: MsmKernel,
    (bases, scalars): (&[G1], &[Scalar]),
    runs: &mut [MsmRun],
    call: &Call<'_>,
) -> Result<()> {
    let bad_input = |message| Error::new(ErrorClass::BAD_INPUT, message);
    if bases.is_empty() || bases.len() != scalars.len() {
        return Err(bad_input("an MSM needs a scalar for each of one or more bases"));
    }
    cuda.gpu.bind()?;
    let mut loader = cuda.loader();
    let scalars = loader.upload(scalars)?;
    let own_bases = (kernel == MsmKernel::BASE).then(|| loader.upload(bases)).transpose()?;
    cuda.streams.run_setup(|stream| {
        let config = MsmConfig::new(&cuda.profile, H);
        let msm = Msm { stream: &stream.compute, call, config, yields_to: None, replacement: None };
        let arena = Arena::allocating(&cuda.gpu);
        match (own_bases, cuda.profile.replacement.get()) {
            (Some(bases), _) => run_own(&msm, arena, bases, scalars, runs),
            (None, Some(replacement)) if bases.len() <= Slab::MAX_COUNT => {
                run_replacement(&msm, arena, replacement, bases, scalars, runs)
            }
            (None, _) => {
                Err(bad_input("the MSM has not been replaced, or it is too long for one slab"))
            }
        }
    })
}

fn run_own(
    msm: &Msm<'_>,
    mut arena: Arena,
    bases: Span<G1>,
    scalars: Span<Scalar>,
    runs: &mut [MsmRun],
) -> Result<()> {
    let workspace = arena.alloc(msm.config.workspace_bytes::<G1>(bases.len)[1])?;
    runs.iter_mut().try_for_each(|run| {
        let start = Instant::now();
        let uploader = Uploader::Cached(bases);
        let sum = msm.quotient_sum(
            Arena::Bump(workspace),
            &uploader,
            bases.len,
            scalars,
            Order::Natural,
        )?;
        *run = result(sum, start.elapsed(), Duration::ZERO);
        Ok(())
    })
}

/// Runs the replacement's MSM between guards, and checks its buffers after each run. Each run's time includes
/// converting the scalars out of Montgomery form, because a proof must do that too.
fn run_replacement(
    msm: &Msm<'_>,
    mut arena: Arena,
    replacement: &Replacement,
    bases: &[G1],
    scalars: Span<Scalar>,
    runs: &mut [MsmRun],
) -> Result<()> {
    let stream = msm.stream;
    let declined = || Error::new(ErrorClass::UNSUPPORTED, "the library declines the slab");
    let workspace_bytes = replacement.workspace_bytes(bases.len()).ok_or_else(declined)?;
    // In a proof, a slab's bases can begin at any point of a query, so they are aligned to only 32 bytes. An
    // offset of one point gives the same alignment here.
    let guarded_bases =
        Guarded::alloc(stream, &mut arena, "bases", size_of::<G1>(), size_of_val(bases))?;
    let integers = Guarded::alloc(stream, &mut arena, "scalars", 0, scalars.cast::<u8>().len)?;
    let workspace = Guarded::alloc(stream, &mut arena, "workspace", 0, workspace_bytes)?;
    let buffers = Buffers {
        bases: guarded_bases.inner.cast().ptr,
        scalars: integers.inner.cast(),
        workspace: workspace.inner,
    };
    let write_integers = || msm.write_quotient_terms((scalars, Order::Natural), 0, buffers.scalars);
    stream.upload(guarded_bases.inner, cast_slice(bases), || ())?;
    write_integers()?;
    let integers_before = download(stream, integers.inner)?;

    let turn = replacement.wait_for_turn();
    for run in runs {
        let start = Instant::now();
        // When the library last yielded, and the longest time that it has run without yielding.
        let stretches = Mutex::new((start, Duration::ZERO));
        let end_stretch = || {
            let (since, longest) = &mut *lock(&stretches);
            *longest = since.elapsed().max(*longest);
            *since = Instant::now();
            *longest
        };
        let has_failed = AtomicBool::new(false);
        let make_way = || {
            stream.wait()?;
            end_stretch();
            msm.call.check_cancelled().inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
        };
        write_integers()?;
        let sum = turn.msm(stream, buffers, msm.call.priority(), make_way);
        let (time, unyielding) = (start.elapsed(), end_stretch());
        // Damage to the buffers would explain a bad sum, so it is reported first.
        if !sum.as_ref().is_err_and(|error| error.class == ErrorClass::DEVICE_LOST) {
            guarded_bases.check(stream, Some(cast_slice(bases)))?;
            integers.check(stream, Some(&integers_before))?;
            workspace.check(stream, None)?;
        }
        if sum.is_ok() && has_failed.into_inner() {
            return Err(Error::new(ErrorClass::INTERNAL, "msm_g1 went on after yield had failed"));
        }
        *run = result(sum?.ok_or_else(declined)?, time, unyielding);
    }
    Ok(())
}

fn result(sum: G1Projective, time: Duration, unyielding: Duration) -> MsmRun {
    MsmRun {
        sum: G1::from_group(sum),
        nanoseconds: time.as_nanos() as u64,
        unyielding_nanoseconds: unyielding.as_nanos() as u64,
    }
}

/// A buffer on the card, between two guards.
struct Guarded {
    name: &'static str,
    before: Span<u8>,
    inner: Span<u8>,
    after: Span<u8>,
}

impl Guarded {
    /// Allocates a buffer of `len` bytes, which begins `offset` bytes after an aligned address. The buffer
    /// and its guards are filled with [`PATTERN`].
    fn alloc(
        stream: &Stream,
        arena: &mut Arena,
        name: &'static str,
        offset: usize,
        len: usize,
    ) -> Result<Self> {
        let start = GUARD_BYTES + offset;
        let all = arena.alloc::<u8>((start + len + GUARD_BYTES).next_multiple_of(ALIGN))?;
        stream.fill(all, u32::from_ne_bytes([PATTERN; 4]))?;
        Ok(Self {
            name,
            before: all.slice(0..start),
            inner: all.slice(start..start + len),
            after: all.slice(start + len..all.len),
        })
    }

    /// Fails if a guard has changed. For a read-only buffer, pass its original `contents`, which are checked
    /// too.
    fn check(&self, stream: &Stream, contents: Option<&[u8]>) -> Result<()> {
        let Self { name, inner: Span { len, .. }, .. } = *self;
        let fail = |damage: String| {
            Err(Error::new(ErrorClass::INTERNAL, format_args!("msm_g1 wrote {damage}")))
        };
        let is_changed = |&byte: &u8| byte != PATTERN;
        if let Some(distance) = download(stream, self.before)?.iter().rev().position(is_changed) {
            return fail(format!("before its {name}, at byte -{}", distance + 1));
        }
        if let Some(distance) = download(stream, self.after)?.iter().position(is_changed) {
            return fail(format!("past the {len} bytes of its {name}, at byte {}", len + distance));
        }
        let Some(contents) = contents else { return Ok(()) };
        let found = download(stream, self.inner)?;
        if found == contents {
            return Ok(());
        }
        let index = found.iter().zip(contents).take_while(|(found, given)| found == given).count();
        fail(format!("to byte {index} of its {name}, which are read-only"))
    }
}

fn download(stream: &Stream, span: Span<u8>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; span.len];
    stream.download(&mut bytes, span).map(|()| bytes)
}
