//! A non-blocking TCP socket that survives a host which closes descriptors that it does not own.

use std::io::{self, Read};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI16, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use socket2::{Domain, Type};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) struct Socket {
    inner: ManuallyDrop<socket2::Socket>,
    identity: (libc::dev_t, libc::ino_t),
    /// The `poll` events that a pending read or write is waiting for.
    wanted: AtomicI16,
}

fn identity(socket: &socket2::Socket) -> io::Result<(libc::dev_t, libc::ino_t)> {
    let mut stat = MaybeUninit::uninit();
    // SAFETY: `fstat` takes any number, and the pointer is to room for a whole `stat`.
    if unsafe { libc::fstat(socket.as_raw_fd(), stat.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: `fstat` succeeded, so it filled the struct.
    let stat = unsafe { stat.assume_init() };
    Ok((stat.st_dev, stat.st_ino))
}

impl Socket {
    pub fn connect(address: SocketAddr, deadline: Instant) -> io::Result<Arc<Self>> {
        // socket2 sets close-on-exec as it creates the socket.
        let inner = socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        inner.set_tcp_nodelay(true)?;
        let identity = identity(&inner)?;
        let socket = Self { inner: ManuallyDrop::new(inner), identity, wanted: libc::POLLOUT.into() };
        match socket.inner.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        while socket.wanted.load(Relaxed) != 0 {
            let left = deadline.checked_duration_since(Instant::now());
            socket.wait(left.ok_or(io::ErrorKind::TimedOut)?);
        }
        socket.own()?.take_error()?.map_or(Ok(()), Err)?;
        Ok(Arc::new(socket))
    }

    /// The socket, unless its number has been closed or given to something else.
    fn own(&self) -> io::Result<&socket2::Socket> {
        match identity(&self.inner) {
            Ok(identity) if identity == self.identity => Ok(&self.inner),
            _ => Err(io::Error::other("the application closed the connection's descriptor")),
        }
    }

    /// Sleeps until a pending read or write can go on, for `limit` at most.
    pub fn wait(&self, limit: Duration) {
        let events = self.wanted.load(Relaxed);
        let fd = if events == 0 { -1 } else { self.inner.as_raw_fd() };
        let mut entry = libc::pollfd { fd, events, revents: 0 };
        let milliseconds = i32::try_from(limit.as_millis() + 1).unwrap_or(i32::MAX);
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
        match self.own().and_then(operation) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                self.wanted.fetch_or(event, Relaxed);
                Poll::Pending
            }
            result => Poll::Ready(result),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.own().is_ok() {
            // SAFETY: this is the only place that drops `inner`, and nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}

/// The socket as hyper and rustls use it. It registers no waker, so only a
/// [`Driver`](super::driver::Driver) can run what reads and writes it.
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
        Poll::Ready(self.0.own().and_then(|socket| socket.shutdown(std::net::Shutdown::Write)))
    }
}
