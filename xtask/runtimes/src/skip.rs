//! Skipping a test in a way that `cargo xtask test` lists, and that CI does not accept.

use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::Write;
use std::{env, thread};

use crate::workspace;

/// Returns what the running test needs, or records that the test is skipped and why. Under `CI=true` it
/// fails the test instead.
pub fn available<T>(needed: Result<T, impl Display>) -> Option<T> {
    let reason = match needed {
        Ok(value) => return Some(value),
        Err(error) => format!("{error:#}"),
    };
    assert!(!workspace::skip_fails(&reason), "CI=true allows no skip: {reason}");
    let test = thread::current().name().unwrap_or("a test").to_owned();
    let reason = reason.replace('\n', " ");
    let written = match env::var_os(workspace::SKIPS_VARIABLE) {
        Some(path) => OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(format!("{test}\t{reason}\n").as_bytes())),
        // `eprintln!` would be captured, and hidden because the test passes.
        None => writeln!(std::io::stderr(), "skipped {test}: {reason}"),
    };
    written.expect("can't record a skip");
    None
}
