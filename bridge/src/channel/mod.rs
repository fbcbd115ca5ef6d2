//! Carries records and counts from any thread to the worker. Each thread writes to its own ring buffer and
//! counters, without a lock. A full ring is replaced by a larger one while the total capacity and the process's
//! memory allow. After that, records are dropped: a thread never waits.

mod counters;
mod heartbeat;
mod usage;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use crossbeam_channel::{Receiver, Sender};
use rocm_otel_last_launches::{LastLaunches, ThreadSlot};
use rocm_otel_model::{Call, CounterKey, Record, SpanType};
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

enum Registration {
    Ring(rtrb::Consumer<Record>),
    ThreadCounters(Arc<ThreadCounters>),
}

/// The part of the channel that all threads share.
pub struct Channel {
    registrations: Sender<Registration>,
    spare_capacity: AtomicUsize,
    registry: CounterRegistry,
    worker: OnceLock<Thread>,
    resource_check: OnceLock<fn(usize) -> Pressure>,
}

/// Makes a channel whose rings hold at most `capacity` records in all.
pub fn new(capacity: usize) -> (Arc<Channel>, Consumer) {
    // This is bounded in effect: it holds a message or two for each thread, and the capacity limits the rings.
    let (registrations, registered) = crossbeam_channel::unbounded();
    let channel = Arc::new(Channel {
        registrations,
        spare_capacity: AtomicUsize::new(capacity),
        registry: CounterRegistry::new(),
        worker: OnceLock::new(),
        resource_check: OnceLock::new(),
    });
    let consumer = Consumer {
        channel: Arc::clone(&channel),
        registered,
        rings: Vec::new(),
        readers: Vec::new(),
        keys: Vec::new(),
        offered: 0,
    };
    (channel, consumer)
}

impl Channel {
    /// The counter for `key`. This takes a lock, so callers cache the result.
    pub fn counter(&self, key: CounterKey) -> Counter {
        self.registry.counter(key)
    }

    /// From now on, threads write their launches to `file`.
    pub fn keep_last_launches(&self, file: LastLaunches) -> &LastLaunches {
        self.registry.keep_last_launches(file)
    }

    pub fn last_launches(&self) -> Option<&LastLaunches> {
        self.registry.last_launches()
    }

    #[cfg(test)]
    pub fn spare_capacity(&self) -> usize {
        self.spare_capacity.load(Relaxed)
    }

    pub fn set_worker(&self, worker: Thread) {
        self.worker.get_or_init(|| worker);
    }

    /// Sets the function that tells what the memory pressure would be after allocating a number of bytes. Each
    /// thread calls it at least once every few thousand records.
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

/// One thread's sending end of the channel.
pub struct Producer {
    channel: Arc<Channel>,
    ring: Option<rtrb::Producer<Record>>,
    counters: Arc<ThreadCounters>,
    /// Records that can be written before the ring's free space has to be checked again.
    writes_until_check: usize,
    /// This thread's slot in the last-launches file, once claimed.
    thread_slot: Option<ThreadSlot>,
    has_asked_for_slot: bool,
}

impl Producer {
    pub fn new(channel: &Arc<Channel>) -> Self {
        let counters = Arc::new(ThreadCounters::new());
        // This fails only if the worker has ended.
        let _ = channel.registrations.send(Registration::ThreadCounters(Arc::clone(&counters)));
        Self {
            channel: Arc::clone(channel),
            ring: None,
            counters,
            writes_until_check: 0,
            thread_slot: None,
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

    /// This thread's slot in the last-launches file, if it has claimed one.
    #[inline(always)]
    pub fn last_launches(&self) -> Option<&ThreadSlot> {
        self.thread_slot.as_ref()
    }

    /// The same, but first claims a slot if the file exists by now.
    #[inline]
    pub fn claim_last_launches(&mut self) -> Option<&ThreadSlot> {
        if !self.has_asked_for_slot {
            self.thread_slot = self.channel.last_launches()?.claim(self.counters.thread);
            self.has_asked_for_slot = true;
        }
        self.last_launches()
    }

    pub fn has_sent(&self) -> bool {
        self.ring.is_some()
    }

    /// Counts spans that would be exported if there were no budget.
    #[inline]
    pub fn offer(&self, spans: u32) {
        self.counters.offer(spans);
    }

    /// Returns whether there was room.
    #[inline(always)]
    pub fn send(&mut self, record: Record) -> bool {
        self.put(matches!(record, Record::Call(_) | Record::Operation(_)), || record)
    }

    /// Sends the record of one span, which is counted as lost if there is no room.
    pub fn send_span(&mut self, span_type: SpanType, record: Record) {
        if !self.send(record) {
            self.count(Counter::lost(span_type), 1);
        }
    }

    /// Like [`Producer::send`], but builds the record directly in the ring.
    #[inline(always)]
    pub fn send_call(&mut self, call: Call) -> bool {
        self.put(true, || Record::Call(call))
    }

    #[inline(always)]
    fn put(&mut self, is_bulk: bool, record: impl FnOnce() -> Record) -> bool {
        let is_critical =
            self.writes_until_check == 0 && keep_errno(|| self.make_room()) == Pressure::Critical;
        // Exact metrics depend on the other kinds of record, so the end of a ring is reserved for them.
        let allowed = self.writes_until_check > 0 || !(is_bulk || is_critical);
        self.writes_until_check = self.writes_until_check.saturating_sub(1);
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
        let grows = room == 0 && self.channel.spare_capacity.load(Relaxed) >= larger;
        let pressure = self.channel.pressure(if grows { larger * size_of::<Record>() } else { 0 });
        if pressure != Pressure::None && grows {
            self.channel.wake();
        }
        if pressure == Pressure::Critical || (pressure == Pressure::High && capacity > 0) {
            return pressure;
        }
        self.writes_until_check = room;
        if grows
            && self
                .channel
                .spare_capacity
                .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(larger))
                .is_ok()
        {
            let (producer, consumer) = RingBuffer::new(larger);
            self.ring = Some(producer);
            self.writes_until_check = MIN_RING_SIZE / 2;
            let _ = self.channel.registrations.send(Registration::Ring(consumer));
        }
        pressure
    }
}

/// The worker's receiving end of the channel.
pub struct Consumer {
    channel: Arc<Channel>,
    registered: Receiver<Registration>,
    /// Oldest first, which keeps each thread's records in order.
    rings: Vec<rtrb::Consumer<Record>>,
    readers: Vec<CounterReader>,
    keys: Vec<CounterKey>,
    offered: u64,
}

impl Consumer {
    /// Passes `take` the queued records, and the final counts of ended threads. Returns the number of queued records.
    pub fn drain(&mut self, take: &mut impl FnMut(Record)) -> usize {
        // Read the totals first, so that they can't include work for a scope whose `Switch` is not drained below.
        let changed_usage: Vec<_> =
            self.readers.iter_mut().filter_map(CounterReader::changed_usage).collect();
        for arrival in self.registered.try_iter() {
            match arrival {
                Registration::Ring(ring) => self.rings.push(ring),
                Registration::ThreadCounters(counters) => self.readers.push(CounterReader::new(counters)),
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
                self.channel.spare_capacity.fetch_add(ring.buffer().capacity(), Relaxed);
            }
            !abandoned
        });
        changed_usage.into_iter().for_each(&mut *take);
        self.readers.retain_mut(|counters| {
            let abandoned = counters.is_abandoned();
            self.offered += counters.offered();
            counters.read_heartbeat(&self.channel.registry, &mut self.keys, take);
            if abandoned {
                self.channel.registry.update(&mut self.keys);
                counters.read(&self.keys, take);
            }
            !abandoned
        });
        records
    }

    /// Passes `take` the counts since the previous call, for the threads that `drain` has registered.
    pub fn read_counts(&mut self, take: &mut impl FnMut(Record)) {
        self.channel.registry.update(&mut self.keys);
        for counters in &mut self.readers {
            counters.read(&self.keys, take);
        }
    }

    /// Whether every thread has left the span or the step that it last worked for.
    pub fn have_all_left_scopes(&self) -> bool {
        self.readers.iter().all(CounterReader::has_left_scope)
    }

    /// The spans offered between the previous call and the last `drain`.
    pub fn take_offered(&mut self) -> u64 {
        std::mem::take(&mut self.offered)
    }
}
