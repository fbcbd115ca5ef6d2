//! The file in which each thread's last launches, and the count of all, outlive their process. A signal or
//! a GPU's fault can end it before they are exported, so the library keeps them in a mapping, and `report` reads it.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod format;
mod read;
mod storage;
mod write;

pub use format::{Ending, Kind, PackedCall};
pub use read::{Contents, Entry, Name, Thread, read};
pub use storage::{WriteMode, is_file_name};
pub use write::{LastLaunches, ThreadSlot};
