//! What the two ends agree on. A connection carries one packet each way: the request in words,
//! then the reply in JSON. Packets arrive whole, so neither end ever waits for the rest of one.

use std::os::fd::OwnedFd;

use nix::sys::socket::{AddressFamily, SockFlag, SockType};
use serde::{Deserialize, Serialize};

use crate::Status;

/// A socket's abstract name is this, the pid in the process's own namespace, `/` and a random
/// number. The number keeps apart processes that share a network namespace and not their pids, as
/// the containers of a pod do, and stops another user from taking the name first.
pub(crate) const NAME_PREFIX: &str = "rocm-otel/";

pub(crate) const LONGEST_REQUEST: usize = 256;
pub(crate) const LONGEST_REPLY: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum Reply {
    Status(Status),
    Error(String),
}

pub(crate) fn socket(flags: SockFlag) -> nix::Result<OwnedFd> {
    nix::sys::socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags | SockFlag::SOCK_CLOEXEC, None)
}
