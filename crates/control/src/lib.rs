//! Control of a running process: the socket that `rocm-otel ctl` talks to, and the watched file.

#![deny(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod client;
mod ending;
mod file;
mod listener;
mod peers;
mod procfs;
mod request;
mod status;
mod wire;

pub use client::{ClientError, send, send_to_all};
pub use ending::{ends_processes, notify_of_signal};
pub use file::ControlFile;
pub use listener::Listener;
pub use peers::{find_peers, tell_peer};
pub use request::Request;
pub use status::{Destination, Gpu, Hang, Runtime, Sdk, SdkContext, Source, State, Status};
