use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::database::{Database, FILE};
use super::owners::Claim;
use super::requests::Requests;
use super::*;

fn id(prefix: u32, number: usize) -> String {
    format!("{prefix:08x}-{number}")
}

fn job(prefix: u32, number: usize, state: &str) -> Job {
    Job { id: id(prefix, number), state: state.into(), error: "x".repeat(500), ..Job::default() }
}

fn config(folder: &Path) -> StateConfig {
    StateConfig {
        folder: folder.into(),
        is_named: true,
        history_bytes: 1 << 30,
        request_bytes: 1 << 30,
    }
}

fn counter() -> IntCounter {
    IntCounter::new("errors", "errors").unwrap()
}

fn writer(folder: &Path, prefix: u32) -> JobWriter {
    JobWriter::new(config(folder), prefix, counter())
}

/// The states of the jobs, newest first, as a command that reads the folder would see them.
fn states(folder: &Path, failed: bool) -> Vec<String> {
    let jobs = Archive::open(folder).unwrap().list(failed, usize::MAX).unwrap();
    jobs.into_iter().map(|job| job.state).collect()
}

#[test]
fn the_oldest_jobs_and_requests_go_at_their_limits() {
    const LIMIT: u64 = 100_000;
    let folder = tempfile::tempdir().unwrap();
    let database = Database::create(folder.path()).unwrap();
    (0..1000).for_each(|number| database.put(&job(0, number, "failed"), LIMIT).unwrap());
    let kept = Archive::new(folder.path(), database).list(true, 1000).unwrap();
    assert!((50..200).contains(&kept.len()) && kept[0].id == id(0, 999), "{}", kept.len());
    assert!(folder.path().join(FILE).metadata().unwrap().len() <= LIMIT);

    let mut requests = Requests::new(folder.path());
    let ids = [id(0, 1), id(0, 2), id(0, 3), id(0, 4), "../5".into()];
    for (id, bytes) in ids.iter().zip([40_000, 40_000, 40_000, 100_001, 1]) {
        requests.write(id, &vec![0; bytes], LIMIT).unwrap();
    }
    assert_eq!(ids.map(|id| requests.has(&id)), [false, true, true, false, false]);
    let mode = |name| folder.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["requests", "requests/00000000-2.json", FILE].map(mode), [0o700, 0o600, 0o600]);
}

#[test]
fn the_quota_counts_and_deletes_only_the_requests_of_jobs() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join("requests").join(name);
    fs::create_dir_all(path("0badcafe-8.json")).unwrap();
    std::os::unix::fs::symlink("notes.txt", path("0badcafe-9.json")).unwrap();
    let others =
        ["notes.txt", "2024-01.json", "face.json", "0badcafe-1.json.bak", "0BADCAFE-1.json"];
    others.iter().for_each(|name| fs::write(path(name), [0; 50_000]).unwrap());

    // Each write uses a new `Requests`, as a restarted daemon would, and so must find the earlier requests by
    // listing the folder.
    for number in 1..=3 {
        Requests::new(folder.path()).write(&id(1, number), &[0; 40_000], 100_000).unwrap();
    }
    let requests = Requests::new(folder.path());
    assert_eq!([1, 2, 3].map(|number| requests.has(&id(1, number))), [false, true, true]);
    assert_eq!(path("").read_dir().unwrap().count(), others.len() + 4);
}

/// Schema 1, as it was released. Every later release must open this.
#[test]
fn the_first_schema_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let connection = rusqlite::Connection::open(folder.path().join(FILE)).unwrap();
    connection.execute_batch(include_str!("schema_1.sql")).unwrap();
    assert_eq!(states(folder.path(), true), ["interrupted", "failed"]);
    let database = Database::create(folder.path()).unwrap();

    let stored: String = connection
        .query_row("SELECT job FROM jobs WHERE sequence = 1", [], |row| row.get(0))
        .unwrap();
    let stored: serde_json::Value = serde_json::from_str(&stored).unwrap();
    let read = serde_json::to_value(database.find("0badcafe-1").unwrap()).unwrap();
    assert_eq!(stored.as_object().unwrap().len(), 18);
    stored.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&read[name], value));
    assert_eq!(states(folder.path(), true), ["interrupted", "failed"]);
}

#[test]
fn a_later_schema_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE);
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    let before = fs::read(&path).unwrap();
    let error = Database::create(folder.path()).err().unwrap();
    assert!(error.to_string().contains("schema 99") && !database::is_damaged(&error));
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[test]
fn a_job_is_interrupted_exactly_when_its_own_daemon_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mut old = writer(folder, u32::MAX);
    old.put(&job(u32::MAX, 1, "pending"));
    old.put(&job(u32::MAX, 2, "pending"));
    writer(folder, 7).open();
    let mut new = writer(folder, 0);
    new.put(&job(0, 1, "pending"));
    old.close();
    assert_eq!(states(folder, false), ["pending"; 3]);
    assert!(states(folder, true).is_empty());

    old.put(&job(u32::MAX, 1, "completed"));
    drop(old);
    assert_eq!(states(folder, false), ["pending", "interrupted", "completed"]);
    let latest = new.with_archive(|archive| archive.list(true, 1)).unwrap();
    assert_eq!(latest[0].id, id(u32::MAX, 2));
}

#[test]
fn a_flipped_bit_anywhere_in_a_row_stops_neither_recording_nor_listing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE);
    let connection = rusqlite::Connection::open(&path).unwrap();
    connection.execute_batch(include_str!("schema_1.sql")).unwrap();
    drop(connection);
    let sound = fs::read(&path).unwrap();
    let find = |text: &[u8]| sound.windows(text.len()).position(|bytes| bytes == text).unwrap();
    let row = find(br#"{"id":"0badcafe-1""#);
    let state = find(br#""state":"failed""#);

    // The four flips give invalid JSON, invalid UTF-8, a different id, and a missing state.
    for (offset, bit) in [(row, 1), (row + 9, 0x80), (row + 9, 1), (state + 1, 1)] {
        let mut bytes = sound.clone();
        bytes[offset] ^= bit;
        fs::write(&path, bytes).unwrap();
        assert_eq!(states(folder.path(), true), ["interrupted", "damaged"]);

        let database = Database::create(folder.path()).unwrap();
        database.put(&job(1, 1, "cancelled"), 1 << 20).unwrap();
        assert_eq!(states(folder.path(), true), ["cancelled", "interrupted", "damaged"]);
        assert_eq!(database.find("0badcafe-1").unwrap().unwrap().state, "damaged");
        // The damaged row can be deleted, too, when its turn comes.
        database.put(&job(1, 2, "failed"), 0).unwrap();
        assert!(states(folder.path(), false).is_empty());
    }
}

#[test]
fn each_damaged_database_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    for byte in [b'a', b'b'] {
        fs::write(folder.path().join(FILE), [byte; 5000]).unwrap();
        writer(folder.path(), 1).put(&job(1, 1, "failed"));
        assert_eq!(states(folder.path(), false), ["failed"]);
    }
    let read = |name| fs::read(folder.path().join(name)).unwrap();
    assert_eq!(read("history.damaged.sqlite"), [b'a'; 5000]);
    assert_eq!(read("history.damaged.2.sqlite"), [b'b'; 5000]);
}

#[test]
fn a_daemon_goes_on_in_the_new_database_after_its_own_was_set_aside_or_removed() {
    let parent = tempfile::tempdir().unwrap();
    let folder = &parent.path().join("state");
    let mut old = writer(folder, 1);
    old.put(&job(1, 1, "failed"));
    let kept = Database::set_aside(folder).unwrap();
    writer(folder, 2).put(&job(2, 1, "cancelled"));
    old.put(&job(1, 2, "completed"));
    assert_eq!(states(folder, false), ["completed", "cancelled"]);
    let kept = rusqlite::Connection::open(kept).unwrap();
    assert_eq!(kept.query_row("SELECT id FROM jobs", [], |row| row.get(0)), Ok(id(1, 1)));

    fs::remove_dir_all(folder).unwrap();
    old.put(&job(1, 3, "pending"));
    assert_eq!(states(folder, false), ["pending"]);
}

#[test]
fn a_claim_outlasts_a_reader_in_its_own_process() {
    let folder = tempfile::tempdir().unwrap();
    let _claim = Claim::new(folder.path(), 5).unwrap();
    let is_claimed = |prefix| owners::is_claimed(folder.path(), prefix).unwrap();
    assert_eq!([4, 5, 5, 6].map(is_claimed), [false, true, true, false]);
}

#[tokio::test]
async fn ten_thousand_failures_are_all_recorded_however_slowly_their_requests_are_written() {
    const FAILURES: usize = 10_000;
    /// A burst is small enough that its records fit into the writer's queue, however slow the machine is.
    const BURST: usize = 2000;
    let folder = tempfile::tempdir().unwrap();
    let history = History::start(config(folder.path()), 1, counter()).unwrap();
    let (resume, stall) = std::sync::mpsc::channel::<()>();
    history.requests.try_run(move |_| stall.recv().unwrap_or(()));

    let request = Arc::new(Request { vanilla_proof: vec![0; 1000], ..Request::default() });
    for number in 1..=FAILURES {
        history.record(job(1, number, "pending"));
        history.record(job(1, number, "failed"));
        history.keep_request(id(1, number), request.clone());
        if number.is_multiple_of(BURST) {
            history.jobs.ask(|_| ()).await.unwrap();
        }
    }
    assert_eq!(states(folder.path(), true), ["failed"; FAILURES]);
    assert!(history.pending_ids.lock().contains(&id(1, BURST)));
    // Leave the request writer stalled for ever, so that it writes nothing after the folder is removed.
    std::mem::forget(resume);
}
