//! Runs the futures of one connection on the calling thread.
//!
//! A general runtime keeps an epoll descriptor and an eventfd that cannot be told from the host's.
//! Once the host closes them, as daemons and launchers do, it panics or writes into whichever file
//! got their numbers. Here the only descriptor is the socket, which is checked before each use.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use super::Failure;
use super::socket::Socket;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone)]
pub(super) struct Spawner(Sender<Task>);

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        // If the executor is gone, so is the connection that the task would serve.
        let _ = self.0.send(Box::pin(async move { drop(task.await) }));
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(super) struct LocalExecutor {
    pub spawner: Spawner,
    socket: Arc<Socket>,
    spawned: Receiver<Task>,
    tasks: Vec<Task>,
    woken: Arc<Woken>,
}

impl LocalExecutor {
    pub fn new(socket: Arc<Socket>) -> Self {
        let (sender, spawned) = mpsc::channel();
        Self { spawner: Spawner(sender), socket, spawned, tasks: Vec::new(), woken: Arc::default() }
    }

    /// Runs `future` and the spawned tasks. These go first, so that `future` finds out if the
    /// connection was closed while nothing ran.
    pub fn run<T>(&mut self, deadline: Instant, future: impl Future<Output = T>) -> Result<T, Failure> {
        let mut future = pin!(future);
        let waker = Waker::from(Arc::clone(&self.woken));
        let mut context = Context::from_waker(&waker);
        loop {
            self.tasks.retain_mut(|task| task.as_mut().poll(&mut context).is_pending());
            if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
                return Ok(output);
            }
            let left = deadline.checked_duration_since(Instant::now()).ok_or_else(Failure::timeout)?;
            let known = self.tasks.len();
            self.tasks.extend(self.spawned.try_iter());
            if !self.woken.0.swap(false, Relaxed) && self.tasks.len() == known {
                self.socket.wait(left);
            }
        }
    }
}
