//! A loaded key: its circuit and tables on the card, and its queries there or on the host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once, Weak};

use bytemuck::cast_slice;
use bytesize::ByteSize;
use proofbay_plugin_api::{Error, ErrorClass, Key, Level, Result, VariableSet};

use crate::Cuda;
use crate::device_keys::KeyLease;
use crate::driver::{Buffer, HostRegistration};
use crate::options::Pinning;
use crate::priority_stream::PriorityStream;
use crate::queue::lock;
use crate::quotient::NttTables;
use crate::requirements::Requirements;
use crate::tables::{CircuitTables, Loader};

/// Indices into the arrays that have an entry for each query.
pub(crate) const H: usize = 0;
pub(crate) const L: usize = 1;
pub(crate) const A: usize = 2;
pub(crate) const B: usize = 3;

/// A key is small, and so never evicted, if with its workspace it takes at most this much and at
/// most a quarter of the usable memory.
const SMALL_BYTES: usize = 3 << 29;

/// The NTT tables of the loaded keys, by domain size.
pub(crate) type NttCache = Mutex<BTreeMap<usize, Weak<NttTables>>>;

pub(crate) struct LoadedKey<'a> {
    pub(crate) host: Key<'a>,
    pub(crate) is_derived: bool,
    pub(crate) tables: CircuitTables,
    pub(crate) ntt: Arc<NttTables>,
    pub(crate) lease: KeyLease<'a>,
    /// A large key's host memory is page-locked at load, so streaming can start at once.
    /// Page-locking takes seconds, which a proof with a deadline could not afford after an eviction.
    pinned: Option<Result<HostRegistration<'a>>>,
    streaming_notice: Once,
    /// Must be the last field, so that it is dropped after `lease` has removed the key.
    workspace_guard: WorkspaceGuard<'a>,
}

impl<'a> LoadedKey<'a> {
    /// A derived key comes with its `in_l`.
    pub(crate) fn load(
        cuda: &'a Cuda,
        host: Key<'a>,
        in_l: Option<VariableSet<'a>>,
    ) -> Result<Self> {
        let mut requirements = Requirements::of(cuda, &host.circuit);
        if in_l.is_some() {
            [H, L]
                .into_iter()
                .for_each(|query| requirements.queries[query] = points(&host)[query].len());
        }
        let explain = |error: Error| {
            if error.class == ErrorClass::OUT_OF_MEMORY {
                requirements.out_of_memory(cuda)
            } else {
                error
            }
        };
        Self::try_load(cuda, host, in_l, requirements).map_err(explain)
    }

    fn try_load(
        cuda: &'a Cuda,
        host: Key<'a>,
        in_l: Option<VariableSet<'a>>,
        requirements: Requirements,
    ) -> Result<Self> {
        let Cuda { gpu, streams, device_keys, .. } = cuda;
        let workspace_guard = WorkspaceGuard { cuda };
        let memory = gpu.memory()?;
        let size = host.circuit.domain_size();
        let usable = (memory.held_bytes + memory.free_bytes) as usize;
        let is_small = requirements.full_bytes() <= SMALL_BYTES.min(usable / 4);
        // Refuse a key that can never fit before it evicts anything or pays for page-locking. A small
        // key is not page-locked, and shares its workspace with other small keys.
        let taken = if is_small { 0 } else { device_keys.non_evictable_bytes(requirements.ntt) };
        if requirements.min_bytes() + taken > usable {
            return Err(requirements.out_of_memory(cuda));
        }
        let shared = lock(&cuda.ntt_cache).get(&size).and_then(Weak::upgrade);
        let fixed = if is_small {
            requirements.full_bytes()
        } else {
            requirements.tables + if shared.is_some() { 0 } else { requirements.ntt }
        };
        let reservation = device_keys.reserve(fixed);
        // Reclaiming needs the main stream. Skip it if enough is free, so that a small key can load
        // during another key's proof.
        let unallocated =
            if cuda.options.presize { 0 } else { 2 * device_keys.largest_workspace(false) };
        if gpu.free_bytes()? < fixed + unallocated {
            streams.main.run(None, |main| device_keys.reclaim_reserved(main))?;
        }

        let ntt =
            shared.map_or_else(|| NttTables::load(Loader::new(cuda), size).map(Arc::new), Ok)?;
        lock(&cuda.ntt_cache).insert(size, Arc::downgrade(&ntt));
        let tables = CircuitTables::load(Loader::new(cuda), &host.circuit, in_l)?;
        let lease = device_keys.register(requirements, is_small);
        // A large key has now allocated all that it reserved. Holding the reservation during the
        // seconds of page-locking would count those bytes twice, and make other keys evict queries.
        let _reservation = is_small.then_some(reservation);
        // Page-lock before allocating the workspace, which may leave the driver no memory to map pages.
        let pinned = (!is_small && cuda.options.pinning == Pinning::Pool)
            .then(|| HostRegistration::new(gpu, &points(&host)));
        let streaming_notice = Once::new();
        let is_derived = in_l.is_some();
        let key = Self {
            host,
            is_derived,
            tables,
            ntt,
            lease,
            pinned,
            streaming_notice,
            workspace_guard,
        };
        if is_small {
            for query in (H..=B).filter(|&query| key.lease.is_streamed(query)) {
                streams.run_setup(|stream| {
                    key.cache(stream, query, Buffer::new(gpu, requirements.queries[query])?)
                })?;
            }
            streams
                .critical
                .run(None, |stream| stream.resize(device_keys.largest_workspace(true)))?;
        } else {
            // Take the main stream anew for each query, so that other keys' calls can run in between.
            streams.main.run(None, |main| key.fit_workspace(main))?;
            [L, A, B, H].into_iter().try_for_each(|query| {
                streams.main.run(None, |main| key.try_to_cache(main, query))
            })?;
            key.log_streaming();
        }
        Ok(key)
    }

    /// Prepares for work on the main stream: grows the workspace and caches the queries that fit by
    /// now. With `pinning=per-proof`, the result keeps the host's points page-locked until dropped.
    pub(crate) fn prepare(
        &self,
        main: &mut PriorityStream,
    ) -> Result<Option<HostRegistration<'a>>> {
        self.lease.touch();
        self.fit_workspace(main)?;
        [L, A, B, H].into_iter().try_for_each(|query| self.try_to_cache(main, query))?;
        self.log_streaming();
        let per_proof = self.workspace_guard.cuda.options.pinning == Pinning::PerProof
            && self.has_streamed_query();
        Ok(per_proof.then(|| HostRegistration::new(&main.gpu, &points(&self.host)).ok()).flatten())
    }

    fn fit_workspace(&self, main: &mut PriorityStream) -> Result<()> {
        let cuda = self.workspace_guard.cuda;
        cuda.device_keys
            .fit_workspace(main, &self.lease)?
            .then_some(())
            .ok_or_else(|| self.lease.requirements.out_of_memory(cuda))
    }

    fn try_to_cache(&self, main: &mut PriorityStream, query: usize) -> Result<()> {
        if !self.lease.is_streamed(query) {
            return Ok(());
        }
        let buffer =
            self.workspace_guard.cuda.device_keys.allocate_query(main, &self.lease, query)?;
        buffer.map_or(Ok(()), |buffer| self.cache(main, query, buffer))
    }

    fn cache(&self, stream: &mut PriorityStream, query: usize, buffer: Buffer) -> Result<()> {
        let points = points(&self.host)[query];
        match self.pinned {
            Some(Ok(_)) => stream.compute.upload(buffer.span(), points, || ())?,
            _ => stream.upload(&self.workspace_guard.cuda.pool, buffer.span(), points)?,
        }
        self.lease.cache(query, buffer);
        Ok(())
    }

    fn has_streamed_query(&self) -> bool {
        (H..=B).any(|query| self.lease.is_streamed(query))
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
            if let Some(Err(error)) = &self.pinned {
                logger.log(
                    Level::WARN,
                    format_args!("the key cannot be pinned, and streams slowly: {error}"),
                );
            }
        });
    }
}

/// The bytes of H, L, A and B.
fn points<'a>(Key { points, .. }: &Key<'a>) -> [&'a [u8]; 4] {
    let [h, l, a] = [points.h, points.l, points.a].map(|query| cast_slice(query.as_slice()));
    [h, l, a, cast_slice(points.b.as_slice())]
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
                stream.resize(stream.capacity().min(device_keys.largest_workspace(only_small)))
            });
        }
    }
}

#[cfg(test)]
mod tests;
