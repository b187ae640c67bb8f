//! Which bugs are on. Each has the name of the one case that catches it.
//!
//! `PLANTED_BUG` turns one on. With `PLANTED_SURVEY` set to a folder, all are on, but those that wait
//! for a trigger do no harm: each only notes, as the file `BUG CASE`, in which cases it would have struck.

use std::path::Path;

/// Whether a bug that is at work all the time is on.
pub(crate) fn is_on(bug: &str) -> bool {
    std::env::var_os("PLANTED_SURVEY").is_some() || is_chosen(bug)
}

/// Whether a bug with this trigger strikes now.
pub(crate) fn strikes(bug: &str, is_triggered: bool) -> bool {
    if is_triggered && let Some(folder) = std::env::var_os("PLANTED_SURVEY") {
        let request = std::env::args().nth(2).unwrap_or_default();
        let case = request.split("\"case\":\"").nth(1).and_then(|rest| rest.split('"').next());
        std::fs::write(Path::new(&folder).join(format!("{bug} {}", case.unwrap_or("none"))), "")
            .unwrap();
    }
    is_triggered && is_chosen(bug)
}

/// Whether any of them strikes.
pub(crate) fn any_strikes<const N: usize>(triggers: [(&str, bool); N]) -> bool {
    triggers.map(|(bug, is_triggered)| strikes(bug, is_triggered)).contains(&true)
}

fn is_chosen(bug: &str) -> bool {
    std::env::var("PLANTED_BUG").is_ok_and(|chosen| chosen == bug)
}
