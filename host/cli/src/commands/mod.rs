//! A file for each command, with its arguments and what it does.

pub(crate) mod backend;
pub(crate) mod demo;
pub(crate) mod doctor;
pub(crate) mod params;
pub(crate) mod prove;
mod report;
pub(crate) mod sample;
pub(crate) mod serve;
pub(crate) mod setup;
pub(crate) mod status;
pub(crate) mod submit;
pub(crate) mod verify;
