//! Decides which bugs are on. Each bug is named after the one case that catches it.
//!
//! `PLANTED_BUG` names one bug to turn on. Setting `PLANTED_SURVEY` to a folder turns all bugs on, but
//! makes the bugs that have a trigger harmless. Such a bug then only creates an empty file named
//! `BUG CASE` in the folder, for each case that triggers it.

use std::path::Path;

/// Whether `bug` is on. This is for the bugs that have no trigger, and so act in every case.
pub(crate) fn is_on(bug: &str) -> bool {
    std::env::var_os("PLANTED_SURVEY").is_some() || is_chosen(bug)
}

/// Whether `bug` takes effect now: it is the chosen bug, and its trigger holds. In a survey, this also
/// records the trigger.
pub(crate) fn strikes(bug: &str, is_triggered: bool) -> bool {
    if is_triggered && let Some(folder) = std::env::var_os("PLANTED_SURVEY") {
        let request = std::env::args().nth(2).unwrap_or_default();
        let case = request.split("\"case\":\"").nth(1).and_then(|rest| rest.split('"').next());
        std::fs::write(Path::new(&folder).join(format!("{bug} {}", case.unwrap_or("none"))), "")
            .unwrap();
    }
    is_triggered && is_chosen(bug)
}

/// Whether any of these bugs takes effect. Every trigger is checked, so that a survey records them all.
pub(crate) fn any_strikes<const N: usize>(triggers: [(&str, bool); N]) -> bool {
    triggers.map(|(bug, is_triggered)| strikes(bug, is_triggered)).contains(&true)
}

fn is_chosen(bug: &str) -> bool {
    std::env::var("PLANTED_BUG").is_ok_and(|chosen| chosen == bug)
}
