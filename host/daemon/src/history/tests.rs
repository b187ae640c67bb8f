use std::os::unix::fs::PermissionsExt;

use super::database::FILE;
use super::*;

fn job(number: usize, state: &str) -> Job {
    Job { id: format!("0-{number}"), state: state.into(), error: "x".repeat(500), ..Job::default() }
}

#[test]
fn the_oldest_jobs_and_requests_go_at_their_limits() {
    const LIMIT: u64 = 100_000;
    let folder = tempfile::tempdir().unwrap();
    let database = Database::create(folder.path()).unwrap();
    (0..1000).for_each(|number| database.put(&job(number, "failed"), LIMIT).unwrap());
    let kept = database.list(true, 1000).unwrap();
    assert!((50..200).contains(&kept.len()) && kept[0].id == "0-999", "{}", kept.len());
    drop(database);
    assert!(folder.path().join(FILE).metadata().unwrap().len() <= LIMIT);

    let requests = Requests::new(folder.path());
    for (id, bytes) in [("1", 40_000), ("2", 40_000), ("3", 40_000), ("4", 100_001), ("../5", 1)] {
        requests.write(id, &vec![0; bytes], LIMIT).unwrap();
    }
    assert_eq!(
        ["1", "2", "3", "4", "../5"].map(|id| requests.has(id)),
        [false, true, true, false, false]
    );
    let mode = |name| folder.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["requests", "requests/2.json", FILE].map(mode), [0o700, 0o600, 0o600]);
}

/// Schema 1, as it was released. Every later release must open this.
#[test]
fn the_first_schema_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let connection = rusqlite::Connection::open(folder.path().join(FILE)).unwrap();
    connection.execute_batch(include_str!("schema_1.sql")).unwrap();
    let database = Database::create(folder.path()).unwrap();
    database.mark_interrupted().unwrap();

    let stored: String = connection
        .query_row("SELECT job FROM jobs WHERE sequence = 1", [], |row| row.get(0))
        .unwrap();
    let stored: serde_json::Value = serde_json::from_str(&stored).unwrap();
    let read = serde_json::to_value(database.find("0badcafe-1").unwrap()).unwrap();
    assert_eq!(stored.as_object().unwrap().len(), 18);
    stored.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&read[name], value));
    let states = database.list(true, 9).unwrap().into_iter().map(|job| job.state);
    assert_eq!(Vec::from_iter(states), ["interrupted", "failed"]);
}

#[test]
fn a_later_schema_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE);
    rusqlite::Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    let before = std::fs::read(&path).unwrap();
    let error = Database::create(folder.path()).err().unwrap();
    assert!(error.to_string().contains("schema 99") && !database::is_damaged(&error));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}
