//! The ABI of rocprofiler-sdk 0.4, 0.5, 0.6 and 1.x. Nothing here links against ROCm.
//!
//! An [`Sdk`] is one copy of the library. Its [`Generation`] picks the layouts and the functions' names;
//! statuses, kinds and operations go by the names that the copy itself gives them. Callbacks are types
//! that implement a trait, and get the same plain values from every generation.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod agents;
mod buffers;
mod callbacks;
mod contexts;
mod counters;
mod layout;
mod library;
mod register;
mod version;

pub use agents::Agent;
pub use buffers::{Buffer, Buffered, OnRecords, Records};
pub use callbacks::{Callback, Kind, OnCallback, OnRequest, Phase, Request};
pub use contexts::Context;
pub use counters::{Counter, CounterSet, OnDispatch, Readings};
pub use layout::{Dispatch, KernelSymbol, LoadedCode, Scratch, Tool};
pub use library::{Configure, Error, FILE_NAMES, LoadError, Sdk};
pub use register::{NO_TOOLS, Register, RegisterTable, TABLE_TAKEN};
pub use version::{Generation, Version};
