//! A file for each command, with its arguments and what it prints.

pub(crate) mod backend;
pub(crate) mod circom;
pub(crate) mod demo;
pub(crate) mod doctor;
pub(crate) mod drain;
pub(crate) mod jobs;
pub(crate) mod lotus_worker;
pub(crate) mod params;
pub(crate) mod plan;
mod prepare;
pub(crate) mod processor;
pub(crate) mod prove;
pub(crate) mod reload;
mod report;
pub(crate) mod sample;
pub(crate) mod serve;
pub(crate) mod setup;
pub(crate) mod status;
pub(crate) mod submit;
pub(crate) mod verify;

use anyhow::{Context, Result};

/// Runs a command on a tokio runtime, and returns without waiting for blocking tasks.
fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build();
    let runtime = runtime.context("cannot start threads")?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
