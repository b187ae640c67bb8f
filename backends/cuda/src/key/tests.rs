use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

use proofbay_plugin_api::Backend;

use super::*;
use crate::driver::{PAGE, mock};
use crate::memory::requirements::HEADROOM;
use crate::options::Twiddles;
use crate::testing::{TestKey, held_bytes, open};

const PAGE_LOCK: &str = "cuMemHostRegister_v2";
/// An empty table still allocates one byte from the driver, which no footprint counts. This covers those
/// bytes.
const SLACK: usize = 16;

fn streamed(key: &LoadedKey<'_>) -> Vec<usize> {
    (H..=B).filter(|&query| key.lease.is_streamed(query)).collect()
}

#[test]
fn the_workspace_comes_first_and_then_l_a_b_and_h() {
    let key = TestKey::new(1 << 12);
    let requirements = key.requirements(&[]);
    assert!(key.requirements_within(requirements.workspace, &[]).twiddles == Twiddles::Stored);
    for expected in [&[][..], &[H], &[H, B], &[H, A, B], &[H, L, A, B]] {
        let missing: usize = expected.iter().map(|&query| requirements.queries[query]).sum();
        let cuda = open(requirements.full_bytes() - missing, &[]);
        let loaded = cuda.load_key(key.key()).unwrap();
        assert_eq!(streamed(&loaded), expected);
        assert_eq!(
            cuda.streams.main.run(None, |main| Ok(main.capacity())),
            Ok(requirements.workspace)
        );
    }
}

#[test]
fn a_streamed_query_is_cached_once_memory_is_free() {
    let key = TestKey::new(1 << 12);
    let requirements = key.requirements_within(0, &[]);
    let cuda = open(requirements.min_bytes(), &[]);
    let loaded = cuda.load_key(key.key()).unwrap();
    assert_eq!(streamed(&loaded), [H, L, A, B]);
    mock::set_free_bytes(requirements.full_bytes());
    key.prove(&cuda, &loaded, 1).unwrap();
    assert_eq!(streamed(&loaded), []);
}

#[test]
fn only_a_large_key_is_page_locked_and_either_gives_all_memory_back() {
    let key = TestKey::new(1 << 10);
    let full = key.requirements(&[]).full_bytes();
    for (free_bytes, is_small) in [(4 * full, true), (4 * full - 1, false)] {
        let cuda = open(free_bytes, &[]);
        let calls = mock::record(|| {
            assert_eq!(cuda.load_key(key.key()).unwrap().lease.requirements.is_small, is_small)
        });
        assert_eq!(calls.contains(&PAGE_LOCK), !is_small);
        assert_eq!(held_bytes(&cuda), 0);
    }
}

fn load_mapped<'a>(cuda: &'a Cuda, key: &'a TestKey, lockable_bytes: usize) -> LoadedKey<'a> {
    let mut loading = Loading::default();
    loading.lockable_bytes = lockable_bytes as u64;
    cuda.load_key_with(key.key(), None, &loading).unwrap()
}

#[test]
fn of_a_mapped_key_only_what_streams_is_page_locked_and_only_as_far_as_allowed() {
    let key = TestKey::new(1 << 12);
    let requirements = key.requirements(&[]);
    let h = requirements.queries[H];
    let is_locked =
        |bytes: usize| (bytes.saturating_sub(2 * PAGE)..=bytes).contains(&mock::locked_bytes());
    for allowed in [0, h / 2, h, 100 * h] {
        let cuda = open(requirements.full_bytes() - h, &[]);
        let loaded = load_mapped(&cuda, &key, allowed);
        assert!(streamed(&loaded) == [H] && is_locked(allowed.min(h)), "{allowed}");
        key.prove(&cuda, &loaded, 1).unwrap();
        mock::set_free_bytes(h);
        key.prove(&cuda, &loaded, 1).unwrap();
        assert!(streamed(&loaded).is_empty() && is_locked(0));
    }
}

#[test]
fn loading_tells_its_progress_and_can_be_cancelled() {
    let key = TestKey::new(1 << 10);
    let cuda = open(1 << 30, &[]);
    let cancel = AtomicBool::new(false);
    let listener = |done, total| cancel.store(2 * done >= total, Ordering::Relaxed);
    let error =
        cuda.load_key_with(key.key(), None, &Loading::new(&cancel, &listener)).err().unwrap();
    assert_eq!((error.class, held_bytes(&cuda)), (ErrorClass::CANCELLED, 0));
}

#[test]
fn page_locking_comes_after_the_reservation_and_before_the_workspace() {
    let key = TestKey::new(1 << 12);
    let requirements = key.requirements(&[]);
    let cuda = Rc::new(open(requirements.full_bytes(), &[]));
    let seen = Rc::new(Cell::new(None));
    let hook = {
        let cuda = cuda.clone();
        let seen = seen.clone();
        move |name| {
            if name == PAGE_LOCK {
                seen.set(Some((cuda.device_keys.reserved_bytes(), held_bytes(&cuda))));
            }
            None
        }
    };
    mock::with_hook(hook, || cuda.load_key(key.key())).unwrap();
    let (reserved, held) = seen.get().unwrap();
    assert_eq!(reserved, 0);
    assert!(held <= requirements.tables + requirements.ntt);
}

#[test]
fn a_key_that_cannot_fit_beside_another_is_refused_before_any_work() {
    let first = TestKey::new(1 << 12);
    let second = TestKey::new(1 << 13);
    let second_least = second.requirements(&[]).least;
    let Requirements { tables, ntt, .. } = first.requirements_within(second_least, &[]);
    let both = tables + ntt + second_least;
    for (free_bytes, fits) in [(both + SLACK, true), (both - 1, false)] {
        let cuda = open(free_bytes, &[]);
        let _first = cuda.load_key(first.key()).unwrap();
        let calls = mock::record(|| {
            let class = cuda.load_key(second.key()).err().map(|error| error.class);
            assert_eq!(class, (!fits).then_some(ErrorClass::OUT_OF_MEMORY));
        });
        assert_eq!(calls.contains(&PAGE_LOCK), fits);
        assert_eq!(calls.contains(&"cuMemFree_v2"), fits);
    }
}

#[test]
fn keys_of_one_size_share_their_ntt_tables_and_workspace() {
    let key = TestKey::new(1 << 12);
    let requirements = key.requirements_within(0, &[]);
    let cuda = open(requirements.min_bytes() + requirements.tables + SLACK, &[]);
    let loaded = [(); 2].map(|()| cuda.load_key(key.key()).unwrap());
    assert!(Arc::ptr_eq(&loaded[0].ntt, &loaded[1].ntt));
    loaded.iter().for_each(|loaded| key.prove(&cuda, loaded, 1).unwrap());
}

#[test]
fn tracks_take_only_spare_memory_and_give_it_up_for_a_query() {
    let options = [("overlap", "2")];
    let key = TestKey::new(1 << 21);
    let own = key.requirements(&options);
    let capacity = |cuda: &Cuda| cuda.streams.main.run(None, |main| Ok(main.capacity())).unwrap();
    assert!(!own.is_small && own.overlapped > own.workspace);

    let cuda = open(own.full_bytes() + HEADROOM, &options);
    let loaded = cuda.load_key(key.key()).unwrap();
    assert_eq!(capacity(&cuda), own.workspace);
    mock::set_free_bytes(own.overlapped + HEADROOM);
    key.prove(&cuda, &loaded, 3).unwrap();
    assert_eq!(capacity(&cuda), own.overlapped);
    assert!(held_bytes(&cuda) <= cuda.footprint(&key.key().circuit).unwrap().device_bytes as usize);

    mock::set_free_bytes(2 * own.tables);
    let other = cuda.load_key(key.key()).unwrap();
    assert!(
        capacity(&cuda) == own.workspace
            && !other.lease.is_streamed(L)
            && streamed(&loaded).is_empty()
    );
}
