//! Each kernel's registers, spills and shared memory on each architecture, from ptxas's report.
//!
//! ptxas meets a kernel's launch bounds by spilling registers, without a warning. So a change that is
//! harmless on one card can cripple another card that nobody has tested. The limits here fail the build
//! instead.

use std::collections::BTreeSet;

/// The most bytes that a kernel's code may spill, unless it is listed in [`SPILLS`].
const USUAL_SPILL: u32 = 64;
/// Higher spill limits, for the kernels whose names contain these strings. The first match counts. These
/// kernels either need more registers than a thread can have, or run faster when they spill and more blocks
/// fit. For example, a butterfly in G2 holds three points, each of which takes a third of the registers.
const SPILLS: [(&str, u32); 5] = [
    ("butterflies_g2", 5120),
    ("_g2", 1024),
    ("butterflies", 512),
    ("fixed_base", 512),
    ("_stored", 192),
];
/// How many blocks of a kernel must fit in a multiprocessor's shared memory. With only one block, the
/// multiprocessor would be idle while that block waits at a barrier.
const MIN_BLOCKS: u32 = 2;
/// The kernels that are exempt from [`MIN_BLOCKS`]. The first two are fastest when one large tile has all the
/// registers. A card with little shared memory runs the other two only if an option asks for them.
const SINGLE_BLOCK: [&str; 4] = ["fill_bins", "sort_bins", "add_affine", "_stored"];

#[derive(Default)]
pub(crate) struct Usage {
    kernel: String,
    architecture: u32,
    registers: u32,
    spilled_bytes: u32,
    shared_bytes: u32,
}

pub(crate) fn parse(report: &str) -> Vec<Usage> {
    let entry = |text: &str| {
        let mut quoted = text.split('\'').step_by(2);
        let numbers = |unit| {
            text.match_indices(unit)
                .filter_map(|(end, _)| text[..end].rsplit(' ').next()?.parse().ok())
        };
        Some(Usage {
            kernel: quoted.next()?.into(),
            architecture: quoted.next()?.strip_prefix("sm_")?.trim_end_matches('a').parse().ok()?,
            registers: numbers(" registers").next()?,
            // The spills of the functions that the kernel calls count too.
            spilled_bytes: numbers(" bytes spill stores").sum(),
            shared_bytes: numbers(" bytes smem").next().unwrap_or(0),
        })
    };
    let entries = report.split("Compiling entry function '").skip(1);
    entries
        .map(|text| entry(text).unwrap_or_else(|| panic!("cannot read ptxas's report: {text}")))
        .collect()
}

pub(crate) fn table(usage: &[Usage]) -> String {
    let row = |Usage { kernel, architecture, registers, spilled_bytes, shared_bytes }: &Usage| {
        format!(
            "sm_{architecture:<4}{kernel:<18}{registers:>4} registers{spilled_bytes:>6} B spilled{shared_bytes:>7} B shared\n"
        )
    };
    usage.iter().map(row).collect()
}

pub(crate) fn problems(usage: &[Usage], architectures: &BTreeSet<u32>) -> Vec<String> {
    let reported: BTreeSet<_> = usage.iter().map(|usage| usage.architecture).collect();
    let missing = architectures
        .difference(&reported)
        .map(|number| format!("ptxas has not reported on sm_{number}"));
    let excess = usage.iter().flat_map(|usage| {
        let listed = SPILLS.iter().find(|(name, _)| usage.kernel.contains(name));
        let is_single = SINGLE_BLOCK.iter().any(|name| usage.kernel.contains(name));
        let blocks = if is_single { 1 } else { MIN_BLOCKS };
        let limits = [
            ("spilled", usage.spilled_bytes, listed.map_or(USUAL_SPILL, |(_, bytes)| *bytes)),
            ("shared", usage.shared_bytes, shared_memory(usage.architecture) / blocks),
        ];
        limits.into_iter().filter(|(_, bytes, limit)| bytes > limit).map(|(what, bytes, limit)| {
            format!(
                "{} on sm_{} has {bytes} bytes {what}, and may have {limit}",
                usage.kernel, usage.architecture
            )
        })
    });
    missing.chain(excess).collect()
}

/// The bytes of shared memory in one multiprocessor, from the table of compute capabilities in CUDA's
/// programming guide.
fn shared_memory(architecture: u32) -> u32 {
    1024 * match architecture {
        ..=75 => 64,
        80 | 87 => 164,
        90 | 100 | 103 => 228,
        _ => 100,
    }
}
