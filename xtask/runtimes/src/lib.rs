//! Fetches and builds what the tests and the demo run on: real HIP runtimes and back ends, and this
//! workspace's release binaries. Shared by `cargo xtask` and the test harness.

mod cache;
pub mod chromium;
mod conda;
mod debian;
mod dist;
mod fat_binary;
mod framework;
mod go;
mod native;
mod pprof;
mod python;
mod runtime;
mod server;
mod skip;
pub mod tool;
mod utility;
pub mod workspace;

pub use dist::Packages;
pub use framework::Framework;
pub use go::Backend;
pub use native::NativeLibrary;
pub use pprof::Pprof;
pub use python::Python;
pub use runtime::{HipVersion, Release, Runtime};
pub use server::InferenceServer;
pub use skip::available;
pub use utility::Utility;
