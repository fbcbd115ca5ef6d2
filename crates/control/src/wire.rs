//! What the two ends agree on. A connection carries one packet each way: the request in words,
//! then the reply in JSON. Packets arrive whole, so neither end ever waits for the rest of one.

use std::fmt;
use std::io::{Cursor, Write};
use std::os::fd::OwnedFd;

use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr};
use serde::{Deserialize, Serialize};

use crate::Status;

/// A socket's abstract name is this, the pid in the process's own namespace, `/` and a number. That
/// is 0, so that the socket can be found without a search, unless the name is taken: by another user, or by a
/// process that shares the network namespace and not the pids, as in a pod. It is then random.
pub(crate) const NAME_PREFIX: &str = "rocm-otel/";
/// What comes before the signal's number in [`crate::Request::Ending`].
pub(crate) const ENDING: &str = "ending ";
/// What comes before the numbers of [`crate::Request::SlowStep`].
pub(crate) const SLOW_STEP: &str = "slow-step ";

pub(crate) fn name(pid: u32, number: u64) -> nix::Result<UnixAddr> {
    UnixAddr::new_abstract(
        format_in(&mut [0; 64], format_args!("{NAME_PREFIX}{pid}/{number:016x}")).as_bytes(),
    )
}

/// Formats a short text without allocating.
pub(crate) fn format_in<'a>(buffer: &'a mut [u8; 64], text: fmt::Arguments) -> &'a str {
    let mut cursor = Cursor::new(&mut buffer[..]);
    let length = cursor.write_fmt(text).map_or(0, |()| cursor.position() as usize);
    buffer.get(..length).and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
}

pub(crate) const MAX_REQUEST_LEN: usize = 256;
pub(crate) const MAX_REPLY_LEN: usize = 128 << 10;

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
