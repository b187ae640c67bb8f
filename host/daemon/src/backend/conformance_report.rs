//! `backend.require_report`: only a library with a passing conformance report is loaded.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::files;

/// The oldest list of cases that counts.
const MIN_LIST_VERSION: u64 = 1;
const MAX_REPORT_BYTES: usize = 4 << 20;

/// Looks among the JSON files beside the library for reports on these very bytes. The newest
/// must pass.
pub(crate) fn require(library: &Path, sha256: &str) -> Result<()> {
    let folder = std::path::absolute(library)?.with_file_name("");
    let paths = folder.read_dir()?.flatten().map(|entry| entry.path());
    let is_json = |path: &Path| {
        path.is_file() && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"))
    };
    let reports = paths.filter(|path| is_json(path)).filter_map(|path| {
        let report: Value =
            serde_json::from_str(&files::read_text(&path, MAX_REPORT_BYTES).ok()?).ok()?;
        (report["format"] == 1 && report["library"]["sha256"] == sha256).then_some((path, report))
    });
    let problem = match reports.max_by_key(|(_, report)| report["date"].as_str().map(String::from))
    {
        Some((path, report)) => match failure(&report) {
            Some(failure) => format!("in {path:?}, {failure}"),
            None => return Ok(()),
        },
        None => format!("no report in {folder:?} is for its SHA-256, {sha256:.12}…"),
    };
    bail!(
        "backend.require_report is on, and {problem}; run `proofbay-conformance --backend {0} --report {0}.json`",
        library.display()
    )
}

fn failure(report: &Value) -> Option<String> {
    let cases = report["cases"].as_array().map_or(&[][..], Vec::as_slice);
    let is_acceptable = |case: &&Value| {
        case["outcome"] == "passed" || case["outcome"] == "unsupported" && case["optional"] == true
    };
    if report["list_version"].as_u64() < Some(MIN_LIST_VERSION) {
        Some("the list of cases is too old".into())
    } else if let Some(case) = cases.iter().find(|case| !is_acceptable(case)) {
        Some(format!("the case {} has the outcome {}", case["name"], case["outcome"]))
    } else {
        (cases.is_empty() || report["passed"] != true).then(|| "the library has not passed".into())
    }
}
