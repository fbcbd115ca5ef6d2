//! Lets a traced process tell the other ranks of its job, on the same host, of a slow step.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, process};

use nix::sys::socket::{self, MsgFlags, SockFlag, sockopt};
use nix::sys::time::TimeVal;
use nix::unistd::geteuid;
use rocm_otel_preload::{Descriptor, read_file};

use crate::Request;
use crate::procfs::control_sockets;
use crate::wire::{self, NAME_PREFIX};

const MAX_SOCKET_TABLE_LEN: u64 = 16 << 20;
const TIMEOUT: TimeVal = TimeVal::new(1, 0);

fn parent(pid: u32) -> Option<u32> {
    let stat = read_file(format!("/proc/{pid}/stat"), 1_024).ok()?;
    // The state and the parent follow the name, which is in brackets.
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok().filter(|pid| *pid > 0)
}

/// The other traced processes that have this one's parent or grandparent. A launcher starts its ranks side by side,
/// each perhaps under a wrapper.
pub fn find_peers() -> Vec<u32> {
    let ancestors = |pid| parent(pid).map(|it| (it, parent(it).filter(|it| *it > 1)));
    let Some((own_parent, grandparent)) = ancestors(process::id()) else { return Vec::new() };
    let table = read_file("/proc/self/net/unix", MAX_SOCKET_TABLE_LEN).unwrap_or_default();
    let pid = |name: &String| name.strip_prefix(NAME_PREFIX)?.split_once('/')?.0.parse().ok();
    let mut pids: Vec<u32> = control_sockets(&table).iter().filter_map(pid).collect();
    pids.sort_unstable();
    pids.dedup();
    let is_related = |(its_parent, its): (u32, Option<u32>)| {
        its_parent == own_parent || (its.is_some() && its == grandparent)
    };
    pids.retain(|pid| *pid != process::id() && ancestors(*pid).is_some_and(is_related));
    pids
}

/// Has the process `pid` carry out `request`, if it is this user's. It waits for up to a second.
pub fn tell_peer(pid: u32, request: Request) -> io::Result<()> {
    let descriptor = Descriptor::<OwnedFd>::open(|| Ok(wire::socket(SockFlag::empty())?))?;
    socket::setsockopt(descriptor.own()?, sockopt::SendTimeout, &TIMEOUT)?;
    socket::setsockopt(descriptor.own()?, sockopt::ReceiveTimeout, &TIMEOUT)?;
    socket::connect(descriptor.own()?.as_raw_fd(), &wire::name(pid, 0)?)?;
    let peer = socket::getsockopt(descriptor.own()?, sockopt::PeerCredentials)?;
    if (peer.pid().cast_unsigned(), peer.uid()) == (pid, geteuid().as_raw()) {
        socket::send(descriptor.own()?.as_raw_fd(), request.to_string().as_bytes(), MsgFlags::MSG_NOSIGNAL)?;
        // A request whose client has hung up is not carried out.
        socket::recv(descriptor.own()?.as_raw_fd(), &mut [0], MsgFlags::empty())?;
    }
    Ok(())
}
