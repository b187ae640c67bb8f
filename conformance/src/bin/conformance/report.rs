//! What a run found, in JSON and in JUnit's XML. `docs/reference/conformance.md` describes the JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use proofbay_conformance::cases::{self, Case, Timings};
use proofbay_runtime::BaseInfo;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub(crate) struct Report {
    format: u32,
    #[serde(flatten)]
    selection: Selection,
    suite_version: &'static str,
    date: String,
    /// Whether every case of the list has passed, or is optional and unsupported.
    pub(crate) passed: bool,
    #[serde(flatten)]
    pub(crate) target: Target,
    seed: u64,
    cases: Vec<Entry>,
}

/// Which cases a run must pass.
#[derive(Clone, Copy, Serialize, clap::Args)]
pub(crate) struct Selection {
    /// The version of the list of cases
    #[arg(long, value_name = "N", default_value_t = cases::LIST_VERSION, value_parser = clap::value_parser!(u32).range(1..=cases::LIST_VERSION.into()))]
    pub(crate) list_version: u32,
    /// Add the cases at the sizes of real sectors, which need a large card and 96 GiB of memory
    #[arg(long)]
    pub(crate) large: bool,
}

impl Selection {
    pub(crate) fn cases(self) -> Vec<Case> {
        let large = self.large.then(cases::large);
        cases::list(self.list_version).into_iter().chain(large.into_iter().flatten()).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) library: Library,
    /// The base backend, if the library only replaces one of a base's kernels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) base: Option<BaseInfo>,
    pub(crate) device: TestedDevice,
    pub(crate) options: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) timings: Option<Timings>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Library {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) path: String,
    pub(crate) sha256: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TestedDevice {
    pub(crate) ordinal: u32,
    pub(crate) name: String,
    pub(crate) uuid: String,
    pub(crate) driver: String,
    pub(crate) memory_bytes: u64,
}

impl Target {
    /// The SHA-256 of the library, followed by that of its base if it has one.
    pub(crate) fn hashes(&self) -> Vec<String> {
        let base = self.base.iter().map(|base| &base.sha256);
        [&self.library.sha256].into_iter().chain(base).cloned().collect()
    }
}

#[derive(Serialize)]
struct Entry {
    name: String,
    optional: bool,
    #[serde(flatten)]
    result: CaseResult,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct CaseResult {
    pub(crate) outcome: Outcome,
    pub(crate) message: String,
    pub(crate) seconds: f64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Passed,
    Failed,
    Unsupported,
    Crashed,
    TimedOut,
    #[default]
    NotRun,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            ["passed", "failed", "unsupported", "crashed", "timed out", "not run"][*self as usize],
        )
    }
}

impl Entry {
    fn is_skipped_optional(&self) -> bool {
        self.optional && self.result.outcome == Outcome::Unsupported
    }
}

impl Report {
    pub(crate) fn new(
        target: Target,
        selection: Selection,
        seed: u64,
        results: &BTreeMap<String, CaseResult>,
    ) -> Self {
        let entry = |case: Case| Entry {
            optional: case.is_optional(),
            result: results.get(&case.name).cloned().unwrap_or_default(),
            name: case.name,
        };
        let cases: Vec<_> = selection.cases().into_iter().map(entry).collect();
        Self {
            format: 1,
            selection,
            suite_version: env!("CARGO_PKG_VERSION"),
            date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            passed: cases
                .iter()
                .all(|case| case.result.outcome == Outcome::Passed || case.is_skipped_optional()),
            target,
            seed,
            cases,
        }
    }

    pub(crate) fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub(crate) fn junit(&self) -> Result<String> {
        let Target { library, device, .. } = &self.target;
        let mut suite = TestSuite::new(format!("{} {}", library.name, library.version));
        suite.add_properties([
            ("sha256", &*library.sha256),
            ("device", &device.name),
            ("driver", &device.driver),
        ]);
        suite.add_properties(self.target.base.iter().map(|base| ("base_sha256", &*base.sha256)));
        for entry @ Entry { name, result, .. } in &self.cases {
            let mut status = match result.outcome {
                Outcome::Passed => TestCaseStatus::success(),
                outcome if outcome == Outcome::NotRun || entry.is_skipped_optional() => {
                    TestCaseStatus::skipped()
                }
                Outcome::Crashed | Outcome::TimedOut => {
                    TestCaseStatus::non_success(NonSuccessKind::Error)
                }
                _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
            };
            status.set_type(result.outcome.to_string()).set_message(&*result.message);
            let mut case = TestCase::new(&**name, status);
            case.set_classname(name.split("::").next().unwrap_or(name))
                .set_time(Duration::from_secs_f64(result.seconds));
            suite.add_test_case(case);
        }
        let mut report = quick_junit::Report::new("proofbay-conformance");
        Ok(report.add_test_suite(suite).to_string()?)
    }
}
