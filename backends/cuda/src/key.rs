//! A loaded key: its circuit and tables on the card, and its queries there or on the host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once, Weak};

use bytemuck::cast_slice;
use bytesize::ByteSize;
use proofbay_plugin_api::{Error, ErrorClass, Key, Level, Result};

use crate::Cuda;
use crate::driver::{Buffer, Registration};
use crate::lane::Lane;
use crate::needs::Needs;
use crate::options::Pinning;
use crate::queue::lock;
use crate::quotient::Transforms;
use crate::residence::Tenant;
use crate::tables::{Loader, Tables};

/// The queries' numbers.
pub(crate) const H: usize = 0;
pub(crate) const L: usize = 1;
pub(crate) const A: usize = 2;
pub(crate) const B: usize = 3;

/// The most that a small key takes with its working memory, if the card has four times as much.
const SMALL_BYTES: usize = 3 << 29;

/// The transforms that some key is using, by their size.
pub(crate) type Domains = Mutex<BTreeMap<usize, Weak<Transforms>>>;

pub(crate) struct LoadedKey<'a> {
    pub(crate) host: Key<'a>,
    pub(crate) tables: Tables,
    pub(crate) transforms: Arc<Transforms>,
    pub(crate) tenant: Arc<Tenant>,
    /// The host's points, unless the key is small. Pinning takes seconds, which a proof with a
    /// deadline must not pay on finding that another key has taken its place.
    pinned: Option<Result<Registration<'a>>>,
    streaming_notice: Once,
    /// Dropped last, when the key is no longer a tenant.
    departure: Departure<'a>,
}

impl<'a> LoadedKey<'a> {
    pub(crate) fn load(cuda: &'a Cuda, host: Key<'a>) -> Result<Self> {
        let needs = Needs::of(cuda, &host.circuit);
        let explain = |error: Error| {
            if error.class == ErrorClass::OUT_OF_MEMORY { needs.shortage(cuda) } else { error }
        };
        Self::try_load(cuda, host, needs).map_err(explain)
    }

    fn try_load(cuda: &'a Cuda, host: Key<'a>, needs: Needs) -> Result<Self> {
        let (Cuda { gpu, lanes, residence, .. }, departure) = (cuda, Departure(cuda));
        let (memory, size) = (gpu.memory()?, host.circuit.domain_size());
        let usable = (memory.held_bytes + memory.free_bytes) as usize;
        if needs.least() > usable {
            return Err(needs.shortage(cuda));
        }
        let (is_small, shared) = (
            needs.whole() <= SMALL_BYTES.min(usable / 4),
            lock(&cuda.domains).get(&size).and_then(Weak::upgrade),
        );
        let fixed = if is_small {
            needs.whole()
        } else {
            needs.tables + if shared.is_some() { 0 } else { needs.transforms }
        };
        let promise = residence.promise(fixed);
        // With room to spare, a small key does not wait for the running call.
        let unheld = if cuda.options.presize { 0 } else { 2 * residence.largest_workspace(false) };
        if gpu.free_bytes()? < fixed + unheld {
            lanes.main.run(None, |main| residence.keep_promises(main))?;
        }

        let transforms =
            shared.map_or_else(|| Transforms::load(Loader::new(cuda), size).map(Arc::new), Ok)?;
        lock(&cuda.domains).insert(size, Arc::downgrade(&transforms));
        let (tables, tenant) =
            (Tables::load(Loader::new(cuda), &host.circuit)?, residence.register(needs, is_small));
        let pinned = (!is_small && cuda.options.pinning == Pinning::Pool)
            .then(|| Registration::new(gpu, &points(&host)));
        let streaming_notice = Once::new();
        let key = Self { host, tables, transforms, tenant, pinned, streaming_notice, departure };
        if is_small {
            for query in (H..=B).filter(|&query| key.tenant.streams(query)) {
                lanes.aside(|lane| {
                    key.cache(lane, query, Buffer::new(gpu, needs.queries[query])?)
                })?;
            }
            lanes.express.run(None, |lane| lane.resize(residence.largest_workspace(true)))?;
        } else {
            drop(promise);
            // A turn for each query, so that another key's calls can come between them.
            lanes.main.run(None, |main| key.fit_workspace(main))?;
            [L, A, B, H]
                .into_iter()
                .try_for_each(|query| lanes.main.run(None, |main| key.try_to_cache(main, query)))?;
            key.tell_of_streaming();
        }
        Ok(key)
    }

    /// Gets ready for a turn on the main lane, with as much on the card as there is room for by now.
    /// The result keeps the host's points pinned, where that is for one call only.
    pub(crate) fn settle(&self, main: &mut Lane) -> Result<Option<Registration<'a>>> {
        self.tenant.touch();
        self.fit_workspace(main)?;
        [L, A, B, H].into_iter().try_for_each(|query| self.try_to_cache(main, query))?;
        self.tell_of_streaming();
        let per_proof = self.departure.0.options.pinning == Pinning::PerProof && self.streams();
        Ok(per_proof.then(|| Registration::new(&main.gpu, &points(&self.host)).ok()).flatten())
    }

    fn fit_workspace(&self, main: &mut Lane) -> Result<()> {
        let cuda = self.departure.0;
        cuda.residence
            .fit_workspace(main, &self.tenant)?
            .then_some(())
            .ok_or_else(|| self.tenant.needs.shortage(cuda))
    }

    fn try_to_cache(&self, main: &mut Lane, query: usize) -> Result<()> {
        if !self.tenant.streams(query) {
            return Ok(());
        }
        let place = self.departure.0.residence.place_for(main, &self.tenant, query)?;
        place.map_or(Ok(()), |place| self.cache(main, query, place))
    }

    fn cache(&self, lane: &mut Lane, query: usize, place: Buffer) -> Result<()> {
        let points = points(&self.host)[query];
        match self.pinned {
            Some(Ok(_)) => lane.stream.upload(place.span(), points, || ())?,
            _ => lane.upload(&self.departure.0.pool, place.span(), points)?,
        }
        self.tenant.cache(query, place);
        Ok(())
    }

    fn streams(&self) -> bool {
        (H..=B).any(|query| self.tenant.streams(query))
    }

    fn tell_of_streaming(&self) {
        let (logger, queries) = (self.departure.0.logger, self.tenant.needs.queries);
        let streamed = (H..=B).filter(|&query| self.tenant.streams(query));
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

/// Gives back the working memory that only a key that has gone needed.
struct Departure<'a>(&'a Cuda);

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        let Cuda { lanes, residence, .. } = self.0;
        for (queue, only_small) in [(&lanes.express, true), (&lanes.main, false)] {
            let _ = queue.run(None, |lane| {
                lane.resize(lane.room().min(residence.largest_workspace(only_small)))
            });
        }
    }
}
