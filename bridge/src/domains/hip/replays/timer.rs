//! The completion signals that time a replay's kernels, from the pool to the record. Steps' markers use the pool too.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, OnceLock, TryLockError};
use std::time::Duration;

use hsa_sys::{Agent, Rocr, Signal};
use rocm_otel_model::{Operation, Record, SECOND};
use rustc_hash::FxHashMap;

use crate::channel::{Channel, Producer};
use crate::os;
use crate::os::guard::lock;

/// Eight of HIP's queues hold no more packets than this. A kernel beyond it has no times, and is counted as such.
const MAX_SIGNALS: usize = 1 << 17;
const MAX_FREE_SIGNALS: usize = 1 << 13;
/// The worker is woken for this many, so that their signals come back soon.
const WAKE_AT: usize = 1 << 12;

/// A kernel dispatch that has one of the timer's signals.
#[derive(Clone, Copy)]
pub struct TimedDispatch {
    pub signal: Signal,
    /// Its packet's queue, and its index there.
    pub queue: u32,
    pub index: u64,
    pub has_barrier_bit: bool,
    /// Its record without the times, and the GPU whose clock stamps them. None for HIP's housekeeping kernels.
    pub record: Option<(Operation, Agent)>,
}

/// Shared by the application's threads and the worker, which neither holds the lock for long nor allocates under it.
#[derive(Default)]
struct Pool {
    free: Vec<Signal>,
    /// How many signals exist.
    created: usize,
    submitted: Vec<TimedDispatch>,
    is_closed: bool,
}

#[derive(Default)]
struct WorkerState {
    running: Vec<TimedDispatch>,
    producer: Option<Producer>,
}

pub struct Timer {
    pub rocr: Rocr,
    frequency: OnceLock<Option<NonZeroU64>>,
    pool: Mutex<Pool>,
    worker: Mutex<WorkerState>,
}

impl Timer {
    pub fn new(rocr: Rocr) -> Self {
        let pool = Pool { free: Vec::with_capacity(MAX_FREE_SIGNALS), ..Pool::default() };
        Self { rocr, frequency: OnceLock::new(), pool: Mutex::new(pool), worker: Mutex::default() }
    }

    /// A signal for a packet, unless there are too many.
    ///
    /// # Safety
    /// ROCr must be running, as it is inside a HIP call.
    pub unsafe fn take_signal(&self) -> Option<Signal> {
        let mut pool = lock(&self.pool);
        if let Some(signal) = pool.free.pop() {
            return Some(signal);
        }
        (!pool.is_closed && pool.created < MAX_SIGNALS).then(|| pool.created += 1)?;
        drop(pool);
        // SAFETY: HIP is using ROCr.
        let signal = unsafe { self.rocr.create_signal() };
        if signal.is_none() {
            lock(&self.pool).created -= 1;
        }
        signal
    }

    /// Takes back a signal that went into no packet.
    pub fn return_signal(&self, signal: Signal) {
        let mut pool = lock(&self.pool);
        if !pool.is_closed {
            pool.free.push(signal);
        }
    }

    /// When the packet that completed `signal` began and ended.
    ///
    /// # Safety
    /// The signal must exist, and the timer must stay open.
    pub unsafe fn times(&self, agent: Agent, signal: Signal) -> Option<[u64; 2]> {
        // SAFETY: the timer is closed before ROCr ends.
        unsafe { self.nanoseconds(self.rocr.dispatch_ticks(agent, signal)?) }
    }

    /// Converts a start and an end that ROCr has given.
    ///
    /// # Safety
    /// ROCr must be running.
    pub unsafe fn nanoseconds(&self, ticks: [u64; 2]) -> Option<[u64; 2]> {
        // SAFETY: the caller's promise.
        let frequency = (*self.frequency.get_or_init(|| unsafe { self.rocr.tick_frequency() }))?;
        Some(ticks.map(|ticks| nanoseconds(ticks, frequency)))
    }

    /// Runs `body` on the worker unless the timer is closed, and keeps it open meanwhile. The signals that `body` adds
    /// to the list go back to the pool, and must be in no packet.
    pub fn while_open(&self, body: impl FnOnce(&mut Vec<Signal>)) {
        let (_worker, mut freed) = (lock(&self.worker), Vec::new());
        if !lock(&self.pool).is_closed {
            body(&mut freed);
            // SAFETY: they are the timer's signals, and in no packet.
            freed.iter().for_each(|signal| unsafe { signal.reset() });
            self.free(freed);
        }
    }

    /// Takes the dispatches of a replay whose launch is returning.
    pub fn submit(&self, channel: &Channel, dispatches: &mut Vec<TimedDispatch>) {
        let mut pool = lock(&self.pool);
        let before = pool.submitted.len();
        pool.submitted.append(dispatches);
        let is_due = before < WAKE_AT && pool.submitted.len() >= WAKE_AT;
        drop(pool);
        if is_due {
            channel.wake();
        }
    }

    /// Sends a record for each dispatch that is over, and takes its signal back.
    pub fn collect(&self, channel: &Arc<Channel>) -> Option<()> {
        let WorkerState { running, producer } = &mut *lock(&self.worker);
        let submitted = Some(lock(&self.pool))
            .filter(|pool| !pool.is_closed)
            .map(|mut pool| std::mem::take(&mut pool.submitted))?;
        running.extend(submitted);
        running.first()?;
        let (producer, passed) =
            (producer.get_or_insert_with(|| Producer::new(channel)), completed_indices(running));
        let mut freed = Vec::new();
        running.retain(|&TimedDispatch { signal, queue, index, record, .. }| {
            // SAFETY: the timer is closed under the lock that is held here, and the signal is its own until it is freed.
            unsafe {
                let is_complete = signal.is_complete();
                // A packet that the GPU read before it had its signal never completes that, and has no times.
                if !is_complete && passed.get(&queue).is_none_or(|passed| index > *passed) {
                    return true;
                }
                if let Some((operation, agent)) = record {
                    let [start, end] =
                        is_complete.then(|| self.times(agent, signal)).flatten().unwrap_or_default();
                    producer.send(Record::Operation(Operation { start, end, ..operation }));
                }
                signal.reset();
            }
            freed.push(signal);
            false
        });
        running.shrink_to(2 * running.len());
        self.free(freed);
        Some(())
    }

    /// Puts signals back in the pool, and destroys those that it has no room for.
    fn free(&self, mut signals: Vec<Signal>) {
        let mut pool = lock(&self.pool);
        let room = if pool.is_closed { 0 } else { MAX_FREE_SIGNALS.saturating_sub(pool.free.len()) };
        pool.free.extend(signals.drain(signals.len().saturating_sub(room)..));
        pool.created -= signals.len();
        drop(pool);
        // SAFETY: no packet has them, and callers hold the worker's lock of a timer that is open or just closing.
        signals.into_iter().for_each(|signal| unsafe { self.rocr.destroy_signal(signal) });
    }

    /// Gives out no more signals, and waits until `deadline` for the worker to leave ROCr.
    pub fn close(&self, deadline: u64) {
        lock(&self.pool).is_closed = true;
        while os::now() < deadline {
            match self.worker.try_lock() {
                Err(TryLockError::WouldBlock) => os::sleep(Duration::from_micros(100)),
                _ => {
                    let unused = std::mem::take(&mut lock(&self.pool).free);
                    return self.free(unused);
                }
            }
        }
    }
}

/// For each queue, an index up to which all packets are complete.
fn completed_indices(running: &[TimedDispatch]) -> FxHashMap<u32, u64> {
    let mut indices = FxHashMap::default();
    // SAFETY: a running dispatch's signal exists.
    for timed in running.iter().filter(|timed| timed.has_barrier_bit && unsafe { timed.signal.is_complete() })
    {
        let index = indices.entry(timed.queue).or_insert(timed.index);
        *index = timed.index.max(*index);
    }
    indices
}

fn nanoseconds(ticks: u64, frequency: NonZeroU64) -> u64 {
    (u128::from(ticks) * u128::from(SECOND) / u128::from(frequency.get())) as u64
}
