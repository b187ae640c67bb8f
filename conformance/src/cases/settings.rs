//! Cases for a backend's description, its devices, and its options.

use anyhow::{Context, Result, ensure};
use proofbay_plugin_api::ErrorClass;
use proofbay_runtime::OpenDevice;

use super::problem::{AT_SIZE, Problem, SMALL};
use super::{Case, Subject, Unclaimed};
use crate::tiled::Layout;
use crate::{KeyPoints, Values};

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::new("behaviour::description", description),
        Case::new("extension::estimate", estimate),
        Case::new("devices::each", each_device),
        Case::new("devices::opened_twice", opened_twice),
        Case::new("options::pairs", pairs),
        Case::new("options::at_size", |subject| at_size(subject, AT_SIZE)),
    ]
}

fn description(subject: &Subject) -> Result<()> {
    let description = subject.library.description();
    let name = description.name.as_str();
    ensure!(
        !name.is_empty() && name == name.to_lowercase(),
        "its name, {name:?}, is not in lower case"
    );
    ensure!(description.max_batch > 0, "its max_batch is 0");
    let identities = || {
        anyhow::Ok(Vec::from_iter(
            subject.library.devices()?.into_iter().map(|it| (it.name, it.uuid)),
        ))
    };
    let before = identities()?;
    for (ordinal, (name, uuid)) in before.iter().enumerate() {
        ensure!(!name.is_empty(), "device {ordinal} has no name");
        let is_repeated = before[..ordinal].iter().any(|(_, other)| other == uuid);
        ensure!(uuid.is_empty() || !is_repeated, "two devices have the UUID {uuid:?}");
    }
    let _device = subject.open()?;
    ensure!(identities()? == before, "its list of devices changes when one is opened");
    Ok(())
}

fn estimate(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::dense(SMALL))?;
    [8 << 30, 80 << 30].into_iter().try_for_each(|bytes| {
        let estimate = match subject.library.estimate(problem.compiled(), &subject.options, bytes) {
            Err(error) if error.class == ErrorClass::UNSUPPORTED => return Err(Unclaimed.into()),
            estimate => estimate?,
        };
        let is_sound = estimate.usable_bytes <= bytes
            && estimate.footprint.least_device_bytes <= estimate.footprint.device_bytes;
        ensure!(is_sound, "for a device of {bytes} bytes it gives {estimate:?}");
        Ok(())
    })
}

/// Opens all devices together, and then proves on each in turn.
fn each_device(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::dense(SMALL))?;
    let load =
        |ordinal| problem.load(&OpenDevice::open(&subject.library, ordinal, 2, &subject.options)?);
    let ordinals = 0..subject.library.devices()?.len() as u32;
    let keys: Vec<_> = ordinals
        .map(|n| load(n).with_context(|| format!("on device {n}")))
        .collect::<Result<_>>()?;
    let example = problem.example(0)?;
    keys.iter()
        .enumerate()
        .try_for_each(|(n, key)| example.prove(key).with_context(|| format!("on device {n}")))
}

/// Every device is opened twice, and all handles prove at the same time, each with a witness of its own.
pub(super) fn devices_at_once(subject: &Subject) -> Result<()> {
    const ROUNDS: usize = 20;
    let problem = subject.problem(Layout::dense(SMALL))?;
    let ordinals = (0..subject.library.devices()?.len() as u32).flat_map(|ordinal| [ordinal; 2]);
    let mut handles = Vec::new();
    for (number, ordinal) in (0..).zip(ordinals) {
        let device = OpenDevice::open(&subject.library, ordinal, 2, &subject.options)?;
        handles.push((ordinal, problem.load(&device)?, problem.example(number)?));
    }
    (0..ROUNDS).try_for_each(|_| {
        std::thread::scope(|scope| {
            let threads = handles.iter().map(|(ordinal, key, example)| {
                let context =
                    move || format!("on device {ordinal}, while other handles were proving");
                scope.spawn(move || example.prove(key).with_context(context))
            });
            let threads = Vec::from_iter(threads);
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().ok().context("a thread panicked")?)
        })
    })
}

/// Opens one device twice, as a backend swap does. The new handle must keep working after the old one is
/// closed.
fn opened_twice(subject: &Subject) -> Result<()> {
    let problem = subject.problem(Layout::dense(SMALL))?;
    let example = problem.example(0)?;
    let (old, new) = (problem.load(&subject.open()?)?, problem.load(&subject.open()?)?);
    example.prove(&old).context("under the first of two openings")?;
    drop(old);
    example.prove(&new).context("after another opening of the device was closed")
}

/// Every (option, choice) pair that differs from the subject's current options.
fn changes(subject: &Subject) -> Vec<(String, String)> {
    let specs = subject.library.description().options.iter();
    let all = specs.flat_map(|spec| {
        spec.choices.iter().map(|choice| (spec.name.to_string(), choice.to_string()))
    });
    all.filter(|change| !subject.options.contains(change)).collect()
}

fn under_each(
    subject: &Subject,
    problem: &Problem,
    settings: impl Iterator<Item = Vec<(String, String)>>,
) -> Result<()> {
    let example = problem.example(0)?;
    for changes in settings {
        let named = Vec::from_iter(changes.iter().map(|(name, value)| format!("{name}={value}")));
        let check = || example.prove(&problem.load(&subject.open_with(&changes)??)?);
        let named = if named.is_empty() { "the given options".into() } else { named.join(" and ") };
        check().with_context(|| format!("with {named}"))?;
    }
    Ok(())
}

fn pairs(subject: &Subject) -> Result<()> {
    let changes = changes(subject);
    let pairs = changes.iter().flat_map(|first| changes.iter().map(move |second| (first, second)));
    let pairs = pairs.filter(|(first, second)| first.0 < second.0);
    under_each(
        subject,
        &half_wide(subject, SMALL)?,
        pairs.map(|(first, second)| vec![first.clone(), second.clone()]),
    )
}

pub(super) fn at_size(subject: &Subject, rows: usize) -> Result<()> {
    under_each(
        subject,
        &half_wide(subject, rows)?,
        changes(subject).into_iter().map(|change| vec![change]),
    )
}

/// A different choice often selects different addition formulas, which have their own special cases. So
/// each choice is tested with equal and opposite points: where the scalars are 1, where random scalars
/// spread the points over the buckets, and where equal scalars put them all in one bucket.
pub(super) fn colliding_points(subject: &Subject) -> Result<()> {
    let others = changes(subject).into_iter().map(|change| vec![change]);
    let settings = Vec::from_iter([Vec::new()].into_iter().chain(others));
    for rows in [SMALL, AT_SIZE] {
        for sort in [KeyPoints::Repeated, KeyPoints::Opposite] {
            for values in [Values::Dense, Values::Equal] {
                let layout = Layout { wide: 0.6, values, ..Layout::sparse(rows) };
                let problem = subject.problem_with(layout, sort, subject.plain_form())?;
                under_each(subject, &problem, settings.iter().cloned()).with_context(|| {
                    format!("at {rows} rows, with {sort:?} points and {values:?} values")
                })?;
            }
        }
    }
    Ok(())
}

fn half_wide(subject: &Subject, rows: usize) -> Result<Problem> {
    subject.problem(Layout { wide: 0.5, ..Layout::sparse(rows) })
}
