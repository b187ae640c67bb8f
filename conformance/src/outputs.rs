//! The kinds of file that `proofbay-conformance` and `proofbay-bench` write. An output overwrites an
//! existing file only if that file is of the same kind.

use std::path::Path;

use anyhow::{Context, Result};
use proofbay_groth16::{OutputKind, WholeFile};
use serde_json::Value;

/// `proofbay-conformance --report`
pub const REPORT: OutputKind = OutputKind {
    name: "a conformance report",
    recognises: |head| has_member(head, "suite_version"),
};

/// `proofbay-conformance --junit`
pub const JUNIT: OutputKind = OutputKind {
    name: "a JUnit report of proofbay-conformance",
    recognises: |head| line(head, 1).starts_with(b"<testsuites name=\"proofbay-conformance\""),
};

/// `proofbay-conformance --sign`. A signature is recognised by its third line, because a secret key has a
/// similar first line but no third.
pub const SIGNATURE: OutputKind = OutputKind {
    name: "a signature",
    recognises: |head| line(head, 2).starts_with(b"trusted comment: "),
};

/// `proofbay-conformance --logfile`, in any of libtest's formats.
pub const LOG: OutputKind = OutputKind {
    name: "a log of test cases",
    recognises: |head| {
        head.starts_with(b"\nrunning ")
            || head.starts_with(br#"{ "type": "suite""#)
            || line(head, 0).ends_with(b": test")
    },
};

/// `proofbay-bench run --out`
pub const RUN: OutputKind =
    OutputKind { name: "a stored run", recognises: |head| has_member(head, "driver") };

/// `proofbay-bench compare --out`
pub const COMPARISON: OutputKind =
    OutputKind { name: "a report of compare", recognises: |head| has_member(head, "regressions") };

/// `proofbay-bench ablate --out`
pub const ABLATION: OutputKind =
    OutputKind { name: "a report of ablate", recognises: |head| has_member(head, "guilty") };

/// `proofbay-bench tune --out`
pub const TUNING_REPORT: OutputKind =
    OutputKind { name: "a report of tune", recognises: |head| has_member(head, "tuning") };

/// `proofbay-bench circom --out`
pub const CIRCOM_RUN: OutputKind = OutputKind {
    name: "a report of circom",
    recognises: |head| has_member(head, "proofs_per_second"),
};

/// `proofbay-bench kernel --out`
pub const KERNEL_RUN: OutputKind =
    OutputKind { name: "a report of kernel", recognises: |head| has_member(head, "msm_sizes") };

/// The file that `proofbay-bench tune` stores for the backend. A tuning file that a user wrote may have
/// only `format` and `options`. Reports have those members too, so they are ruled out by their other
/// members.
pub const TUNING: OutputKind = OutputKind {
    name: "a tuning file",
    recognises: |head| {
        let of_reports = ["phases", "cases", "msm_sizes"];
        has_member(head, "options") && !of_reports.iter().any(|name| has_member(head, name))
    },
};

/// `proofbay-bench --html`
pub const PAGE: OutputKind = OutputKind {
    name: "a page of proofbay-bench",
    recognises: |head| {
        String::from_utf8_lossy(line(head, 1)).contains("<title>proofbay-bench</title>")
    },
};

/// Opens an output before the work for it begins, so that a wrong path fails at once.
pub fn create(path: &Path, kind: OutputKind) -> Result<WholeFile> {
    WholeFile::create_output(path, kind).with_context(|| format!("cannot write {path:?}"))
}

/// Whether `json` is an object that has a `format` and the member `name`.
fn has_member(json: &[u8], name: &str) -> bool {
    serde_json::from_slice::<Value>(json)
        .is_ok_and(|object| object.get("format").and(object.get(name)).is_some())
}

fn line(text: &[u8], index: usize) -> &[u8] {
    text.split(|&byte| byte == b'\n').nth(index).unwrap_or_default()
}
