//! The real Jaeger, Collector and Prometheus, each on loopback ports of its own until it is dropped. They run
//! the configurations that the project ships, with only their addresses changed.

mod collector;
mod jaeger;
mod port;
mod prometheus;
mod server;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

pub use collector::{Collector, Tiers};
pub use jaeger::{Jaeger, Pages, StoredSpan};
pub use port::Port;
pub use prometheus::{Prometheus, Series};
pub use server::Server;

/// Retries `attempt` until it succeeds, and returns its last error after two minutes. The timeout only guards
/// against a hang.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        let trying = Instant::now();
        match attempt() {
            Err(_) if started.elapsed() < Duration::from_secs(120) => {
                thread::sleep(trying.elapsed().max(Duration::from_millis(50)));
            }
            result => return result,
        }
    }
}
