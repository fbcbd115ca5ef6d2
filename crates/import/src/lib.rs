//! Reads the captures of rocprofv3, rocprofiler-systems and the legacy rocprof, and plays them through the
//! pipeline of live tracing. `docs/import.md` is the reference.
//!
//! Each reader fills the same `Process`, so nothing after [`read`] knows a format. All files are read before
//! anything is played: records come in no order, and the capture's end decides where it is placed in time.

#![forbid(unsafe_code)]

mod arguments;
mod capture;
mod clocks;
mod complete;
mod contents;
mod error;
mod files;
mod formats;
mod input;
pub mod limits;
pub mod otlp;
mod play;
mod read;
mod terms;

pub use capture::Process;
pub use clocks::{Anchor, Schedule};
pub use contents::Contents;
pub use error::Error;
pub use files::{Source, find};
pub use play::{Sink, Staging, play};
pub use read::{Capture, read};
