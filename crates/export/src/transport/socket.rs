//! A non-blocking TCP socket that survives a host which closes descriptors that it does not own.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI16, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rocm_otel_preload::Descriptor;
use socket2::{Domain, Type};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// How long a wait goes without checking that the descriptor is still the socket.
const MAX_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Socket {
    inner: Descriptor<socket2::Socket>,
    /// The `poll` events that a pending read or write is waiting for.
    wanted: AtomicI16,
}

impl Socket {
    pub fn connect(address: SocketAddr, deadline: Instant) -> io::Result<Arc<Self>> {
        // socket2 sets close-on-exec as it creates the socket.
        let create = || socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None);
        let socket = Self { inner: Descriptor::open(create)?, wanted: libc::POLLOUT.into() };
        socket.inner.own()?.set_tcp_nodelay(true)?;
        match socket.inner.own()?.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        while socket.wanted.load(Relaxed) != 0 {
            let left = deadline.checked_duration_since(Instant::now());
            socket.wait(left.ok_or(io::ErrorKind::TimedOut)?);
        }
        socket.inner.own()?.take_error()?.map_or(Ok(()), Err)?;
        Ok(Arc::new(socket))
    }

    /// Sleeps until a pending read or write can go on, for `limit` at most.
    pub fn wait(&self, limit: Duration) {
        let events = self.wanted.load(Relaxed);
        let Ok(socket) = self.inner.own() else { return self.wanted.store(0, Relaxed) };
        let fd = if events == 0 { -1 } else { socket.as_raw_fd() };
        let mut entry = libc::pollfd { fd, events, revents: 0 };
        let milliseconds = i32::try_from(limit.min(MAX_WAIT).as_millis() + 1).unwrap_or(i32::MAX);
        // SAFETY: the pointer is to one valid entry, and `poll` takes any number.
        unsafe { libc::poll(&mut entry, 1, milliseconds) };
        let broken = entry.revents & !events != 0;
        self.wanted.store(if broken { 0 } else { events & !entry.revents }, Relaxed);
    }

    fn attempt<T>(
        &self,
        event: i16,
        operation: impl FnOnce(&socket2::Socket) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        match self.inner.own().and_then(operation) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                self.wanted.fetch_or(event, Relaxed);
                Poll::Pending
            }
            result => Poll::Ready(result),
        }
    }
}

/// The socket as hyper and rustls use it. It registers no waker, so only a
/// [`LocalExecutor`](super::executor::LocalExecutor) can run what reads and writes it.
pub(super) struct Stream(pub Arc<Socket>);

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0
            .attempt(libc::POLLIN, |mut socket| socket.read(buffer.initialize_unfilled()))
            .map_ok(|read| buffer.advance(read))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.attempt(libc::POLLOUT, |socket| socket.send_with_flags(bytes, libc::MSG_NOSIGNAL))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.inner.own().and_then(|socket| socket.shutdown(std::net::Shutdown::Write)))
    }
}
