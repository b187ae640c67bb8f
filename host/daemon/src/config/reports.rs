//! `backend.require_report` and the related settings, which allow only a library with a passing conformance
//! report to be loaded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use minisign_verify::{PublicKey, Signature};
use proofbay_client::files;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The oldest version of the conformance suite's case list whose reports are accepted.
const MIN_LIST_VERSION: u64 = 1;
/// A report of an older case list than this one counts as a difference in [`ReportPolicy::compare`]. Raising
/// it would make `report_must_match` refuse the reports that vendors have already shipped.
const LIST_VERSION: u64 = 2;
const MAX_REPORT_BYTES: usize = 4 << 20;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct ReportPolicy {
    /// minisign public keys. If there are any, a report is accepted only if one of these keys has signed it.
    pub(crate) trusted_keys: Vec<String>,
    /// Whether to refuse a report that was made on another device, with other options or with an older case
    /// list. Otherwise such a report only causes a warning.
    pub(crate) must_match: bool,
}

/// What a passing report has tested.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    path: PathBuf,
    signer: Option<String>,
    list_version: u64,
    device: String,
    options: BTreeMap<String, String>,
    /// If the library runs on another base than the one it was tested on, a phrase that names both.
    #[serde(default)]
    other_base: Option<String>,
}

impl ReportPolicy {
    pub(crate) fn trusts(&self, report: &Report) -> bool {
        self.trusted_keys.is_empty()
            || report.signer.as_ref().is_some_and(|key| self.trusted_keys.contains(key))
    }

    /// Searches the JSON files in the library's folder for trusted reports whose hash is `sha256`, and
    /// returns the newest. Fails if there is no such report, or if the newest did not pass.
    ///
    /// `base` is the path and the hash of the library's base. Reports that name this base come first. Any
    /// other report counts only if the base has a passing report of its own, so that no untested code is loaded.
    pub(crate) fn find(
        &self,
        library: &Path,
        sha256: &str,
        base: Option<(&Path, &str)>,
    ) -> Result<Report> {
        let base_sha256 = base.map(|(_, sha256)| sha256);
        let (mut report, json) = self.newest_passing(library, sha256, base_sha256)?;
        if let Some((path, sha256)) = base
            && tested_base(&json) != Some(sha256)
        {
            let tested = tested_base(&json).unwrap_or("none").escape_debug().to_string();
            let difference =
                format!("the base with the SHA-256 {tested:.12}…, not {path:?} with {sha256:.12}…");
            if self.newest_passing(path, sha256, None).is_err() {
                bail!(
                    "backend.require_report is on, and the report {:?} is for {difference}, which has no passing report of its own; install the base that was tested, or {}",
                    report.path,
                    self.remedy(library)
                );
            }
            report.other_base = Some(difference);
        }
        Ok(report)
    }

    fn newest_passing(
        &self,
        library: &Path,
        sha256: &str,
        base_sha256: Option<&str>,
    ) -> Result<(Report, Value)> {
        let folder = std::path::absolute(library)?.with_file_name("");
        let paths = folder.read_dir()?.flatten().map(|entry| entry.path());
        let is_json = |path: &PathBuf| {
            path.is_file() && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"))
        };
        let (trusted, others): (Vec<_>, Vec<_>) = paths
            .filter(is_json)
            .filter_map(|path| self.read(path, sha256))
            .partition(|(report, _)| self.trusts(report));
        let problem = match trusted.into_iter().max_by_key(|(_, json)| {
            (tested_base(json) == base_sha256, json["date"].as_str().map(String::from))
        }) {
            Some((report, json)) => match failure(&json) {
                Some(failure) => format!("in {:?}, {failure}", report.path),
                None => return Ok((report, json)),
            },
            None => match others.first() {
                Some((report, _)) => format!(
                    "{:?} has no valid .minisig beside it by one of backend.trusted_keys",
                    report.path
                ),
                None => format!("no report in {folder:?} is for its SHA-256, {sha256:.12}…"),
            },
        };
        bail!("backend.require_report is on, and {problem}; {}", self.remedy(library))
    }

    fn remedy(&self, library: &Path) -> String {
        let sign = if self.trusted_keys.is_empty() { "" } else { " --sign KEY" };
        format!(
            "run `proofbay-conformance --backend {0} --report {0}.json{sign}`",
            library.display()
        )
    }

    /// Compares a report with the device and the options on which its library is about to serve.
    pub(crate) fn compare(
        &self,
        report: &Report,
        device: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<(), String> {
        let mut differences = Vec::new();
        if report.list_version < LIST_VERSION {
            differences
                .push(format!("list {} of the cases, not {LIST_VERSION}", report.list_version));
        }
        differences.extend(report.other_base.clone());
        if report.device != device {
            differences.push(format!("the device {:?}, not {device:?}", report.device));
        }
        for (name, value) in options {
            let tested = report.options.get(name).map_or("", String::as_str);
            if tested != value {
                differences.push(format!("the option {name} at {tested:?}, not {value:?}"));
            }
        }
        let message = format!(
            "the report {:?} is for {}; make one on this machine, with these options",
            report.path,
            differences.join(", and ")
        );
        match (differences.is_empty(), self.must_match) {
            (true, _) => {}
            (false, true) => return Err(format!("backend.report_must_match is on, and {message}")),
            (false, false) => tracing::warn!("{message}"),
        }
        Ok(())
    }

    fn read(&self, path: PathBuf, sha256: &str) -> Option<(Report, Value)> {
        let text = files::read_text(&path, MAX_REPORT_BYTES).ok()?;
        let json: Value = serde_json::from_str(&text).ok()?;
        (json["format"] == 1 && json["library"]["sha256"] == sha256).then_some(())?;
        let signature = files::read_text(&path.with_added_extension("minisig"), MAX_REPORT_BYTES);
        let signature = signature.ok().and_then(|text| Signature::decode(&text).ok());
        let has_signed = |key: &&String| {
            let key_and_signature = PublicKey::from_base64(key).ok().zip(signature.as_ref());
            key_and_signature.is_some_and(|(key, signature)| {
                key.verify(text.as_bytes(), signature, false).is_ok()
            })
        };
        let report = Report {
            path,
            signer: self.trusted_keys.iter().find(has_signed).cloned(),
            list_version: json["list_version"].as_u64().unwrap_or(0),
            device: json["device"]["name"].as_str().unwrap_or_default().into(),
            options: Deserialize::deserialize(&json["options"]).unwrap_or_default(),
            other_base: None,
        };
        Some((report, json))
    }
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

fn tested_base(report: &Value) -> Option<&str> {
    report["base"]["sha256"].as_str()
}
