//! Kernel names, as a user of the crate sees them.

mod captures;
mod hostile;
mod libraries;

use rocm_otel_kernel_name::{KernelName, Namer};

fn describe(symbol: &str) -> KernelName {
    Namer::default().describe(symbol.as_bytes())
}
