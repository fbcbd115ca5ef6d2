//! What the machine says about a process and its GPUs, read from the kernel's files with no ROCm
//! library. `docs/spans.md` and `docs/metrics.md` are the reference.

#![deny(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod device;
mod environment;
mod files;
mod gpu;
mod process;
mod product;
mod resource;
mod topology;

pub use device::{DeviceMonitor, close_leases_after_fork, instruments};
pub use gpu::Gpu;
pub use resource::{bare_resource, finish_resource, gpu_resource, process_resource, process_resource_under};
pub use topology::{Properties, Topology};
