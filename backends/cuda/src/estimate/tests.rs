use proofbay_plugin_api::Backend;

use super::*;
use crate::driver::mock;
use crate::testing::{TestKey, held_bytes, open};

#[test]
fn a_query_on_the_host_moves_from_the_device_footprint_to_the_host_footprint() {
    let key = TestKey::new(1024);
    let on_card = key.requirements(&[]);
    let on_host = key.requirements(&[("b_g2", "cpu")]);
    assert_eq!(on_card.queries, [1023 * 96, 1023 * 96, 1024 * 96, 1024 * 192]);
    assert_eq!(on_card.footprint().device_bytes - on_host.footprint().device_bytes, 1024 * 192);
    assert!(on_host.footprint().host_bytes > on_card.footprint().host_bytes);
}

#[test]
fn the_full_footprint_is_what_a_loaded_key_holds() {
    let key = TestKey::new(1 << 14);
    let full = key.requirements(&[]).full_bytes();
    let cuda = open(full, &[]);
    let loaded = cuda.load_key(key.key()).unwrap();
    assert!((0..4).all(|query| !loaded.lease.is_streamed(query)));
    // The footprint rounds each table up to the alignment.
    assert!((full - 8192..=full).contains(&held_bytes(&cuda)));
}

#[test]
fn the_footprint_of_a_small_key_covers_an_ordinary_call() {
    let key = TestKey::new(1 << 14);
    let cuda = open(16 << 30, &[]);
    let claimed = cuda.footprint(&key.key().circuit).unwrap().device_bytes as usize;
    let loaded = cuda.load_key(key.key()).unwrap();
    key.prove(&cuda, &loaded, 1).unwrap();
    assert!(loaded.lease.requirements.is_small);
    assert!((claimed - 8192..=claimed).contains(&held_bytes(&cuda)));
}

#[test]
fn only_a_small_key_on_a_roomy_card_gets_multiples_and_only_within_their_share() {
    let key = TestKey::new(1 << 18);
    let plain = key.requirements(&[]);
    let points: usize = plain.queries.iter().sum();
    let within = |usable| key.requirements_within(usable, &[("multiples", "17")]);
    assert_eq!(within(TIGHT_CARD - 1).multiples, 1);
    for multiples in [3, 4, 17] {
        let usable = MULTIPLES_SHARE * (multiples - 1) * points;
        assert_eq!(within(usable).queries, plain.queries.map(|bytes| multiples * bytes));
        assert_eq!(within(usable).least, plain.least);
        assert_eq!(within(usable - 1).multiples, multiples - 1);
    }
    assert_eq!(within(usize::MAX).multiples, 17);
    assert_eq!(TestKey::new(1 << 22).requirements_within(usize::MAX, &[]).multiples, 1);
}

#[test]
fn the_least_footprint_proves_and_one_byte_less_is_refused() {
    let settings = [
        ("presize", "on"),
        ("presize", "off"),
        ("additions", "affine"),
        ("buckets", "affine"),
        ("window", "9"),
    ];
    for (size, option) in
        [64, 1 << 12].into_iter().flat_map(|size| settings.map(|option| (size, option)))
    {
        let key = TestKey::new(size);
        let least = key.requirements(&[option]).footprint().least_device_bytes as usize;
        let cuda = open(least - 1, &[option]);
        let error = cuda.load_key(key.key()).err().unwrap();
        assert_eq!(error.class, ErrorClass::OUT_OF_MEMORY);
        assert!(error.message.contains(&format!("({least} bytes)")), "{error}");

        let cuda = open(least, &[option]);
        let loaded = cuda.load_key(key.key()).unwrap();
        for batch in [1, 3] {
            assert_eq!(key.prove(&cuda, &loaded, batch), Ok(()), "{size} rows, {option:?}");
        }
    }
}

#[test]
fn a_card_that_can_never_hold_a_key_says_so_before_it_is_loaded() {
    let small = TestKey::new(64);
    let large = TestKey::new(1 << 16);
    let least = large.requirements(&[]).least;
    let cuda = open(least, &[]);
    mock::remove_other_programs();
    assert!(cuda.footprint(&large.key().circuit).is_ok());

    let _small = cuda.load_key(small.key()).unwrap();
    let error = cuda.footprint(&large.key().circuit).unwrap_err();
    let numbers =
        format!("({least} bytes) on the card, which can give it {}, less", ByteSize(least as u64));
    assert_eq!(error.class, ErrorClass::UNSUPPORTED);
    assert!(error.message.contains(&numbers) && error.message.contains("larger card"), "{error}");
    assert_eq!(cuda.load_key(large.key()).err(), Some(error));
}

/// The host compares `least_device_bytes` with the device's memory to decide whether such a shortage is
/// temporary.
#[test]
fn beside_another_program_and_a_small_key_the_figures_add_up() {
    let small = TestKey::new(64);
    let large = TestKey::new(1 << 16);
    let least = large.requirements(&[]).least;
    let cuda = open(least + 1000, &[]);
    let _small = cuda.load_key(small.key()).unwrap();
    let kept = cuda.device_keys.small_key_bytes();

    let error = cuda.load_key(large.key()).err().unwrap();
    let [missing, room, usable, kept] =
        [kept - 1000, least + 1000 - kept, least + 1000, kept].map(|bytes| ByteSize(bytes as u64));
    let figures = format!(
        "({least} bytes) on the card, which is {missing} more than the {room} left for it: all keys together can have {usable}, and other keys keep {kept};"
    );
    assert_eq!(error.class, ErrorClass::OUT_OF_MEMORY);
    assert!(error.message.contains(&figures), "{error}");
    let footprint = cuda.footprint(&large.key().circuit).unwrap();
    assert!(footprint.least_device_bytes > cuda.memory().unwrap().free_bytes);
}

#[test]
fn too_low_a_memory_limit_is_not_worth_retrying() {
    let cuda = open(1 << 30, &[("memory_limit", "1KB")]);
    let error = cuda.load_key(TestKey::new(64).key()).err().unwrap();
    assert_eq!(error.class, ErrorClass::UNSUPPORTED);
    assert!(error.message.contains("raise memory_limit"), "{error}");
}

#[test]
fn a_large_key_needs_less_than_two_columns_beside_its_witness() {
    let key = TestKey::new(1 << 20);
    let column = scalar_bytes(1 << 20);
    let [_, streamed_witness] = dense_bytes(&key.key().circuit);
    assert_eq!(key.requirements(&[]).min_workspace, streamed_witness + column + column / 2);
}
