//! A loaded key: its circuit and tables on the card, and its queries there or on the host.

use std::sync::{Arc, Once, Weak};

use bytesize::ByteSize;
use proofbay_plugin_api::{Basis, Call, Error, ErrorClass, G1, G2, Key, Level, Loading, Result};

use crate::card::Cuda;
use crate::driver::Buffer;
use crate::driver::kernels::Multiples;
use crate::lock::lock;
use crate::memory::device_keys::KeyLease;
use crate::memory::host_query::{A, B, H, HostQuery, L};
use crate::memory::priority_stream::PriorityStream;
use crate::memory::requirements::Requirements;
use crate::options::Pinning;
use crate::phases::quotient::NttTables;
use crate::phases::tables::CircuitTables;

/// The order in which the queries are cached on the card. H is last, because its MSM is long enough to hide
/// its upload.
const CACHE_ORDER: [usize; 4] = [L, A, B, H];

pub(crate) struct LoadedKey<'a> {
    pub(crate) host: Key<'a>,
    pub(crate) basis: Basis<'a>,
    pub(crate) tables: CircuitTables,
    pub(crate) ntt: Arc<NttTables>,
    pub(crate) lease: KeyLease<'a>,
    /// The points of H, L, A and B, in host memory.
    pub(crate) queries: [HostQuery<'a>; 4],
    /// Whether `queries` are a memory-mapped file. If so, only the queries that stream are page-locked, and
    /// the operating system can drop the others from its page cache. Any other large key is page-locked in
    /// full when it is loaded. Locking takes seconds, which a proof with a deadline could not afford after an
    /// eviction.
    is_mapped: bool,
    streaming_notice: Once,
    /// Must be the last field, so that it is dropped after `lease` has removed the key.
    workspace_guard: WorkspaceGuard<'a>,
}

/// A query is uploaded to the cache in steps of this size, because it may come from a slow disk. Each step
/// reports progress to the host's watchdog, and checks for cancellation.
const STEP_BYTES: usize = 1 << 30;

/// Runs the upload of one step of [`STEP_BYTES`], with the caller's progress report and check for
/// cancellation.
type Step<'a> = &'a dyn Fn(&dyn Fn() -> Result<()>) -> Result<()>;

impl<'a> LoadedKey<'a> {
    pub(crate) fn load(
        cuda: &'a Cuda,
        host: Key<'a>,
        basis: Basis<'a>,
        loading: &Loading<'_>,
    ) -> Result<Self> {
        let mut requirements = Requirements::on_card(cuda, &host.circuit)?;
        if !matches!(basis, Basis::Plain) {
            for (query, points) in [(H, host.points.h), (L, host.points.l)] {
                requirements.queries[query] =
                    requirements.multiples * size_of_val(points.as_slice());
            }
        }
        let explain = |error: Error| {
            if error.class == ErrorClass::OUT_OF_MEMORY {
                requirements
                    .out_of_memory(cuda, cuda.device_keys.non_evictable_bytes(requirements.ntt))
            } else {
                error
            }
        };
        Self::try_load(cuda, host, basis, requirements, loading).map_err(explain)
    }

    fn try_load(
        cuda: &'a Cuda,
        host: Key<'a>,
        basis: Basis<'a>,
        requirements: Requirements,
        loading: &Loading<'_>,
    ) -> Result<Self> {
        let Cuda { gpu, streams, device_keys, .. } = cuda;
        let Requirements { is_small, twiddles, .. } = requirements;
        let options = &cuda.profile.options;
        let workspace_guard = WorkspaceGuard { cuda };
        let size = host.circuit.domain_size();
        // Refuse a key that cannot fit before it evicts anything or pays for page-locking. A small
        // key is not page-locked, and shares its workspace with other small keys.
        let taken = if is_small { 0 } else { device_keys.non_evictable_bytes(requirements.ntt) };
        if requirements.min_bytes() + taken > gpu.usable_bytes()? {
            return Err(requirements.out_of_memory(cuda, taken));
        }
        let shared = lock(&cuda.ntt_cache).get(&(size, twiddles)).and_then(Weak::upgrade);
        let fixed = if is_small {
            requirements.full_bytes()
        } else {
            requirements.tables + if shared.is_some() { 0 } else { requirements.ntt }
        };
        let reservation = device_keys.reserve(fixed);
        // Reclaiming memory waits for the main stream. Skip it if enough is free, so that a small key can
        // load during another key's proof.
        let unallocated =
            if options.presize { 0 } else { 2 * device_keys.largest_workspace(false) };
        if gpu.free_bytes()? < fixed + unallocated {
            streams.main.run(None, |main| device_keys.reclaim_reserved(main))?;
        }

        let ntt = shared
            .map_or_else(|| NttTables::load(cuda.loader(), size, twiddles).map(Arc::new), Ok)?;
        lock(&cuda.ntt_cache).insert((size, twiddles), Arc::downgrade(&ntt));
        let tables = CircuitTables::load(cuda.loader(), &host.circuit, basis.l_density())?;
        let lease = device_keys.register(requirements);
        // A large key has now allocated all that it reserved. Holding the reservation during the
        // seconds of page-locking would count those bytes twice, and make other keys evict queries.
        let _reservation = is_small.then_some(reservation);
        let may_lock = !is_small && options.pinning == Pinning::Pool;
        let queries = HostQuery::all(
            &host.points,
            if may_lock { loading.lockable_bytes as usize } else { 0 },
        );
        let is_mapped = loading.lockable_bytes != Loading::IN_MEMORY;
        // Page-lock before allocating the workspace, which may leave the driver no memory to map pages.
        queries.iter().for_each(|query| query.set_locked(gpu, !is_mapped));
        let key = Self {
            host,
            basis,
            tables,
            ntt,
            lease,
            queries,
            is_mapped,
            streaming_notice: Once::new(),
            workspace_guard,
        };
        if !is_small {
            streams.main.run(None, |main| key.fit_workspace(main))?;
        }
        // The stream is acquired again for each query, so that other keys' calls can run in between.
        for (done, query) in (1..).zip(CACHE_ORDER) {
            loading.check_cancelled()?;
            let step: Step<'_> = &|upload| {
                loading.progress(done - 1, CACHE_ORDER.len() as u64);
                loading.check_cancelled().and_then(|()| upload())
            };
            if !is_small {
                streams.main.run(None, |main| key.try_to_cache(main, query, step))?;
            } else if key.lease.is_streamed(query) {
                streams.run_setup(|stream| {
                    key.cache(stream, query, Buffer::new(gpu, requirements.queries[query])?, step)
                })?;
            }
            key.lock_if_streamed(query);
            // Loading takes seconds, which must not count as idle time.
            key.lease.touch();
            loading.progress(done, CACHE_ORDER.len() as u64);
        }
        match is_small {
            true => streams
                .critical
                .run(None, |critical| device_keys.fit_critical_workspace(critical, &key.lease))?,
            false => {
                streams.main.run(None, |main| device_keys.make_room_for_tracks(main, &key.lease))?
            }
        }
        key.log_streaming();
        Ok(key)
    }

    /// Prepares for work on the main stream: grows the workspace, and caches any streamed query that now
    /// fits.
    pub(crate) fn prepare(&self, main: &mut PriorityStream, call: &Call<'_>) -> Result<()> {
        self.lease.touch();
        self.fit_workspace(main)?;
        for query in CACHE_ORDER {
            self.try_to_cache(main, query, &|upload| call.phase("cache", upload))?;
            self.lock_if_streamed(query);
        }
        self.log_streaming();
        self.workspace_guard.cuda.device_keys.make_room_for_tracks(main, &self.lease)
    }

    /// The multiples of a query's points that are on the card whenever the query is.
    pub(crate) fn multiples(&self, query: usize) -> Multiples {
        let point = if query == B { size_of::<G2>() } else { size_of::<G1>() };
        Multiples {
            count: self.lease.requirements.multiples as u32,
            stride: (self.queries[query].bytes.len() / point) as u32,
        }
    }

    fn lock_if_streamed(&self, query: usize) {
        if self.is_mapped {
            self.queries[query]
                .set_locked(&self.workspace_guard.cuda.gpu, self.lease.is_streamed(query));
        }
    }

    fn fit_workspace(&self, main: &mut PriorityStream) -> Result<()> {
        let cuda = self.workspace_guard.cuda;
        if cuda.device_keys.fit_workspace(main, &self.lease)? {
            return Ok(());
        }
        // This key is registered, so its own tables are among the bytes that no eviction frees.
        let own = &self.lease.requirements;
        let kept = cuda.device_keys.non_evictable_bytes(own.ntt);
        Err(own.out_of_memory(cuda, kept.saturating_sub(own.tables)))
    }

    fn try_to_cache(&self, main: &mut PriorityStream, query: usize, step: Step<'_>) -> Result<()> {
        if !self.lease.is_streamed(query) {
            return Ok(());
        }
        let buffer =
            self.workspace_guard.cuda.device_keys.allocate_query(main, &self.lease, query)?;
        buffer.map_or(Ok(()), |buffer| self.cache(main, query, buffer, step))
    }

    fn cache(
        &self,
        stream: &mut PriorityStream,
        query: usize,
        buffer: Buffer,
        step: Step<'_>,
    ) -> Result<()> {
        let host = &self.queries[query];
        for start in (0..host.bytes.len()).step_by(STEP_BYTES) {
            let range = start..host.bytes.len().min(start + STEP_BYTES);
            let target = buffer.span().slice(range.clone());
            step(&|| host.upload(&stream.compute, &stream.staging, target, range.clone()))?;
        }
        let (multiples, critical) =
            (self.multiples(query), &self.workspace_guard.cuda.streams.critical);
        match query {
            B => multiples.compute::<G2>(&stream.compute, critical, buffer.span())?,
            _ => multiples.compute::<G1>(&stream.compute, critical, buffer.span())?,
        }
        stream.compute.wait()?;
        self.lease.cache(query, buffer);
        Ok(())
    }

    fn log_streaming(&self) {
        let logger = self.workspace_guard.cuda.logger;
        let queries = self.lease.requirements.queries;
        let streamed = (H..=B).filter(|&query| self.lease.is_streamed(query));
        let bytes = ByteSize(streamed.map(|query| queries[query] as u64).sum());
        if bytes.0 == 0 {
            return;
        }
        self.streaming_notice.call_once(|| {
            logger.log(
                Level::INFO,
                format_args!("{bytes} of a key do not fit on the card, and stream"),
            );
            if let Some(error) = self.queries.iter().find_map(HostQuery::lock_error) {
                logger.log(
                    Level::WARN,
                    format_args!("the key cannot be page-locked, and streams more slowly: {error}"),
                );
            }
        });
    }
}

/// When dropped, shrinks the workspaces to what the remaining keys need.
struct WorkspaceGuard<'a> {
    cuda: &'a Cuda,
}

impl Drop for WorkspaceGuard<'_> {
    fn drop(&mut self) {
        let Cuda { streams, device_keys, .. } = self.cuda;
        for (queue, only_small) in [(&streams.critical, true), (&streams.main, false)] {
            let _ = queue.run(None, |stream| {
                stream
                    .resize(stream.capacity().min(device_keys.largest_useful_workspace(only_small)))
            });
        }
    }
}

#[cfg(test)]
mod tests;
