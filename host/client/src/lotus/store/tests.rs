use std::os::unix::fs::PermissionsExt;

use super::*;

const NAME: &str = "1000-9-67e55044-10b1-426f-9247-bb680e5fe0c8.SealCommit2.f01000.v1";

fn open(folder: &Path) -> Store {
    Store::open(Some(folder.into())).unwrap()
}

fn claim(folder: &Path) -> Vec<Claimed> {
    open(folder).claim_abandoned("f01000").unwrap().into_iter().map(Result::unwrap).collect()
}

/// Format 1, as it was released. Every later release must read this.
#[test]
fn the_first_format_is_read_and_any_damage_is_found() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    let file = |message: &[u8]| {
        [blake2b_simd::blake2b(&[NAME.as_bytes(), message].concat()).as_bytes(), message].concat()
    };
    let read = |bytes: &[u8]| {
        fs::write(folder.join(NAME), bytes).unwrap();
        claim(folder).pop().unwrap().1
    };
    let request = read(&file(b"\x0a\x05\x10\x01\x52\x01x"));
    assert!(matches!(request, Some(Record::Request(it)) if it.vanilla_proof == b"x"));
    let failure = read(&file(b"\x1a\x06\x08\x65\x12\x02no"));
    assert!(matches!(failure, Some(Record::Failure(it)) if it.code == 101 && it.message == "no"));
    let proof = file(b"\x12\x02ok");
    assert!(matches!(read(&proof), Some(Record::Proof(it)) if it == b"ok"));

    for index in 0..proof.len() {
        let mut flipped = proof.clone();
        flipped[index] ^= 1;
        assert!(read(&flipped).is_none() && read(&proof[..index]).is_none(), "{index}");
    }
}

#[test]
fn a_call_has_one_worker_at_a_time_and_only_its_user_can_read_it() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = &temporary.path().join("calls");
    let first = open(folder);
    let mut entry = first.new_entry(Name::parse(NAME).unwrap().0);
    for record in [Record::Request(Box::default()), Record::Proof(vec![1])] {
        first.save(&mut entry, &record).unwrap();
        assert!(claim(folder).is_empty() && first.count_abandoned(None).unwrap() == 0);
    }
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(folder), mode(&folder.join(NAME))), (0o700, 0o600));

    drop(entry);
    let counts =
        [None, Some("f01000"), Some("f01001")].map(|it| first.count_abandoned(it).unwrap());
    assert_eq!(counts, [1, 1, 0]);
    let (entry, record) = claim(folder).pop().unwrap();
    assert!(matches!(record, Some(Record::Proof(it)) if it == [1]) && claim(folder).is_empty());
    open(folder).remove(entry).unwrap();
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[test]
fn what_another_miner_release_or_program_has_written_is_left_alone() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    let others = [
        NAME.replace("f01000", "f01001"),
        NAME.replace("f01000", "t01000"),
        NAME.replace(".v1", ".v2"),
        NAME.replace("1000-9", "1000-09"),
        format!("{NAME}.bak"),
        "notes.old.partial".into(),
    ];
    let own_partial = format!("{NAME}.aB3dE6.partial");
    for name in others.iter().chain([&own_partial]) {
        fs::write(folder.join(name), "").unwrap();
    }
    std::os::unix::fs::symlink(&others[0], folder.join(NAME)).unwrap();

    open(folder).remove_partial_files();
    assert!(claim(folder).is_empty() && !folder.join(own_partial).exists());
    assert_eq!(folder.read_dir().unwrap().count(), others.len() + 1);
}

#[test]
fn a_write_is_refused_at_once_where_the_disk_lacks_room() {
    let temporary = tempfile::tempdir().unwrap();
    let store = open(temporary.path());
    store.require_room(1).unwrap();
    assert_eq!(store.require_room(u64::MAX).unwrap_err().kind(), ErrorKind::StorageFull);
}
