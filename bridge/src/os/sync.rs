//! The atomics of the lock-free parts. `tests/loom` compiles those parts with loom's in their place.

pub use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
