//! The ABI of HIP's tracer callback. Nothing here links against ROCm or loads it.
//!
//! [`Runtime`] finds HIP, [`Probe`] measures its [`Layout`], which reaches into the data of an API callback,
//! [`Function`] says what a call is and reads its arguments, and [`ActivityRecord`] is a finished GPU
//! operation. What is used for each call or record does not allocate, lock or panic.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("HIP's layouts are known only for x86-64 Linux");

mod activity;
mod arguments;
mod blit;
mod call;
mod calls;
mod captures;
mod class;
mod copies;
mod function;
mod graphs;
mod layout;
mod lookup;
mod measure;
mod protocol;
mod readers;
mod runtime;
mod shapes;
mod version;

#[allow(dead_code, missing_docs, nonstandard_style, clippy::all, clippy::indexing_slicing)]
mod generated {
    #[rustfmt::skip]
    pub mod calls;
    pub mod types;
}

pub use activity::{ActivityRecord, Command};
pub use arguments::{Allocator, Arguments, Direction, Kernel, Launched, Memory};
pub use blit::CopyKernel;
pub use captures::{Capture, DuringCapture};
pub use class::Class;
pub use copies::{Copies, End, Memcpy, Size};
pub use function::Function;
pub use generated::calls::API_DATA_BYTES;
pub use graphs::{GraphEdit, GraphNodes, KernelNode, MemoryNode, TransferNode};
pub use layout::{Layout, StatusQuery};
pub use lookup::Location;
pub use measure::{Incompatibility, Measured, Probe, Refusal};
pub use protocol::*;
pub use runtime::{Error, Runtime};
pub use version::Version;
