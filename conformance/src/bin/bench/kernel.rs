//! `proofbay-bench kernel`: compares the speed of a library's MSM with that of its base backend, at each
//! size.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use proofbay_conformance::MsmBenchmark;
use proofbay_plugin_api::Slab;
use proofbay_plugin_api::abi::{MsmKernel, MsmRun};
use proofbay_runtime::OpenDevice;
use serde::Serialize;
use serde_json::json;

use crate::Report;
use crate::harness::HarnessArgs;
use crate::stats::Summary;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The path or name of a library that replaces its base's MSM
    #[arg(long)]
    backend: String,
    /// An option for the library or its base
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = proofbay_runtime::parse_option)]
    options: Vec<(String, String)>,
    /// The smallest size, as a power of two
    #[arg(long, value_name = "POWER", default_value_t = 14, value_parser = power())]
    from: u32,
    /// The largest size, as a power of two
    #[arg(long, value_name = "POWER", default_value_t = 24, value_parser = power())]
    to: u32,
}

fn power() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(0..=Slab::MAX_COUNT.ilog2().into())
}

#[derive(Serialize)]
struct Size {
    terms: usize,
    base_samples_ms: Vec<f64>,
    /// Empty if the library declines this size.
    library_samples_ms: Vec<f64>,
    /// The longest time that the library ran without calling the slab's `yield`.
    unyielding_ms: f64,
}

pub(crate) fn run(
    harness: &HarnessArgs,
    Args { backend, options, from, to }: &Args,
) -> Result<Report> {
    ensure!(from <= to, "--from is {from}, which is above --to, {to}");
    let library = proofbay_prover::backend::load(backend)?;
    let base = library.base().with_context(|| {
        format!("the backend {backend:?} replaces no kernel of a base; time its whole proofs with `proofbay-bench run`")
    })?;
    let options = library.complete_options(options)?;
    let device =
        OpenDevice::open(&library, harness.device, rayon::current_num_threads(), &options)?;
    let card = &library.devices()?[harness.device as usize];
    let benchmark = MsmBenchmark::new(1 << to);
    let warmup = usize::from(harness.warmup);
    let counted_runs = |kernel, terms| {
        let runs = benchmark.run(&device, kernel, terms, warmup + usize::from(harness.repeats))?;
        anyhow::Ok(Vec::from_iter(runs.into_iter().skip(warmup)))
    };
    let samples =
        |runs: &[MsmRun]| Vec::from_iter(runs.iter().map(|run| milliseconds(run.nanoseconds)));
    let mut sizes = Vec::new();
    for terms in (*from..=*to).map(|power| 1 << power) {
        let base_runs = counted_runs(MsmKernel::BASE, terms).context("the base's MSM failed")?;
        let own_runs =
            counted_runs(MsmKernel::REPLACEMENT, terms).context("the library's MSM failed")?;
        let unyielding = own_runs.iter().map(|run| run.unyielding_nanoseconds).max();
        sizes.push(Size {
            terms,
            base_samples_ms: samples(&base_runs),
            library_samples_ms: samples(&own_runs),
            unyielding_ms: milliseconds(unyielding.unwrap_or(0)),
        });
    }
    let name = library.description().name.as_str();
    let heading = format!(
        "{name:?} and its base {:?}, on {:?}; every sum was right",
        base.name,
        card.name.as_str()
    );
    let json = json!({
        "format": 1,
        "backend": name,
        "sha256": library.sha256(),
        "base": base,
        "device": card.name.as_str(),
        "options": serde_json::Map::from_iter(options.into_iter().map(|(name, value)| (name, value.into()))),
        "msm_sizes": sizes,
    });
    Ok(Report { text: heading + &table(&sizes), json, runs: Vec::new(), has_regression: false })
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

fn table(sizes: &[Size]) -> String {
    let mut text = format!(
        "\nterms{:>12}{:>13}{:>10}{:>22}",
        "base, ms", "library, ms", "speed-up", "longest without yield"
    );
    for size in sizes {
        let base = Summary::of(&size.base_samples_ms).median;
        let own = Summary::of(&size.library_samples_ms).median;
        let library = match size.library_samples_ms.is_empty() {
            true => format!("{:>13}", "declined"),
            false => format!("{own:>13.2}{:>9.2}x{:>19.1} ms", base / own, size.unyielding_ms),
        };
        let _ = write!(text, "\n2^{:<3}{base:>12.2}{library}", size.terms.ilog2());
    }
    text
}
