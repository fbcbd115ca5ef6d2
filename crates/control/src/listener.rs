//! The traced process's end of the control socket. It waits for no client.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{io, process};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, Backlog, MsgFlags, SockFlag, sockopt};
use nix::unistd::geteuid;
use rocm_otel_preload::Descriptor;

use crate::wire::{self, MAX_REPLY_LEN, MAX_REQUEST_LEN, Reply};
use crate::{Request, Status, procfs};

/// The most connections that are held open, and that one call accepts.
const MAX_CLIENTS: usize = 8;

type Socket = Descriptor<OwnedFd>;

/// A control socket. A request takes two calls of [`serve`](Self::serve), one to accept it and one to answer.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    /// Connections whose request has not come yet, oldest first.
    clients: VecDeque<Socket>,
    /// Whether a connection could not be accepted, as when the process is out of descriptors.
    accept_failed: bool,
}

impl Listener {
    /// Opens this process's control socket. It has no file and no port.
    pub fn bind() -> io::Result<Self> {
        let pid = process::id();
        let socket = Socket::open(|| Ok(wire::socket(SockFlag::SOCK_NONBLOCK)?))?;
        let bind =
            |number| io::Result::Ok(socket::bind(socket.own()?.as_raw_fd(), &wire::name(pid, number)?)?);
        bind(0).or_else(|_| bind(RandomState::new().hash_one(pid)))?;
        socket::listen(socket.own()?, Backlog::new(32)?)?;
        Ok(Self { socket, clients: VecDeque::new(), accept_failed: false })
    }

    /// Whether the application has closed the socket, so that another has to be bound.
    pub fn is_lost(&self) -> bool {
        self.socket.own().is_err()
    }

    /// Waits up to `limit` for [`serve`](Self::serve) to have work, and says whether it may have.
    pub fn wait(&self, limit: Duration) -> bool {
        let watched = self.clients.iter().chain((!self.accept_failed).then_some(&self.socket));
        let mut watched: Vec<_> = watched
            .filter_map(|it| it.own().ok())
            .map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN))
            .collect();
        let ready = poll(&mut watched, PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX));
        self.accept_failed || ready.is_ok_and(|ready| ready > 0)
    }

    /// Answers the few requests that have arrived, and returns at once if there are none. `handler`
    /// carries one out and gives the status after it, or the reason for refusing.
    pub fn serve(&mut self, mut handler: impl FnMut(Request) -> Result<Status, String>) {
        self.clients.retain(|client| answer(client, &mut handler) == Some(false));
        for _ in 0..MAX_CLIENTS {
            let accepted = self.accept();
            self.accept_failed = accepted.as_ref().is_err_and(|why| why.kind() != io::ErrorKind::WouldBlock);
            let Ok(client) = accepted else { return };
            self.admit(client);
        }
    }

    #[allow(unsafe_code)]
    fn accept(&self) -> io::Result<Socket> {
        Socket::open(|| {
            let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
            let client = socket::accept4(self.socket.own()?.as_raw_fd(), flags)?;
            // SAFETY: `accept4` has just opened this descriptor, and nothing else owns it.
            Ok(unsafe { OwnedFd::from_raw_fd(client) })
        })
    }

    fn admit(&mut self, client: Socket) {
        let peer = client.own().ok().and_then(|it| socket::getsockopt(it, sockopt::PeerCredentials).ok());
        if !peer.is_some_and(|peer| may_control(peer.uid())) {
            return reply(&client, &Reply::Error("only its own user or root may control it".to_owned()));
        }
        if self.clients.len() == MAX_CLIENTS {
            self.clients.pop_front();
        }
        self.clients.push_back(client);
    }
}

/// Says whether the client has been dealt with, unless its descriptor is lost.
fn answer(client: &Socket, handler: impl FnOnce(Request) -> Result<Status, String>) -> Option<bool> {
    let mut watched = [PollFd::new(client.own().ok()?.as_fd(), PollFlags::POLLIN)];
    poll(&mut watched, PollTimeout::ZERO).ok()?;
    let events = watched[0].revents()?;
    // A client that has hung up has reported a failure, so its request must not be carried out.
    if events == PollFlags::POLLIN {
        reply(
            client,
            &receive(client.own().ok()?).and_then(handler).map_or_else(Reply::Error, Reply::Status),
        );
    }
    Some(!events.is_empty())
}

fn may_control(uid: u32) -> bool {
    uid == 0 || (uid == geteuid().as_raw() && !procfs::is_unmapped_uid(uid))
}

fn receive(client: &OwnedFd) -> Result<Request, String> {
    let mut packet = [0; MAX_REQUEST_LEN];
    let length = socket::recv(client.as_raw_fd(), &mut packet, MsgFlags::MSG_TRUNC).map_err(Errno::desc)?;
    let packet = packet.get(..length).ok_or("the request is too long")?;
    let text = String::from_utf8_lossy(packet);
    Request::internal(&text).map_or_else(|| text.parse::<Request>().map_err(|why| why.to_string()), Ok)
}

fn reply(client: &Socket, reply: &Reply) {
    let packet = serde_json::to_vec(reply).ok().filter(|packet| packet.len() <= MAX_REPLY_LEN);
    let packet = packet.as_deref().unwrap_or(br#"{"error":"its status is too large to send"}"#);
    // Only the client suffers from a failure, and it can tell.
    let _ = client.own().map(|client| socket::send(client.as_raw_fd(), packet, MsgFlags::MSG_NOSIGNAL));
}
