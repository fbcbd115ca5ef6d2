//! ROCr's calls, and the scratch memory of its queues.

pub mod calls;
mod queues;
pub mod scratch;

use std::sync::OnceLock;

pub use self::queues::{Queues, START_BRIDGE};

/// The two sources that can report them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reporter {
    Tool,
    Rocprofiler,
}

/// Returns whether `source` is to report them. The first source to call this wins.
pub fn claim(source: Reporter) -> bool {
    static REPORTER: OnceLock<Reporter> = OnceLock::new();
    *REPORTER.get_or_init(|| source) == source
}
