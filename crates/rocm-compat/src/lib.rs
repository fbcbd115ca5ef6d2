//! What differs between ROCm's releases, and the choice of a source. No other crate compares their versions, but for
//! the layouts in the `-sys` crates. `docs/contributing/rocm-internals.md` has the evidence.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod quirks;
mod source;

pub use quirks::{HipQuirks, RcclQuirks, RocprofilerQuirks, layout_from_headers};
pub use source::{Choice, FORCE_LOAD, GRAPH_BATCHES, INSTALLED_SDK, REGISTER_LIBRARY, choose, needs_sdk};
