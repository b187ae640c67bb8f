use super::*;
use crate::card::Cuda;
use crate::driver::mock;
use crate::memory::host_query::{A, B, H, L};
use crate::testing::{held_bytes, open};

/// The size of each query of a test's keys.
const UNIT: usize = 1 << 20;
/// Values for [`add_key`]'s `last_used`, in hours from now. A time in the future keeps a key busy
/// however slowly the test runs.
const BUSY: i32 = 1;
const IDLE: i32 = -1;

fn requirements(min_workspace: usize, workspace: usize, is_small: bool) -> Requirements {
    Requirements { queries: [UNIT; 4], min_workspace, workspace, is_small, ..Default::default() }
}

/// Registers a key with all four queries cached.
fn add_key(cuda: &Cuda, is_small: bool, last_used: i32) -> KeyLease<'_> {
    let key = cuda.device_keys.register(requirements(0, 0, is_small));
    (H..=B).for_each(|query| key.cache(query, Buffer::new(&cuda.gpu, UNIT).unwrap()));
    let hours = Duration::from_secs(3600) * last_used.unsigned_abs();
    *lock(&key.last_used) =
        if last_used < 0 { Instant::now() - hours } else { Instant::now() + hours };
    key
}

fn cached(key: &DeviceKey) -> Vec<usize> {
    (H..=B).filter(|&query| !key.is_streamed(query)).collect()
}

/// Whether a new key gets memory for a query of `bytes`.
fn can_cache(cuda: &Cuda, bytes: usize) -> bool {
    let key = cuda.device_keys.register(Requirements { queries: [bytes; 4], ..Default::default() });
    let buffer = cuda.streams.main.run(None, |main| cuda.device_keys.allocate_query(main, &key, L));
    buffer.unwrap().is_some()
}

/// The size of the workspace that a new key gets, or `None` if its minimum does not fit.
fn fit(cuda: &Cuda, min_workspace: usize, workspace: usize) -> Option<usize> {
    let key = cuda.device_keys.register(requirements(min_workspace, workspace, false));
    let work = |main: &mut PriorityStream| {
        Ok(cuda.device_keys.fit_workspace(main, &key)?.then(|| main.capacity()))
    };
    cuda.streams.main.run(None, work).unwrap()
}

#[test]
fn eviction_takes_the_least_recently_used_key_first_and_h_first() {
    let cuda = open(8 * UNIT, &[]);
    let newer = add_key(&cuda, false, IDLE);
    let older = add_key(&cuda, false, 2 * IDLE);
    assert!(can_cache(&cuda, UNIT));
    assert_eq!([cached(&older), cached(&newer)], [vec![L, A, B], vec![H, L, A, B]]);
    assert!(can_cache(&cuda, 6 * UNIT));
    assert_eq!([cached(&older), cached(&newer)], [vec![], vec![A, B]]);
}

#[test]
fn a_query_evicts_no_busy_or_small_key_and_nothing_in_vain() {
    let cuda = open(12 * UNIT, &[]);
    let keys =
        [add_key(&cuda, false, BUSY), add_key(&cuda, true, 2 * IDLE), add_key(&cuda, false, IDLE)];
    let counts = || keys.each_ref().map(|key| cached(key).len());
    assert!(!can_cache(&cuda, 4 * UNIT + 1));
    assert_eq!(counts(), [4, 4, 4]);
    assert!(can_cache(&cuda, 4 * UNIT));
    assert_eq!(counts(), [4, 4, 0]);
}

#[test]
fn a_key_does_not_evict_itself_for_a_query() {
    let cuda = open(4 * UNIT, &[]);
    let key = add_key(&cuda, false, IDLE);
    let buffer = cuda.streams.main.run(None, |main| cuda.device_keys.allocate_query(main, &key, H));
    assert!(buffer.unwrap().is_none());
}

#[test]
fn using_a_key_moves_it_to_the_end_of_the_eviction_order() {
    let cuda = open(8 * UNIT, &[]);
    let keys = [add_key(&cuda, false, 2 * IDLE), add_key(&cuda, false, IDLE)];
    keys[0].touch();
    assert!(can_cache(&cuda, UNIT));
    assert_eq!(keys.each_ref().map(|key| cached(key).len()), [4, 3]);
}

#[test]
fn the_workspace_evicts_idle_keys_for_speed_and_busy_keys_only_for_its_minimum() {
    let cuda = open(12 * UNIT, &[]);
    let keys =
        [add_key(&cuda, false, IDLE), add_key(&cuda, false, BUSY), add_key(&cuda, true, IDLE)];
    let counts = || keys.each_ref().map(|key| cached(key).len());
    assert_eq!(fit(&cuda, UNIT, 2 * UNIT), Some(2 * UNIT));
    assert_eq!(counts(), [2, 4, 4]);
    assert_eq!(fit(&cuda, UNIT, 20 * UNIT), Some(4 * UNIT));
    assert_eq!(counts(), [0, 4, 4]);
    assert_eq!(fit(&cuda, 5 * UNIT, 20 * UNIT), Some(5 * UNIT));
    assert_eq!(counts(), [0, 3, 4]);
    assert_eq!(fit(&cuda, 9 * UNIT, 20 * UNIT), None);
    assert_eq!(cached(&keys[2]).len(), 4);
}

#[test]
fn the_workspace_is_reallocated_only_for_a_real_gain() {
    let cuda = open(8 * UNIT, &[]);
    assert_eq!(fit(&cuda, UNIT, 20 * UNIT), Some(8 * UNIT));
    mock::set_free_bytes(UNIT);
    assert_eq!(fit(&cuda, UNIT, 20 * UNIT), Some(8 * UNIT));
    assert_eq!(fit(&cuda, UNIT, 9 * UNIT), Some(9 * UNIT));
    mock::set_free_bytes(2 * UNIT + 1);
    assert_eq!(fit(&cuda, UNIT, 20 * UNIT), Some(11 * UNIT));
}

#[test]
fn reserved_memory_goes_to_no_query_and_no_workspace_until_it_is_released() {
    let cuda = open(4 * UNIT, &[]);
    let reservation = cuda.device_keys.reserve(3 * UNIT);
    assert!(!can_cache(&cuda, UNIT + 1));
    assert_eq!(fit(&cuda, UNIT, 4 * UNIT), Some(UNIT));
    drop(reservation);
    assert!(can_cache(&cuda, 3 * UNIT));
}

#[test]
fn reclaiming_evicts_queries_before_the_workspace() {
    let cuda = open(10 * UNIT, &[]);
    let large = add_key(&cuda, false, BUSY);
    let _small = add_key(&cuda, true, IDLE);
    let _owner = cuda.device_keys.register(requirements(2 * UNIT, 2 * UNIT, false));
    fit(&cuda, 2 * UNIT, 2 * UNIT).unwrap();
    let reclaim = |bytes| {
        let _reservation = cuda.device_keys.reserve(bytes);
        cuda.streams.main.run(None, |main| cuda.device_keys.reclaim_reserved(main)).unwrap();
        (cached(&large), held_bytes(&cuda) / UNIT)
    };
    assert_eq!(reclaim(3 * UNIT / 2), (vec![A, B], 8));
    assert_eq!(reclaim(5 * UNIT), (vec![], 4));
}

#[test]
fn without_presize_the_unallocated_workspaces_stay_free() {
    let cuda = open(6 * UNIT, &[("presize", "off")]);
    let _small = cuda.device_keys.register(requirements(UNIT, UNIT, true));
    let _owner = cuda.device_keys.register(requirements(UNIT, 3 * UNIT, false));
    assert_eq!(fit(&cuda, UNIT, 3 * UNIT), Some(3 * UNIT));
    assert_eq!(held_bytes(&cuda), 0);
    assert!(can_cache(&cuda, 2 * UNIT));
    assert!(!can_cache(&cuda, 2 * UNIT + 1));
}

#[test]
fn non_evictable_memory_counts_shared_parts_once_and_ends_with_the_lease() {
    let cuda = open(0, &[]);
    let keys = &cuda.device_keys;
    let sized = |ntt, is_small| Requirements {
        is_small,
        tables: 1,
        ntt,
        queries: [100; 4],
        workspace: 1000,
        ..Default::default()
    };
    let _large = [(); 2].map(|()| keys.register(sized(10, false)));
    let small = [(); 2].map(|()| keys.register(sized(20, true)));
    assert_eq!(keys.non_evictable_bytes(40), 4 + 30 + 800 + 1000);
    drop(small);
    assert_eq!(keys.non_evictable_bytes(40), 2 + 10);
    assert_eq!(keys.non_evictable_bytes(10), 2);
}
