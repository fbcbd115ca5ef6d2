//! Lets a traced process export before a signal ends it. We install no handler, so the sender warns it first.
//!
//! Everything here is async-signal-safe, as `kill` is: it neither allocates nor takes a lock.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{self, MsgFlags, SockFlag, sockopt};

use crate::Request;
use crate::wire::{self, format_in};

/// How often the sender checks that the process can still answer.
const CHECK_MILLISECONDS: u8 = 10;

/// Whether `signal` is one of those by which processes are ended on purpose.
pub fn ends_processes(signal: i32) -> bool {
    [SIGTERM, SIGKILL, SIGINT, SIGHUP, SIGQUIT].contains(&signal)
}

/// If `signal` [ends processes](ends_processes) and the process `pid` is traced, tells it of the signal, and
/// waits up to `timeout` for its answer. Returns whether the notice was sent.
pub fn notify_of_signal(pid: u32, signal: i32, timeout: Duration) -> bool {
    ends_processes(signal)
        && !timeout.is_zero()
        && send_notice(pid, signal, Instant::now() + timeout).is_some()
}

fn send_notice(pid: u32, signal: i32, deadline: Instant) -> Option<()> {
    let socket = wire::socket(SockFlag::SOCK_NONBLOCK).ok()?;
    socket::connect(socket.as_raw_fd(), &wire::name(pid, 0).ok()?).ok()?;
    (socket::getsockopt(&socket, sockopt::PeerCredentials).ok()?.pid().cast_unsigned() == pid)
        .then_some(())?;
    let mut buffer = [0; 64];
    let request = format_in(&mut buffer, format_args!("{}", Request::Ending(signal)));
    socket::send(socket.as_raw_fd(), request.as_bytes(), MsgFlags::MSG_NOSIGNAL).ok()?;
    while can_answer(pid) && Instant::now() < deadline {
        let ready = poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], CHECK_MILLISECONDS);
        if !matches!(ready, Ok(0) | Err(Errno::EINTR)) {
            break;
        }
    }
    Some(())
}

/// Whether it is neither stopped nor dead. A child that it has forked keeps its socket open.
fn can_answer(pid: u32) -> bool {
    let (mut path, mut stat) = ([0; 64], [0; 64]);
    let read = File::open(format_in(&mut path, format_args!("/proc/{pid}/stat")))
        .and_then(|mut it| it.read(&mut stat));
    // The state follows the name, which is in brackets.
    let state = stat.iter().rposition(|byte| *byte == b')').and_then(|end| stat.get(end + 2));
    read.is_ok() && state.is_some_and(|state| !b"TtZX".contains(state))
}
