//! Writes to the standard streams.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;
use rocm_otel_model::Printable;

/// Writes one line to stderr. There is nowhere to report a failure to.
pub fn eprint(message: impl Display) {
    let _ = io::stderr().write_all(format!("rocm-otel: {}\n", Printable(&message.to_string())).as_bytes());
}

/// Writes to stdout. A closed pipe, as with `head`, is not an error.
pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(why) if why.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("can't write to stdout"),
    }
}
