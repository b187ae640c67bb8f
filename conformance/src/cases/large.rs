//! Cases at the sizes of real sectors.

use anyhow::Result;
use proofbay_filecoin::{CircuitId, Job, Kind, SectorSize, WitnessPath};
use proofbay_groth16::Statement;
use proofbay_plugin_api::Loading;

use super::problem::Example;
use super::{
    Case, Subject, batches, device_msm, interruptions, kernels, keys, resources, settings, shapes,
};
use crate::KeyPoints;
use crate::oracle::KnownKey;
use crate::tiled::Layout;

pub(super) fn cases() -> Vec<Case> {
    let solve = |name: String, layout| {
        Case::new(name, move |subject| subject.problem(layout)?.load_and_prove(&subject.open()?))
    };
    let sizes = [(1 << 21) + 1, 1 << 24, (1 << 25) + 1, 1 << 27];
    let mut cases =
        Vec::from(sizes.map(|rows| solve(format!("rows::{rows}"), Layout::sparse(rows))));
    cases.extend([
        solve("witness::dense".into(), Layout::dense(3 << 23)),
        Case::new("points::repeated", |subject| {
            shapes::colliding(subject, KeyPoints::Repeated, 1 << 24)
        }),
        Case::new("points::opposite", |subject| {
            shapes::colliding(subject, KeyPoints::Opposite, 1 << 24)
        }),
        Case::new("batch::sector", |subject| batches::at_size(subject, 1 << 24)),
        Case::new("options::each", |subject| settings::at_size(subject, 1 << 24)),
        Case::new("resources::footprint", |subject| resources::footprint(subject, 1 << 24)),
        Case::new("capability::cancel_is_prompt", |subject| {
            interruptions::cancel_is_prompt(subject, 1 << 25)
        }),
        Case::new("prepared::rows", |subject| keys::derived_at_size(subject, 1 << 27)),
    ]);
    cases.extend(kernels::cases(27));
    cases.push(device_msm::large_case());
    cases.extend(Kind::ALL.map(|kind| {
        let circuit = CircuitId { kind, size: SectorSize::GiB32 };
        Case::new(format!("filecoin::{circuit}"), move |subject| filecoin(subject, circuit))
    }));
    cases.into_iter().map(|case| Case { name: format!("large::{}", case.name), ..case }).collect()
}

fn filecoin(subject: &Subject, circuit: CircuitId) -> Result<()> {
    let job =
        Job::new(&proofbay_filecoin::sample(circuit, None, subject.seed)?, WitnessPath::Native)?;
    let key = KnownKey::new(
        circuit.compile(None)?,
        KeyPoints::Distinct,
        subject.plain_form(),
        subject.seed,
    )?;
    Example::new(&key, job.witness(0, None)?)
        .prove(&subject.open()?.load_key(key.material.clone(), Loading::default())?)
}
