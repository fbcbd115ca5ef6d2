//! The command's end of the control socket: finds a process's socket, checks who answers, and asks.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, thread};

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{self, MsgFlags, SockFlag, UnixAddr, sockopt};
use nix::sys::time::TimeVal;
use nix::unistd::geteuid;
use rocm_otel_model::Printable;

use crate::procfs::Process;
use crate::wire::{MAX_REPLY_LEN, Reply};
use crate::{Request, Status, procfs, wire};

const TIMEOUT_SECONDS: i64 = 10;

/// Why a process gave no status. It displays as what follows "process 123".
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// There is no such process.
    #[error("does not exist")]
    Gone,
    /// It has no control socket.
    #[error("is not traced by rocm-otel, or has not started HIP yet")]
    NotTraced,
    /// Its socket is in a network namespace that this user may not enter.
    #[error("is in another network namespace: run this in its container, or as root ({0})")]
    OtherNetwork(io::Error),
    /// It did not answer in time.
    #[error("does not answer; it may be stopped")]
    Silent,
    /// It said no, for this reason.
    #[error("refused: {}", Printable(.0))]
    Refused(String),
    /// Anything else.
    #[error("could not be asked: {}", Printable(&.0.to_string()))]
    Io(io::Error),
}

impl From<Errno> for ClientError {
    fn from(errno: Errno) -> Self {
        if errno == Errno::EAGAIN { Self::Silent } else { Self::Io(errno.into()) }
    }
}

/// Has the process `pid` carry out `request`, and returns its status afterwards.
pub fn send(pid: u32, request: Request) -> Result<Status, ClientError> {
    let process = Process::find(pid).ok_or(ClientError::Gone)?;
    let names = process.sockets_in_network().map_err(|why| match why.kind() {
        io::ErrorKind::NotFound => ClientError::Gone,
        _ => ClientError::Io(why),
    })?;
    ask(&process, &names, request)
}

/// As [`send`], for each traced process of this user, or of every user if this is root.
pub fn send_to_all(request: Request) -> io::Result<Vec<(u32, Result<Status, ClientError>)>> {
    let user = geteuid();
    let mut networks = HashMap::new();
    let mut answers = Vec::new();
    for process in Process::all()?.iter().filter(|process| user.is_root() || process.uid == user.as_raw()) {
        let network = process.network();
        if network.is_none() || !networks.contains_key(&network) {
            let Ok(names) = process.sockets_in_network() else { continue };
            networks.insert(network, names);
        }
        match networks.get(&network).map(|names| ask(process, names, request)) {
            None | Some(Err(ClientError::NotTraced)) => {}
            Some(answer) => answers.push((process.pid, answer)),
        }
    }
    Ok(answers)
}

fn ask(process: &Process, names: &[String], request: Request) -> Result<Status, ClientError> {
    let mut failure = ClientError::NotTraced;
    for name in process.candidates(names) {
        let socket = socket_in_network_of(process)?;
        match connect(&socket, name) {
            // The kernel gives the peer's pid in our namespace, whatever the name claims.
            Ok(peer) if peer == process.pid => {
                return exchange(&socket, request).map(|status| Status { pid: process.pid, ..status });
            }
            Ok(_) | Err(Errno::ECONNREFUSED) => {}
            Err(errno) => failure = errno.into(),
        }
    }
    Err(failure)
}

/// A socket in the network namespace of `process`.
fn socket_in_network_of(process: &Process) -> Result<OwnedFd, ClientError> {
    if process.network().is_none_or(|network| Some(network) == procfs::own_network()) {
        return Ok(wire::socket(SockFlag::empty())?);
    }
    // A socket stays in the namespace where it was made, so a short-lived thread enters it to make one.
    let make = || {
        setns(File::open(process.network_file())?, CloneFlags::CLONE_NEWNET)?;
        Ok(wire::socket(SockFlag::empty())?)
    };
    let made = thread::scope(|scope| scope.spawn(make).join());
    made.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(ClientError::OtherNetwork)
}

/// Returns the pid of the process that listens.
fn connect(socket: &OwnedFd, name: &str) -> nix::Result<u32> {
    let timeout = TimeVal::new(TIMEOUT_SECONDS, 0);
    socket::setsockopt(socket, sockopt::SendTimeout, &timeout)?;
    socket::setsockopt(socket, sockopt::ReceiveTimeout, &timeout)?;
    socket::connect(socket.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    Ok(socket::getsockopt(socket, sockopt::PeerCredentials)?.pid().cast_unsigned())
}

fn exchange(socket: &OwnedFd, request: Request) -> Result<Status, ClientError> {
    // A process that refuses us closes without reading. That fails the send or the first receive,
    // and its reason can still be read.
    match socket::send(socket.as_raw_fd(), request.to_string().as_bytes(), MsgFlags::MSG_NOSIGNAL) {
        Ok(_) | Err(Errno::EPIPE | Errno::ECONNRESET) => {}
        Err(errno) => return Err(errno.into()),
    }
    let mut packet = vec![0; MAX_REPLY_LEN];
    let length = loop {
        match socket::recv(socket.as_raw_fd(), &mut packet, MsgFlags::empty()) {
            Err(Errno::ECONNRESET | Errno::EINTR) => {}
            Ok(0) => return Err(ClientError::Io(io::Error::other("it closed the connection"))),
            received => break received?,
        }
    };
    packet.truncate(length);
    match serde_json::from_slice(&packet).map_err(|why| ClientError::Io(why.into()))? {
        Reply::Status(status) => Ok(status),
        Reply::Error(why) => Err(ClientError::Refused(why)),
    }
}
