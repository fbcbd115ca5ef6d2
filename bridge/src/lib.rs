//! `librocm_otel.so`: the library that is preloaded into a program that uses AMD GPUs.
//!
//! It does nothing until HIP starts, or ROCr is used. From then on, `sources` pass the runtimes' callbacks to
//! `domains`, which make records of them. The thread's `recorder` applies its `context` and `sampling` where the call
//! is made, the `channel` carries the records off the application's threads, and the `worker` feeds them through the
//! pipeline to the exporter. `docs/contributing/architecture.md` has the order in which these may import each other.

#![deny(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::print_stdout
)]

mod channel;
#[cfg(test)]
mod channel_tests;
mod context;
mod control;
mod domains;
mod entry;
mod lifecycle;
mod os;
mod recorder;
mod sampling;
mod sources;
mod state;
mod worker;
