//! Carries records and counts from any thread to the worker. A thread writes to a ring and a sheet of its
//! own, with no lock. A ring that fills is replaced by a larger one while the process's allowance and
//! its memory last; after that records are refused, and never waited for.

mod counters;
mod heartbeat;
mod usage;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crossbeam_channel::{Receiver, Sender};
use rocm_otel_last_launches::{LastLaunches, ThreadSlot};
use rocm_otel_model::{Call, CounterKey, Record};
use rtrb::RingBuffer;

pub use self::counters::Counter;
use self::counters::{CounterReader, CounterRegistry, ThreadCounters};
use self::heartbeat::Heartbeat;
pub use self::heartbeat::{pack, pack_stream};
use self::usage::UsageCounters;
use crate::os::guard::keep_errno;
use crate::os::memory::Pressure;
use crate::os::sync::AtomicUsize;

/// The records that all rings together may hold.
pub const CAPACITY: usize = (96 << 20) / size_of::<Record>();
const MIN_RING_SIZE: usize = 256;
const MAX_RING_SIZE: usize = 1 << 17;
/// Waking the worker is a system call, so it is only done for a backlog that sampling never builds up.
const WAKE_AT: usize = 4_096;

enum Arrival {
    Ring(rtrb::Consumer<Record>),
    ThreadCounters(Arc<ThreadCounters>),
}

/// The side that threads share.
pub struct Channel {
    arrivals: Sender<Arrival>,
    allowance: AtomicUsize,
    registry: CounterRegistry,
    worker: OnceLock<Thread>,
    resource_check: OnceLock<fn(usize) -> Pressure>,
}

/// Makes a bus whose rings hold `allowance` records in all.
pub fn new(allowance: usize) -> (Arc<Channel>, Consumer) {
    // It holds a message or two for each thread, and each ring is paid for out of the allowance.
    let (arrivals, arrived) = crossbeam_channel::unbounded();
    let channel = Arc::new(Channel {
        arrivals,
        allowance: AtomicUsize::new(allowance),
        registry: CounterRegistry::new(),
        worker: OnceLock::new(),
        resource_check: OnceLock::new(),
    });
    let consumer = Consumer {
        channel: Arc::clone(&channel),
        arrived,
        rings: Vec::new(),
        readers: Vec::new(),
        keys: Vec::new(),
        offered: 0,
    };
    (channel, consumer)
}

impl Channel {
    /// The counter for `key`. This takes a lock, so callers keep what they get.
    pub fn counter(&self, key: CounterKey) -> Counter {
        self.registry.counter(key)
    }

    /// From now on, threads note their launches in `file`.
    pub fn keep_last_launches(&self, file: LastLaunches) -> &LastLaunches {
        self.registry.keep_last_launches(file)
    }

    pub fn last_launches(&self) -> Option<&LastLaunches> {
        self.registry.last_launches()
    }

    #[cfg(test)]
    pub fn allowance(&self) -> usize {
        self.allowance.load(Relaxed)
    }

    pub fn set_worker(&self, worker: Thread) {
        self.worker.get_or_init(|| worker);
    }

    /// Has each thread ask `check`, every few thousand records at most, how things would stand if it took so
    /// many bytes more.
    pub fn set_resource_check(&self, check: fn(usize) -> Pressure) {
        self.resource_check.get_or_init(|| check);
    }

    fn pressure(&self, bytes: usize) -> Pressure {
        self.resource_check.get().map_or(Pressure::None, |check| check(bytes))
    }

    pub fn wake(&self) {
        if let Some(worker) = self.worker.get() {
            worker.unpark();
        }
    }
}

/// One thread's way onto the bus.
pub struct Producer {
    channel: Arc<Channel>,
    ring: Option<rtrb::Producer<Record>>,
    counters: Arc<ThreadCounters>,
    /// Records that can be written before the ring's room has to be looked at again.
    unchecked: usize,
    /// Its part of the file of last launches, once it has asked for one.
    lane: Option<ThreadSlot>,
    has_asked_for_slot: bool,
}

impl Producer {
    pub fn new(channel: &Arc<Channel>) -> Self {
        let counters = Arc::new(ThreadCounters::new());
        // Without a worker there is nobody to tell.
        let _ = channel.arrivals.send(Arrival::ThreadCounters(Arc::clone(&counters)));
        Self {
            channel: Arc::clone(channel),
            ring: None,
            counters,
            unchecked: 0,
            lane: None,
            has_asked_for_slot: false,
        }
    }

    #[inline(always)]
    pub fn count(&self, counter: Counter, amount: u64) {
        self.counters.add(counter, amount);
    }

    /// The operating system's id of its thread.
    #[inline]
    pub fn thread(&self) -> u32 {
        self.counters.thread
    }

    #[inline]
    pub fn usage(&self) -> &UsageCounters {
        &self.counters.usage
    }

    #[inline(always)]
    pub fn heartbeat(&self) -> &Heartbeat {
        &self.counters.heartbeat
    }

    /// The thread's part of the file of last launches, if it has one.
    #[inline(always)]
    pub fn last_launches(&self) -> Option<&ThreadSlot> {
        self.lane.as_ref()
    }

    /// The same, which it takes if the file has been made since.
    #[inline]
    pub fn claim_last_launches(&mut self) -> Option<&ThreadSlot> {
        if !self.has_asked_for_slot {
            self.lane = self.channel.last_launches()?.claim(self.counters.thread);
            self.has_asked_for_slot = true;
        }
        self.last_launches()
    }

    pub fn has_sent(&self) -> bool {
        self.ring.is_some()
    }

    /// Notes spans that would be exported if there were no budget.
    #[inline]
    pub fn offer(&self, spans: u32) {
        self.counters.offer(spans);
    }

    /// Returns whether there was room.
    #[inline(always)]
    pub fn send(&mut self, record: Record) -> bool {
        self.put(matches!(record, Record::Call(_) | Record::Operation(_)), || record)
    }

    /// The same for a call, which is then written straight into the ring.
    #[inline(always)]
    pub fn send_call(&mut self, call: Call) -> bool {
        self.put(true, || Record::Call(call))
    }

    #[inline(always)]
    fn put(&mut self, is_bulk: bool, record: impl FnOnce() -> Record) -> bool {
        let is_critical = self.unchecked == 0 && keep_errno(|| self.make_room()) == Pressure::Critical;
        // Exact metrics depend on the other kinds, so the last of a ring is kept for them.
        let allowed = self.unchecked > 0 || !(is_bulk || is_critical);
        self.unchecked = self.unchecked.saturating_sub(1);
        match self.ring.as_mut().filter(|_| allowed).and_then(|ring| ring.write_chunk_uninit(1).ok()) {
            Some(mut chunk) => {
                let Some(slot) = chunk.as_mut_slices().0.first_mut() else { return false };
                slot.write(record());
                // SAFETY: its one slot has just been written.
                unsafe { chunk.commit_all() };
                true
            }
            None => {
                self.counters.add(Counter::DROPPED, 1);
                false
            }
        }
    }

    #[cold]
    fn make_room(&mut self) -> Pressure {
        let (capacity, free) =
            self.ring.as_ref().map_or((0, 0), |ring| (ring.buffer().capacity(), ring.slots()));
        if capacity - free >= WAKE_AT {
            self.channel.wake();
        }
        let room = free.saturating_sub(capacity / 8).min(WAKE_AT / 2);
        let larger = (capacity * 4).clamp(MIN_RING_SIZE, MAX_RING_SIZE);
        let grows = room == 0 && self.channel.allowance.load(Relaxed) >= larger;
        let pressure = self.channel.pressure(if grows { larger * size_of::<Record>() } else { 0 });
        if pressure != Pressure::None && grows {
            self.channel.wake();
        }
        if pressure == Pressure::Critical || (pressure == Pressure::High && capacity > 0) {
            return pressure;
        }
        self.unchecked = room;
        if grows
            && self.channel.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(larger)).is_ok()
        {
            let (producer, consumer) = RingBuffer::new(larger);
            self.ring = Some(producer);
            self.unchecked = MIN_RING_SIZE / 2;
            let _ = self.channel.arrivals.send(Arrival::Ring(consumer));
        }
        pressure
    }
}

/// The worker's side.
pub struct Consumer {
    channel: Arc<Channel>,
    arrived: Receiver<Arrival>,
    /// Oldest first, which keeps each thread's records in order.
    rings: Vec<rtrb::Consumer<Record>>,
    readers: Vec<CounterReader>,
    keys: Vec<CounterKey>,
    offered: u64,
}

impl Consumer {
    /// Gives the records that are there now, and the counts of threads that have ended. Returns how many
    /// records there were.
    pub fn drain(&mut self, take: &mut impl FnMut(Record)) -> usize {
        // Totals that are read first can't include work for a scope whose switch is not drained below.
        let progress: Vec<_> = self.readers.iter_mut().filter_map(CounterReader::progress).collect();
        for arrival in self.arrived.try_iter() {
            match arrival {
                Arrival::Ring(ring) => self.rings.push(ring),
                Arrival::ThreadCounters(counters) => self.readers.push(CounterReader::new(counters)),
            }
        }
        let mut records = 0;
        self.rings.retain_mut(|ring| {
            let abandoned = ring.is_abandoned();
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            for _ in 0..ring.slots() {
                records += ring.pop().map(&mut *take).map_or(0, |()| 1);
            }
            if abandoned {
                self.channel.allowance.fetch_add(ring.buffer().capacity(), Relaxed);
            }
            !abandoned
        });
        progress.into_iter().for_each(&mut *take);
        self.readers.retain_mut(|counters| {
            let abandoned = counters.is_abandoned();
            self.offered += counters.offered();
            counters.read_heartbeat(&self.channel.registry, &mut self.keys, take);
            if abandoned {
                self.channel.registry.update(&mut self.keys);
                counters.read(&self.keys, &mut |key, amount| take(Record::Count(key, amount)));
            }
            !abandoned
        });
        records
    }

    /// Gives what has been counted since the last time, by the threads that a drain has met.
    pub fn read_counts(&mut self, take: &mut impl FnMut(Record)) {
        self.channel.registry.update(&mut self.keys);
        for counters in &mut self.readers {
            counters.read(&self.keys, &mut |key, amount| take(Record::Count(key, amount)));
        }
    }

    /// Whether every thread has left the span or the step that it last worked for.
    pub fn have_all_left(&self) -> bool {
        self.readers.iter().all(CounterReader::has_left)
    }

    /// The spans offered from the last time to the last drain.
    pub fn take_offered(&mut self) -> u64 {
        std::mem::take(&mut self.offered)
    }
}
