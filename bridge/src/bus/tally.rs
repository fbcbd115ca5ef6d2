//! Exact counts at the price of one uncontended add. Each thread has a sheet of counters that only it
//! writes, and the worker reads what has grown.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use rocm_otel_last_launches::{Kind, LastLaunches, PackedCall};
use rocm_otel_model::{CounterKey, Record, SpanType, Symbol, Usage};
use rustc_hash::FxHashMap;

use super::pulse::{Pulse, PulseReader};
use super::usage::Meter;
use crate::guard::{keep_errno, lock};
use crate::os;
use crate::sync::AtomicU64;

const PAGE: usize = 256;
const PAGES: usize = 1_024;
/// Past this, new kernels share their device's counter for those without a name. The rest is for other counts.
const MAX_FOR_KERNELS: usize = PAGE * PAGES * 7 / 8;
const TYPES: u32 = SpanType::ALL.len() as u32;

/// A place on every sheet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter(u32);

impl Counter {
    pub const DROPPED: Self = Self(2 * TYPES);

    /// The sign of the function or kernel that it counts, on the stream that has the sign `stream`.
    #[inline(always)]
    pub fn sign(self, stream: PackedCall) -> PackedCall {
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
pub struct Legend {
    table: Mutex<(Vec<CounterKey>, FxHashMap<CounterKey, Counter>)>,
    /// It has the name of every counter that has one.
    last_launches: OnceLock<LastLaunches>,
}

fn name_in(file: &LastLaunches, place: usize, counted: CounterKey) {
    match counted {
        CounterKey::Calls(name) => file.name(place as u32, Kind::Function, name.as_str()),
        CounterKey::Launches(name, _) => file.name(place as u32, Kind::Kernel, name.as_str()),
        _ => {}
    }
}

impl Legend {
    pub fn new() -> Self {
        let fixed = [SpanType::ALL.map(CounterKey::Skipped), SpanType::ALL.map(CounterKey::Lost)].concat();
        let table = Mutex::new(([fixed, vec![CounterKey::Dropped]].concat(), FxHashMap::default()));
        Self { table, last_launches: OnceLock::new() }
    }

    pub fn keep_last_launches(&self, file: LastLaunches) -> &LastLaunches {
        let (meanings, _) = &*lock(&self.table);
        meanings.iter().enumerate().for_each(|(place, counted)| name_in(&file, place, *counted));
        self.last_launches.get_or_init(|| file)
    }

    #[inline]
    pub fn last_launches(&self) -> Option<&LastLaunches> {
        self.last_launches.get()
    }

    /// This takes a lock, so callers keep what they get.
    pub fn counter(&self, counted: CounterKey) -> Counter {
        let (meanings, counters) = &mut *lock(&self.table);
        let counted = match counted {
            CounterKey::Launches(_, device)
                if meanings.len() >= MAX_FOR_KERNELS && !counters.contains_key(&counted) =>
            {
                CounterKey::Launches(Symbol::overflow(), device)
            }
            _ => counted,
        };
        if meanings.len() == PAGE * PAGES {
            return counters.get(&counted).copied().unwrap_or(Counter::DROPPED);
        }
        *counters.entry(counted).or_insert_with(|| {
            self.last_launches().inspect(|file| name_in(file, meanings.len(), counted));
            meanings.push(counted);
            Counter(meanings.len() as u32 - 1)
        })
    }

    /// Appends the meanings that `known` lacks.
    pub fn update(&self, known: &mut Vec<CounterKey>) {
        // The worker may have to wait for memory, which it must not do under the lock.
        let count = lock(&self.table).0.len();
        if count > known.len() {
            known.reserve(count - known.len());
            known.extend(lock(&self.table).0.get(known.len()..count).unwrap_or_default());
        }
    }
}

/// One thread's counters.
pub struct Sheet {
    pub thread: u32,
    pub usage: Meter,
    pub pulse: Pulse,
    /// Most programs need no more counters than these.
    first: [AtomicU64; PAGE],
    pages: [OnceLock<Box<[AtomicU64; PAGE]>>; PAGES - 1],
    /// The spans that the thread would have exported without a budget.
    offered: AtomicU64,
}

/// With one writer, an add needs no locked instruction.
#[inline]
fn add(count: &AtomicU64, amount: u64) {
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

fn blank_page() -> [AtomicU64; PAGE] {
    std::array::from_fn(|_| AtomicU64::new(0))
}

impl Sheet {
    pub fn new() -> Self {
        Self {
            thread: os::thread_id(),
            usage: Meter::default(),
            pulse: Pulse::default(),
            first: blank_page(),
            pages: [const { OnceLock::new() }; PAGES - 1],
            offered: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub fn add(&self, Counter(place): Counter, amount: u64) {
        if let Some(count) = self.first.get(place as usize).or_else(|| self.further(place as usize)) {
            add(count, amount);
        }
    }

    #[inline(never)]
    fn further(&self, place: usize) -> Option<&AtomicU64> {
        self.pages
            .get(place / PAGE - 1)?
            .get_or_init(|| keep_errno(|| Box::new(blank_page())))
            .get(place % PAGE)
    }

    #[inline]
    pub fn offer(&self, spans: u32) {
        add(&self.offered, spans.into());
    }
}

/// The worker's view of a sheet.
pub struct SheetReader {
    sheet: Arc<Sheet>,
    seen: FxHashMap<usize, Box<[u64; PAGE]>>,
    offered: u64,
    usage: Usage,
    pulse: PulseReader,
}

impl SheetReader {
    pub fn new(sheet: Arc<Sheet>) -> Self {
        Self {
            sheet,
            seen: FxHashMap::default(),
            offered: 0,
            usage: Usage::default(),
            pulse: PulseReader::default(),
        }
    }

    /// Whether the thread has ended, in which case the next reading has all that it counted.
    pub fn is_abandoned(&mut self) -> bool {
        Arc::get_mut(&mut self.sheet).is_some()
    }

    pub fn has_left(&self) -> bool {
        self.sheet.usage.has_left()
    }

    /// The thread's totals, if they are news.
    pub fn progress(&mut self) -> Option<Record> {
        let (usage, in_call) = (self.sheet.usage.read(), self.sheet.usage.is_in_call());
        let changed = std::mem::replace(&mut self.usage, usage) != usage;
        (changed || in_call).then_some(Record::Usage { thread: self.sheet.thread, usage, in_call })
    }

    pub fn read_pulse(
        &mut self,
        legend: &Legend,
        meanings: &mut Vec<CounterKey>,
        take: &mut impl FnMut(Record),
    ) {
        let meanings = move || {
            legend.update(meanings);
            { meanings }.as_slice()
        };
        self.pulse.read((&self.sheet.pulse, self.sheet.thread), meanings, take);
    }

    /// The spans offered since the last time.
    pub fn offered(&mut self) -> u64 {
        let offered = self.sheet.offered.load(Relaxed);
        offered.wrapping_sub(std::mem::replace(&mut self.offered, offered))
    }

    /// Gives what each counter has gained since the last time.
    pub fn read(&mut self, meanings: &[CounterKey], take: &mut impl FnMut(CounterKey, u64)) {
        let pages = [Some(&self.sheet.first)]
            .into_iter()
            .chain(self.sheet.pages.iter().map(|page| page.get().map(Box::as_ref)));
        for (index, (page, meanings)) in pages.zip(meanings.chunks(PAGE)).enumerate() {
            let Some(page) = page else { continue };
            let seen = self.seen.entry(index).or_insert_with(|| Box::new([0; PAGE]));
            for ((count, seen), counted) in page.iter().zip(seen.iter_mut()).zip(meanings) {
                let count = count.load(Relaxed);
                if count != *seen {
                    take(*counted, count.wrapping_sub(std::mem::replace(seen, count)));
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
        let (legend, mut meanings) = (Legend::new(), Vec::new());
        let names: Vec<_> = (0..1_000).map(|number| Symbol::new(&format!("kernel{number}"))).collect();
        let mut last = Counter::DROPPED;
        for device in (0..300).map(Device::Ordinal) {
            names.iter().for_each(|name| last = legend.counter(CounterKey::Launches(*name, device)));
        }
        let calls = CounterKey::Calls(Symbol::essential("hipFree"));
        let counters = [last, legend.counter(calls)];
        legend.update(&mut meanings);
        let overflow = CounterKey::Launches(Symbol::overflow(), Device::Ordinal(299));
        assert_eq!(counters.map(|Counter(place)| meanings[place as usize]), [overflow, calls]);
    }
}
