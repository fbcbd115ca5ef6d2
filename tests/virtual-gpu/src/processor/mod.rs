//! The command processor: one thread that polls every queue's ring and retires its packets.

mod aql;
mod scratch;
mod sdma;

use std::io;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::driver::events::Events;
use crate::driver::memory::Memory;
use crate::driver::{Driver, Resources, abi};
use crate::holds::Holds;
use crate::ledger::{Entry, Ledger};
use crate::machine::Node;
use crate::settings::{Settings, Timing};
use crate::shared::Activity;
use crate::{clock, lock};

/// How many packets one queue may retire before the next queue is polled.
const MAX_PACKETS_PER_POLL: usize = 256;
// The thread sleeps between polls, since spinning would take a core from the program.
const BUSY_SLEEP: Duration = Duration::from_micros(10);
const IDLE_SLEEP: Duration = Duration::from_micros(500);
const IDLE_AFTER_NS: u64 = 20_000_000;

/// A ring that the runtime writes packets to.
pub struct Queue {
    id: u32,
    node: Node,
    activity: &'static Activity,
    is_aql: bool,
    ring: *mut u8,
    ring_bytes: u64,
    /// In packets for AQL and in bytes for SDMA, as is `write`. Neither wraps.
    read: &'static AtomicU64,
    write: &'static AtomicU64,
    running: Option<aql::Kernel>,
    /// The packets before this index were published while an earlier kernel was running.
    published: u64,
    /// When the last packet ended.
    free_since_ns: u64,
    stop: Option<scratch::Stop>,
}

// SAFETY: the ring is shared memory, tied to no thread.
unsafe impl Send for Queue {}

impl Queue {
    /// # Safety
    /// The ring and its pointers outlive the queue, and the ring is given only valid packets, whose
    /// addresses stay mapped until they retire.
    pub unsafe fn new(
        args: &abi::CreateQueue,
        node: Node,
        activity: &'static Activity,
        memory: &Memory,
    ) -> Self {
        // SAFETY: the caller's promise.
        let counter = |address| unsafe { AtomicU64::from_ptr(memory.translate(address)) };
        Self {
            id: args.queue_id,
            node,
            activity,
            is_aql: args.queue_type == abi::QUEUE_TYPE_COMPUTE_AQL,
            ring: memory.translate(args.ring_base_address),
            ring_bytes: args.ring_size.into(),
            read: counter(args.read_pointer_address),
            write: counter(args.write_pointer_address),
            running: None,
            published: 0,
            free_since_ns: 0,
            stop: None,
        }
    }

    fn packet_at<T>(&self, byte: u64) -> *mut T {
        self.ring.wrapping_add((byte % self.ring_bytes) as usize).cast()
    }

    fn entry(&self, kind: &'static str, begin_ns: u64, end_ns: u64, size: u64) -> Entry {
        Entry { kind, gpu: self.node.index, queue: self.id, begin_ns, end_ns, size }
    }
}

/// What packets act on.
struct Processor<'a> {
    events: &'a Events,
    timing: Timing,
    /// Whether kernels that spill get scratch memory.
    scratch: bool,
    holds: Holds,
    ledger: Ledger,
}

impl Processor<'_> {
    /// Polls every queue once. False if none could retire a packet.
    fn poll(&mut self, Resources { memory, queues }: &mut Resources) -> bool {
        let mut retired = false;
        for queue in queues.iter_mut().flatten() {
            let step = if queue.is_aql { aql::step } else { sdma::step };
            for _ in 0..MAX_PACKETS_PER_POLL {
                if !step(self, queue, memory) {
                    break;
                }
                retired = true;
            }
        }
        self.ledger.flush();
        retired
    }
}

pub fn spawn(driver: &'static Driver, settings: &Settings, holds: Holds, ledger: Ledger) -> io::Result<()> {
    let Settings { timing, scratch, .. } = *settings;
    let run = move || {
        // SAFETY: takes no pointer, and makes only this thread's sleeps exact.
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1_u64) };
        let mut processor = Processor { events: &driver.events, timing, scratch, holds, ledger };
        let mut last_work = 0;
        loop {
            let retired = processor.poll(&mut lock(&driver.resources));
            let now = clock::now_ns();
            if retired {
                last_work = now;
            } else {
                std::thread::sleep(if now - last_work < IDLE_AFTER_NS { BUSY_SLEEP } else { IDLE_SLEEP });
            }
        }
    };
    with_signals_blocked(|| start_thread(run))
}

/// A thread of Rust's own takes the loader's lock as it starts, and so would hang a program that uses the
/// device from the constructor of a library that it opens.
fn start_thread<F: FnOnce() + Send + 'static>(run: F) -> std::io::Result<()> {
    extern "C" fn start<F: FnOnce()>(run: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: the name is a short C string, and `run` is the box that `start_thread` made.
        unsafe {
            libc::prctl(libc::PR_SET_NAME, c"vgpu".as_ptr());
            Box::from_raw(run.cast::<F>())();
        }
        std::ptr::null_mut()
    }
    let (mut thread, run) = (0, Box::into_raw(Box::new(run)));
    // SAFETY: the pointers are valid, and `start` takes the box for the type that it has.
    match unsafe { libc::pthread_create(&mut thread, std::ptr::null(), start::<F>, run.cast()) } {
        0 => Ok(()),
        error => Err(std::io::Error::from_raw_os_error(error)),
    }
}

/// A thread started in here never receives the program's signals.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid signal set, and the calls get pointers to these two.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = action();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}
