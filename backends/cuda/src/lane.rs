//! The card runs one ordinary call at a time, and beside it one that is critical and small. Each
//! has a lane: a stream, working memory and pinned buffers. Keys are loaded and made on a third.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytemuck::Pod;
use proofbay_plugin_api::{Call, Priority, Result};
use rayon::ThreadPool;
use rayon::prelude::*;

use crate::arena::Arena;
use crate::driver::{Buffer, Gpu, Pinned, Span, Stream};
use crate::options::{Options, Pinning};

/// The most working memory for which a critical call gets the express lane.
const EXPRESS_BYTES: usize = 1 << 30;
/// Each of a lane's two pinned buffers.
const STAGING_BYTES: usize = 32 << 20;
/// The pinned memory of all lanes.
pub(crate) const PINNED_BYTES: usize = 3 * 2 * STAGING_BYTES;
/// How often a call that waits for a lane looks at its cancel flag.
const CANCEL_POLL: Duration = Duration::from_millis(20);
/// Below this, the driver's own staging is as fast as pinning.
const SMALL_UPLOAD: usize = 1 << 16;

pub(crate) struct Lanes {
    main: Queue,
    express: Queue,
    side: Queue,
    /// The working memory that each loaded key needs.
    needs: Mutex<Vec<usize>>,
}

impl Lanes {
    pub(crate) fn new(gpu: &Arc<Gpu>, options: &Options) -> Result<Self> {
        let queue = |urgent| Lane::new(gpu, options, urgent).map(Queue::new);
        Ok(Self {
            main: queue(false)?,
            express: queue(true)?,
            side: queue(true)?,
            needs: Mutex::default(),
        })
    }

    /// Runs `work` on a lane with `bytes` of working memory, after every more urgent call.
    pub(crate) fn prove<T>(
        &self,
        call: &Call<'_>,
        bytes: usize,
        work: impl FnOnce(&mut Lane) -> Result<T>,
    ) -> Result<T> {
        let express = call.priority() >= Priority::CRITICAL && bytes <= EXPRESS_BYTES;
        (if express { &self.express } else { &self.main }).run(Some(call), work)
    }

    /// Runs `work`, which needs no working memory, without waiting for any proof.
    pub(crate) fn aside<T>(&self, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        self.side.run(None, work)
    }

    /// Notes that a key needs `bytes` of working memory, and takes it now, so that proofs do not
    /// fail for lack of it.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<()> {
        let mut needs = lock(&self.needs);
        needs.push(bytes);
        self.fit(&needs).inspect_err(|_| {
            needs.pop();
            let _ = self.fit(&needs);
        })
    }

    /// Undoes [`Self::reserve`].
    pub(crate) fn release(&self, bytes: usize) {
        let mut needs = lock(&self.needs);
        if let Some(index) = needs.iter().position(|&need| need == bytes) {
            needs.swap_remove(index);
        }
        let _ = self.fit(&needs);
    }

    fn fit(&self, needs: &[usize]) -> Result<()> {
        let largest =
            |limit| needs.iter().copied().filter(|&need| need <= limit).max().unwrap_or(0);
        self.main.run(None, |lane| lane.resize(largest(usize::MAX)))?;
        self.express.run(None, |lane| lane.resize(largest(EXPRESS_BYTES)))
    }

    /// The memory that [`Self::reserve`] takes for a first key.
    pub(crate) fn cost(bytes: usize) -> usize {
        if bytes <= EXPRESS_BYTES { 2 * bytes } else { bytes }
    }
}

/// A lane, with the calls that wait for it: the most urgent first, and then the oldest.
struct Queue {
    lane: Mutex<Lane>,
    line: Mutex<Line>,
    moved: Condvar,
}

#[derive(Default)]
struct Line {
    waiting: BTreeSet<(Reverse<Priority>, u64)>,
    tickets: u64,
    busy: bool,
}

impl Queue {
    fn new(lane: Lane) -> Self {
        Self { lane: Mutex::new(lane), line: Mutex::default(), moved: Condvar::new() }
    }

    /// Runs `work` when it is `call`'s turn. The backend's own work has no call, and goes first.
    fn run<T>(
        &self,
        call: Option<&Call<'_>>,
        work: impl FnOnce(&mut Lane) -> Result<T>,
    ) -> Result<T> {
        /// Lets the next call in, also after a panic.
        struct Turn<'a>(&'a Queue);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                lock(&self.0.line).busy = false;
                self.0.moved.notify_all();
            }
        }

        let mut line = lock(&self.line);
        line.tickets += 1;
        let place = (Reverse(call.map_or(Priority(u32::MAX), Call::priority)), line.tickets);
        line.waiting.insert(place);
        while line.busy || line.waiting.first() != Some(&place) {
            line = self
                .moved
                .wait_timeout(line, CANCEL_POLL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            if let Some(Err(cancelled)) = call.map(Call::check_cancelled) {
                line.waiting.remove(&place);
                self.moved.notify_all();
                return Err(cancelled);
            }
        }
        line.waiting.remove(&place);
        line.busy = true;
        drop(line);

        let (_turn, mut lane) = (Turn(self), lock(&self.lane));
        lane.gpu.bind()?;
        let outcome = work(&mut lane);
        // Whatever happened, no kernel outlives the call.
        let idle = lane.stream.wait();
        outcome.and_then(|output| idle.map(|()| output))
    }
}

pub(crate) struct Lane {
    pub(crate) stream: Stream,
    gpu: Arc<Gpu>,
    /// With the option `presize` off there is never any.
    workspace: Option<Buffer>,
    presize: bool,
    pinning: Pinning,
    staging: Option<[Pinned; 2]>,
}

impl Lane {
    fn new(gpu: &Arc<Gpu>, options: &Options, urgent: bool) -> Result<Self> {
        let staging = match options.pinning {
            Pinning::Pool => {
                Some([Pinned::new(gpu, STAGING_BYTES)?, Pinned::new(gpu, STAGING_BYTES)?])
            }
            Pinning::PerProof | Pinning::Off => None,
        };
        Ok(Self {
            stream: Stream::new(gpu, urgent)?,
            gpu: gpu.clone(),
            workspace: None,
            presize: options.presize,
            pinning: options.pinning,
            staging,
        })
    }

    /// The working memory for one proof.
    pub(crate) fn arena(&self) -> Arena {
        self.workspace
            .as_ref()
            .map_or_else(|| Arena::allocating(&self.gpu), |workspace| Arena::Cut(workspace.span()))
    }

    fn resize(&mut self, bytes: usize) -> Result<()> {
        if self.presize
            && self.workspace.as_ref().map_or(0, |workspace| workspace.span::<u8>().len) != bytes
        {
            self.workspace = None;
            self.workspace = (bytes > 0).then(|| Buffer::new(&self.gpu, bytes)).transpose()?;
        }
        Ok(())
    }

    /// Copies `source` to the start of `target`, and waits for that.
    pub(crate) fn upload<T: Pod>(
        &mut self,
        pool: &ThreadPool,
        target: Span<T>,
        source: &[T],
    ) -> Result<()> {
        let (target, source) = (target.cast::<u8>(), bytemuck::cast_slice::<T, u8>(source));
        let direct = || self.stream.upload(target, source, || ());
        let [front, back] = match &mut self.staging {
            _ if source.len() < SMALL_UPLOAD => return direct(),
            None if self.pinning == Pinning::PerProof => {
                return self.gpu.with_registered(source, direct);
            }
            None => return direct(),
            Some(staging) => staging.each_mut(),
        };
        // One buffer crosses the bus while the threads fill the other.
        let fill = |buffer: &mut Pinned, part: Option<&[u8]>| {
            const PIECE: usize = 1 << 19;
            let (buffer, part) = (buffer.bytes(), part.unwrap_or_default());
            pool.install(|| {
                buffer
                    .par_chunks_mut(PIECE)
                    .zip(part.par_chunks(PIECE))
                    .for_each(|(to, from)| to[..from.len()].copy_from_slice(from))
            });
        };
        let mut ahead = source.chunks(STAGING_BYTES);
        fill(front, ahead.next());
        for start in (0..source.len()).step_by(STAGING_BYTES) {
            let end = source.len().min(start + STAGING_BYTES);
            self.stream.upload(target.slice(start..end), &front.bytes()[..end - start], || {
                fill(back, ahead.next())
            })?;
            std::mem::swap(front, back);
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
