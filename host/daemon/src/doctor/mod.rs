//! The checks of `proofbay doctor`, which finds out whether this machine can run a config. Where the daemon
//! has a check of its own, `doctor` calls that same code.

mod backends;
mod capacity;
mod circuits;
mod keys;
mod proofs;
mod system;

use std::sync::Arc;

use anyhow::Result;
use proofbay_keys::KeyForms;

use self::capacity::Capacity;
use crate::config::{Config, Flags};
use crate::lifecycle::KeyFiles;

/// What `doctor` should do beyond the usual.
pub struct Options {
    /// Whether to prove a sample of each kind that the config serves.
    pub prove: bool,
}

/// The result of one check.
pub struct Finding {
    /// How bad it is.
    pub level: Level,
    /// One word for what was checked.
    pub subject: &'static str,
    /// What was found, on one line.
    pub text: String,
    /// What to do about the finding. Empty if all is well.
    pub remedy: String,
}

/// How bad a finding is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// All is well.
    Ok,
    /// The daemon would run, but with a limitation.
    Warning,
    /// The daemon would not run, or its jobs would fail.
    Problem,
}

struct Findings<'a>(&'a mut dyn FnMut(Finding));

impl Findings<'_> {
    fn add(&mut self, level: Level, subject: &'static str, text: String, remedy: &str) {
        let text = text.replace(char::is_control, " ");
        (self.0)(Finding { level, subject, text, remedy: remedy.into() });
    }

    fn ok(&mut self, subject: &'static str, text: String) {
        self.add(Level::Ok, subject, text, "");
    }

    fn warning(&mut self, subject: &'static str, text: String, remedy: &str) {
        self.add(Level::Warning, subject, text, remedy);
    }

    fn problem(&mut self, subject: &'static str, text: String, remedy: &str) {
        self.add(Level::Problem, subject, text, remedy);
    }
}

/// Runs every check, and reports each finding as it is made.
pub async fn examine(
    flags: Flags,
    options: Options,
    mut report: impl FnMut(Finding),
) -> Result<()> {
    let mut findings = Findings(&mut report);
    crate::observe::ulimit::raise_open_files();
    let flags = flags.with_default_config();
    let read = Config::read(&flags);
    // Loading a library runs its code, and the config may forbid some libraries. So if the config cannot be
    // read, no library is loaded.
    let may_load = read.is_ok();
    let mut config = read.or_else(|error| {
        let remedy = "correct it; the rest is checked with the defaults, and no backend is loaded";
        findings.problem("config", format!("{error:#}"), remedy);
        Config::read(&Flags { config: None, ..flags })
    })?;
    for note in &config.warnings {
        findings.warning("config", note.clone(), "remove or correct the key");
    }
    // A backup would hide a device's fault.
    config.engine.backups = false;
    let config = Arc::new(config);

    let is_daemon_running = system::sockets(&mut findings, &config).await;
    system::files(&mut findings, &config);
    backends::driver(&mut findings);
    let mut engine = None;
    if may_load {
        backends::libraries(&mut findings, &config).await;
        engine = backends::devices(&mut findings, &config).await;
    }
    let forms = engine.as_ref().map_or(KeyForms::ALL, |it| it.status().backend.key_forms);
    let files = KeyFiles::scan(&config, forms, &KeyFiles::default());
    keys::check(&mut findings, &config, &files, forms.best);
    system::memory(&mut findings, &config);

    let Some(engine) = engine else { return Ok(()) };
    let mut capacity = Capacity::new(&config, &engine, is_daemon_running).await;
    capacity.check_filecoin(&mut findings, &files).await;
    let proves = options.prove && !is_daemon_running;
    circuits::check(&mut findings, &config, &files, &engine, &mut capacity, proves).await;
    if options.prove && is_daemon_running {
        let text = "nothing is proved beside a running daemon, which needs the memory".into();
        findings.problem(
            "proof",
            text,
            "stop it and its socket unit, or send it samples with `proofbay submit`",
        );
    } else if options.prove {
        proofs::prove_each_kind(&mut findings, &config, &files, &engine).await;
    }
    engine.stop().await;
    Ok(())
}
