//! Exact counts for the cost of one uncontended add. Each thread has an array of counters that only it writes, and
//! the worker reads how much they have grown.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use rocm_otel_last_launches::{Kind, LastLaunches, PackedCall};
use rocm_otel_model::{CounterKey, Record, SpanType, Symbol, Usage};
use rustc_hash::FxHashMap;

use super::heartbeat::{Heartbeat, HeartbeatReader};
use super::usage::UsageCounters;
use crate::os;
use crate::os::guard::{keep_errno, lock};
use crate::os::sync::AtomicU64;

const PAGE: usize = 256;
const PAGES: usize = 1_024;
/// Past this many counters, new kernels share their device's overflow counter. The rest are kept for other counts.
const MAX_FOR_KERNELS: usize = PAGE * PAGES * 7 / 8;
const TYPES: u32 = SpanType::ALL.len() as u32;

/// An index into every thread's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(u32);

impl Counter {
    pub const DROPPED: Self = Self(2 * TYPES);

    /// Adds the function or kernel that this counter counts to a packed `stream`.
    #[inline(always)]
    pub fn pack(self, stream: PackedCall) -> PackedCall {
        stream.named(self.0)
    }

    pub const fn skipped(span_type: SpanType) -> Self {
        Self(span_type as u32)
    }

    pub const fn lost(span_type: SpanType) -> Self {
        Self(TYPES + span_type as u32)
    }
}

/// What each counter counts.
pub struct CounterRegistry {
    table: Mutex<(Vec<CounterKey>, FxHashMap<CounterKey, Counter>)>,
    /// Once set, this file gets the name of every counter of a function or a kernel.
    last_launches: OnceLock<LastLaunches>,
}

fn name_in(file: &LastLaunches, index: usize, key: CounterKey) {
    match key {
        CounterKey::Calls(name) => file.name(index as u32, Kind::Function, name.as_str()),
        CounterKey::Launches(name, _) => file.name(index as u32, Kind::Kernel, name.as_str()),
        _ => {}
    }
}

impl CounterRegistry {
    pub fn new() -> Self {
        let fixed = [SpanType::ALL.map(CounterKey::Skipped), SpanType::ALL.map(CounterKey::Lost)].concat();
        let table = Mutex::new(([fixed, vec![CounterKey::Dropped]].concat(), FxHashMap::default()));
        Self { table, last_launches: OnceLock::new() }
    }

    pub fn keep_last_launches(&self, file: LastLaunches) -> &LastLaunches {
        let (keys, _) = &*lock(&self.table);
        keys.iter().enumerate().for_each(|(index, key)| name_in(&file, index, *key));
        self.last_launches.get_or_init(|| file)
    }

    #[inline]
    pub fn last_launches(&self) -> Option<&LastLaunches> {
        self.last_launches.get()
    }

    /// This takes a lock, so callers cache the result.
    pub fn counter(&self, key: CounterKey) -> Counter {
        let (keys, counters) = &mut *lock(&self.table);
        let key = match key {
            CounterKey::Launches(_, device)
                if keys.len() >= MAX_FOR_KERNELS && !counters.contains_key(&key) =>
            {
                CounterKey::Launches(Symbol::overflow(), device)
            }
            _ => key,
        };
        if keys.len() == PAGE * PAGES {
            return counters.get(&key).copied().unwrap_or(Counter::DROPPED);
        }
        *counters.entry(key).or_insert_with(|| {
            self.last_launches().inspect(|file| name_in(file, keys.len(), key));
            keys.push(key);
            Counter(keys.len() as u32 - 1)
        })
    }

    /// Appends the keys that `known` lacks.
    pub fn update(&self, known: &mut Vec<CounterKey>) {
        // The worker may have to wait for memory, which it must not do under the lock.
        let count = lock(&self.table).0.len();
        if count > known.len() {
            known.reserve(count - known.len());
            known.extend(lock(&self.table).0.get(known.len()..count).unwrap_or_default());
        }
    }
}

pub struct ThreadCounters {
    pub thread: u32,
    pub usage: UsageCounters,
    pub heartbeat: Heartbeat,
    /// Most programs need no more counters than these.
    first: [AtomicU64; PAGE],
    /// This is built on the stack of the application's thread, which may be small, so these are apart.
    pages: Box<[OnceLock<Box<[AtomicU64; PAGE]>>]>,
    /// The spans that the thread would have exported without a budget.
    offered: AtomicU64,
}

/// With one writer, an add needs no locked instruction.
#[inline]
fn add(count: &AtomicU64, amount: u64) {
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

fn zeroed_page() -> [AtomicU64; PAGE] {
    std::array::from_fn(|_| AtomicU64::new(0))
}

impl ThreadCounters {
    pub fn new() -> Self {
        Self {
            thread: os::thread_id(),
            usage: UsageCounters::default(),
            heartbeat: Heartbeat::default(),
            first: zeroed_page(),
            pages: (1..PAGES).map(|_| OnceLock::new()).collect(),
            offered: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub fn add(&self, Counter(index): Counter, amount: u64) {
        if let Some(count) = self.first.get(index as usize).or_else(|| self.in_later_page(index as usize)) {
            add(count, amount);
        }
    }

    #[inline(never)]
    fn in_later_page(&self, index: usize) -> Option<&AtomicU64> {
        self.pages
            .get(index / PAGE - 1)?
            .get_or_init(|| keep_errno(|| Box::new(zeroed_page())))
            .get(index % PAGE)
    }

    #[inline]
    pub fn offer(&self, spans: u32) {
        add(&self.offered, spans.into());
    }
}

/// The worker's view of one thread's counters.
pub struct CounterReader {
    counters: Arc<ThreadCounters>,
    seen: FxHashMap<usize, Box<[u64; PAGE]>>,
    offered: u64,
    usage: Usage,
    heartbeat: HeartbeatReader,
}

impl CounterReader {
    pub fn new(counters: Arc<ThreadCounters>) -> Self {
        Self {
            counters,
            seen: FxHashMap::default(),
            offered: 0,
            usage: Usage::default(),
            heartbeat: HeartbeatReader::default(),
        }
    }

    /// Whether the thread has ended, in which case the next read gets its final counts.
    pub fn is_abandoned(&mut self) -> bool {
        Arc::get_mut(&mut self.counters).is_some()
    }

    pub fn has_left_scope(&self) -> bool {
        self.counters.usage.has_left_scope()
    }

    /// The thread's usage totals, if they have changed or it is in a call.
    pub fn changed_usage(&mut self) -> Option<Record> {
        let (usage, in_call) = (self.counters.usage.read(), self.counters.usage.is_in_call());
        let changed = std::mem::replace(&mut self.usage, usage) != usage;
        (changed || in_call).then_some(Record::Usage { thread: self.counters.thread, usage, in_call })
    }

    pub fn read_heartbeat(
        &mut self,
        registry: &CounterRegistry,
        keys: &mut Vec<CounterKey>,
        take: &mut impl FnMut(Record),
    ) {
        let keys = move || {
            registry.update(keys);
            { keys }.as_slice()
        };
        self.heartbeat.read((&self.counters.heartbeat, self.counters.thread), keys, take);
    }

    /// The spans offered since the previous call.
    pub fn offered(&mut self) -> u64 {
        let offered = self.counters.offered.load(Relaxed);
        offered.wrapping_sub(std::mem::replace(&mut self.offered, offered))
    }

    /// Passes `take` each counter's increase since the previous call.
    pub fn read(&mut self, keys: &[CounterKey], take: &mut impl FnMut(Record)) {
        let pages = [Some(&self.counters.first)]
            .into_iter()
            .chain(self.counters.pages.iter().map(|page| page.get().map(Box::as_ref)));
        for (index, (page, keys)) in pages.zip(keys.chunks(PAGE)).enumerate() {
            let Some(page) = page else { continue };
            let seen = self.seen.entry(index).or_insert_with(|| Box::new([0; PAGE]));
            for ((count, seen), key) in page.iter().zip(seen.iter_mut()).zip(keys) {
                let count = count.load(Relaxed);
                if count != *seen {
                    take(Record::Count(*key, count.wrapping_sub(std::mem::replace(seen, count))));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::Device;

    use super::*;

    #[test]
    fn kernels_past_the_last_counter_share_the_overflow_and_leave_room_for_calls() {
        let (registry, mut keys) = (CounterRegistry::new(), Vec::new());
        let names: Vec<_> = (0..1_000).map(|number| Symbol::new(&format!("kernel{number}"))).collect();
        let mut last = Counter::DROPPED;
        for device in (0..300).map(Device::Ordinal) {
            names.iter().for_each(|name| last = registry.counter(CounterKey::Launches(*name, device)));
        }
        let calls = CounterKey::Calls(Symbol::essential("hipFree"));
        let counters = [last, registry.counter(calls)];
        registry.update(&mut keys);
        let overflow = CounterKey::Launches(Symbol::overflow(), Device::Ordinal(299));
        assert_eq!(counters.map(|Counter(index)| keys[index as usize]), [overflow, calls]);
    }
}
