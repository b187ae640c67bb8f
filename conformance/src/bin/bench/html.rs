//! A report as one self-contained HTML page.

use std::fmt::Write;

use crate::run::Run;
use crate::stats::Summary;

const STYLE: &str = "body{font:15px system-ui,sans-serif;max-width:60em;margin:2em auto;padding:0 1em}\
pre{overflow-x:auto;padding:1em;background:#8881}svg{width:100%;font-size:12px}\
text{fill:currentColor}rect{fill:#4a8fd4}circle{fill:#e08a1e}";

/// Renders the report's text, followed by a plot of each run. All plots have the same scale, with a bar
/// for a phase's median and a dot for each sample.
pub(crate) fn page(text: &str, runs: &[Run]) -> String {
    const ROW: usize = 20;
    const LEFT: f64 = 120.0;
    const WIDTH: f64 = 660.0;

    let samples = runs.iter().flat_map(|run| &run.phases).flat_map(|phase| &phase.samples_ms);
    let scale = WIDTH / samples.copied().fold(0.001, f64::max);
    let mut page = format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=color-scheme content=\"light dark\">\
         <title>proofbay-bench</title><style>{STYLE}</style>\n<h1>proofbay-bench</h1><pre>{}</pre>\n\
         <p>A bar is a phase's median, and a dot one verified proof. All plots have one scale.</p>\n",
        escape(text)
    );
    for run in runs {
        let _ = write!(
            page,
            "<h2>{}</h2><svg role=img viewBox=\"0 0 880 {}\">",
            escape(&run.label()),
            ROW * run.phases.len()
        );
        for (row, phase) in run.phases.iter().enumerate() {
            let top = ROW * row;
            let median = Summary::of(&phase.samples_ms).median;
            let end = LEFT + scale * phase.samples_ms.iter().copied().fold(0.0, f64::max) + 8.0;
            let _ = write!(
                page,
                r#"<text x="0" y="{line}">{}</text><rect x="{LEFT}" y="{}" width="{:.1}" height="14"/><text x="{end:.1}" y="{line}">{median:.1} ms</text>"#,
                escape(&phase.name),
                top + 3,
                scale * median,
                line = top + 14
            );
            for sample in &phase.samples_ms {
                let _ = write!(
                    page,
                    r#"<circle cx="{:.1}" cy="{}" r="2.5"/>"#,
                    LEFT + scale * sample,
                    top + 10
                );
            }
        }
        page += "</svg>\n";
    }
    page
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
