//! Symbols, descriptors and threads for a library in somebody else's process. That process may load anything, close
//! any descriptor, reuse its number, expect its signals on its own threads, and cancel those.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod descriptor;
mod objects;
mod thread;

pub use descriptor::{Descriptor, FileId, StdioPlaceholders, is_closed_by_host, is_shortage, read_file};
pub use objects::*;
pub use thread::{is_own_thread, sleep, spawn, spawn_or_postpone, spawn_postponed, uncancellable};
