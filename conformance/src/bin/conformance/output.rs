//! Runs the cases so that the verdict and the reports survive a standard output that is closed or full.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use libtest_mimic::{Arguments, ColorSetting, Conclusion, Trial};

/// Wraps [`libtest_mimic::run`], which panics if it cannot print. Here it prints into a pipe, and a
/// thread copies the text to the real output and ignores write errors.
pub(crate) fn run(arguments: &Arguments, trials: Vec<Trial>) -> Result<Conclusion> {
    let mut arguments = arguments.clone();
    let output: Box<dyn Write + Send> = match &arguments.logfile {
        Some(path) => {
            Box::new(File::create(path).with_context(|| format!("cannot write {path:?}"))?)
        }
        None => {
            let is_auto = matches!(arguments.color, None | Some(ColorSetting::Auto));
            if is_auto && io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
                arguments.color = Some(ColorSetting::Always);
            }
            Box::new(io::stdout())
        }
    };
    let (reader, writer) = io::pipe()?;
    arguments.logfile = Some(format!("/proc/self/fd/{}", writer.as_raw_fd()));
    Ok(std::thread::scope(move |scope| {
        // The copying thread ends when the pipe is closed. Owning the writer here closes it after a panic
        // too.
        let _writer = writer;
        scope.spawn(|| pass_on(reader, output));
        libtest_mimic::run(&arguments, trials)
    }))
}

fn pass_on(mut input: impl Read, mut output: impl Write) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = input.read(&mut buffer) {
        let _ = output.write_all(&buffer[..count]).and_then(|()| output.flush());
    }
}
