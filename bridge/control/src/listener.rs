//! The traced process's end of the control socket. Nothing here waits.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, process};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{self, Backlog, MsgFlags, SockFlag, UnixAddr, sockopt};
use nix::unistd::geteuid;

use crate::wire::{self, LONGEST_REPLY, LONGEST_REQUEST, NAME_PREFIX, Reply};
use crate::{Request, Status, procfs};

/// The most connections that are held open, and that one call accepts.
const MOST_CLIENTS: usize = 8;

/// A control socket. Its descriptor is readable when [`serve`](Self::serve) has work; a request takes
/// two calls, one to accept it and one to answer.
///
/// Dropping it only closes descriptors, so a forked child may drop its copy and bind its own.
#[derive(Debug)]
pub struct Listener {
    socket: OwnedFd,
    /// Watches `socket` and `clients`, so that the caller has one descriptor to poll.
    epoll: Epoll,
    /// Connections whose request has not come yet, oldest first.
    clients: VecDeque<OwnedFd>,
}

impl Listener {
    /// Opens this process's control socket. It has no file and no port.
    pub fn bind() -> io::Result<Self> {
        let pid = process::id();
        let name = format!("{NAME_PREFIX}{pid}/{:016x}", RandomState::new().hash_one(pid));
        let socket = wire::socket(SockFlag::SOCK_NONBLOCK)?;
        socket::bind(socket.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
        socket::listen(&socket, Backlog::new(32)?)?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(&socket, arrivals(&socket))?;
        Ok(Self { socket, epoll, clients: VecDeque::new() })
    }

    /// Answers the few requests that have arrived, and returns at once if there are none. `handler`
    /// carries one out and gives the status after it, or the reason for refusing.
    pub fn serve(&mut self, mut handler: impl FnMut(Request) -> Result<Status, String>) {
        // In this order, no arrival is taken off the epoll without an attempt to accept it.
        self.answer_ready(&mut handler);
        self.accept();
    }

    fn accept(&mut self) {
        for _ in 0..MOST_CLIENTS {
            let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
            let Ok(client) = socket::accept4(self.socket.as_raw_fd(), flags) else { return };
            // SAFETY: `accept4` has just opened this descriptor, and nothing else owns it.
            self.admit(unsafe { OwnedFd::from_raw_fd(client) });
        }
        // More may be waiting, and their edge has been used up.
        let _ = self.epoll.modify(&self.socket, &mut arrivals(&self.socket));
    }

    fn admit(&mut self, client: OwnedFd) {
        if !socket::getsockopt(&client, sockopt::PeerCredentials).is_ok_and(|peer| may_control(peer.uid())) {
            reply(&client, &Reply::Error("only its own user or root may control it".to_owned()));
            return;
        }
        if self.clients.len() == MOST_CLIENTS {
            self.release(0);
        }
        if self.epoll.add(&client, EpollEvent::new(EpollFlags::EPOLLIN, token(&client))).is_ok() {
            self.clients.push_back(client);
        }
    }

    fn answer_ready(&mut self, handler: &mut impl FnMut(Request) -> Result<Status, String>) {
        let mut events = [EpollEvent::empty(); MOST_CLIENTS + 1];
        let ready = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in events.iter().take(ready) {
            let position = self.clients.iter().position(|client| token(client) == event.data());
            let Some(client) = position.and_then(|position| self.release(position)) else { continue };
            // A client that gave up has told its user that nothing changed.
            if !event.events().contains(EpollFlags::EPOLLHUP) {
                reply(
                    &client,
                    &receive(&client).and_then(&mut *handler).map_or_else(Reply::Error, Reply::Status),
                );
            }
        }
    }

    fn release(&mut self, position: usize) -> Option<OwnedFd> {
        let client = self.clients.remove(position)?;
        // Closing is not enough while a forked child holds a copy.
        let _ = self.epoll.delete(&client);
        Some(client)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

fn token(fd: &OwnedFd) -> u64 {
    fd.as_raw_fd() as u64
}

/// Edge-triggered, or a process that is out of descriptors would spin on what it can't accept.
fn arrivals(socket: &OwnedFd) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token(socket))
}

fn may_control(uid: u32) -> bool {
    uid == 0 || (uid == geteuid().as_raw() && !procfs::stands_for_strangers(uid))
}

fn receive(client: &OwnedFd) -> Result<Request, String> {
    let mut packet = [0; LONGEST_REQUEST];
    let length = socket::recv(client.as_raw_fd(), &mut packet, MsgFlags::MSG_TRUNC).map_err(Errno::desc)?;
    let packet = packet.get(..length).ok_or("the request is too long")?;
    String::from_utf8_lossy(packet).parse::<Request>().map_err(|why| why.to_string())
}

fn reply(client: &OwnedFd, reply: &Reply) {
    let packet = serde_json::to_vec(reply).ok().filter(|packet| packet.len() <= LONGEST_REPLY);
    let packet = packet.as_deref().unwrap_or(br#"{"error":"its status is too large to send"}"#);
    // Only the client suffers from a failure, and it can tell.
    let _ = socket::send(client.as_raw_fd(), packet, MsgFlags::MSG_NOSIGNAL);
}
