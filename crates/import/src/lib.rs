//! Reads the captures of rocprofv3, rocprofiler-systems and rocprof, and rocm-otel's own output folders.
//! `docs/import.md` is the reference.
//!
//! [`open`] lists the files. [`Input::read_captures`] reads each capture with a module of `formats/` into a
//! [`Process`], which [`emit`] turns into telemetry through the pipeline that live tracing uses. All files are read
//! first, because records come in no order and the capture's end decides where it is placed in time.
//! [`otlp`] reads output files.

#![forbid(unsafe_code)]

mod arguments;
mod capture;
mod clocks;
mod content;
mod emit;
mod error;
mod formats;
pub mod limits;
mod open;
pub mod otlp;
mod parse;
mod read;

pub use capture::Process;
pub use clocks::{Anchor, Schedule};
pub use emit::{Sink, emit};
pub use open::{Input, Search, open};
pub use read::{Capture, Counts};
