//! Corrects HIP's records of copies, from what HIP tells ROCr and reads from it.
//!
//! HIP 7.2 can report a copy with its end before its start. It takes a command's start from the first signal that it
//! reads, and its end from the last. A thread that waits for a copy reads the signal of its last piece first, and those
//! of its earlier pieces and barriers when the copy is reported. The record then starts with the last piece and ends
//! just before it. Each piece's own times are right, and are seen as HIP reads them from ROCr.
//!
//! The record of a copy of pinned memory has no size. In a replay, whose branches are reported in any order, only the
//! size tells which node it is. That is seen as HIP starts the copy, and follows its signal to its times.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use hsa_sys::HSA_STATUS_SUCCESS;
use rocm_otel_preload::Object;

use super::submission::Hook;
use super::thread::with_thread;
use super::timing::TimingDecision;

/// If a slot has been reused before it is looked up, the record stays as it is. Reversed times are then counted as
/// impossible, and a copy without a size is matched by its direction and order.
const SLOTS: usize = 4_096;
/// The other bits of a slot hold a hash that identifies the key. These are enough for 18 minutes, or 1 TiB.
const VALUE_BITS: u32 = 40;
const VALUE: u64 = (1 << VALUE_BITS) - 1;

/// `hsa_amd_profiling_async_copy_time_t` is the start and the end.
type GetCopyTime = unsafe extern "C" fn(signal: u64, times: *mut [u64; 2]) -> u32;

/// The two ends each have an address and an agent. The size, the signals to wait for and the copy's own signal follow.
type StartCopy = unsafe extern "C" fn(usize, u64, usize, u64, usize, u32, *const u64, u64) -> u32;
/// It also takes the engine, and whether that must be a DMA engine.
type StartCopyOnEngine =
    unsafe extern "C" fn(usize, u64, usize, u64, usize, u32, *const u64, u64, u32, bool) -> u32;

static GET_COPY_TIME: Hook = Hook::new();
static START_COPY: Hook = Hook::new();
static START_COPY_ON_ENGINE: Hook = Hook::new();
static DURATIONS_BY_START: Table = Table::new();
static SIZES_BY_SIGNAL: Table = Table::new();
static SIZES_BY_END: Table = Table::new();

/// A lock-free cache, in which each key has one slot.
struct Table([AtomicU64; SLOTS]);

impl Table {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; SLOTS])
    }

    fn slot(&self, key: u64) -> Option<(&AtomicU64, u64)> {
        let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some((self.0.get((hash >> 28) as usize % SLOTS)?, hash & !VALUE))
    }

    fn put(&self, key: u64, value: u64) -> Option<()> {
        self.slot(key).filter(|_| value <= VALUE).map(|(slot, tag)| slot.store(tag | value, Relaxed))
    }

    fn take(&self, key: u64) -> Option<u64> {
        let (slot, tag) = self.slot(key)?;
        let is_its = |entry| (entry != 0 && entry & !VALUE == tag).then_some(0);
        slot.fetch_update(Relaxed, Relaxed, is_its).ok().map(|entry| entry & VALUE)
    }
}

thread_local! {
    /// The first start and the last end of the pieces that the thread has read in order since its last record.
    static RUN: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Hooks the functions with which `hip` starts a copy and reads its times.
///
/// # Safety
/// HIP must still be starting.
pub unsafe fn intercept(hip: &Object) {
    static HAS_INTERCEPTED: AtomicBool = AtomicBool::new(false);
    if !HAS_INTERCEPTED.swap(true, Relaxed) {
        let (read, start, on_engine): (GetCopyTime, StartCopy, StartCopyOnEngine) =
            (get_copy_time, start_copy, start_copy_on_engine);
        // SAFETY: the caller's promise, and those are the functions' types.
        unsafe {
            GET_COPY_TIME.redirect(hip, c"hsa_amd_profiling_get_async_copy_time", read as *mut c_void);
            START_COPY.redirect(hip, c"hsa_amd_memory_async_copy", start as *mut c_void);
            START_COPY_ON_ENGINE.redirect(
                hip,
                c"hsa_amd_memory_async_copy_on_engine",
                on_engine as *mut c_void,
            );
        }
    }
}

unsafe extern "C" fn start_copy(
    to: usize,
    to_agent: u64,
    from: usize,
    from_agent: u64,
    bytes: usize,
    count: u32,
    after: *const u64,
    signal: u64,
) -> u32 {
    note_size(signal, bytes);
    // SAFETY: they are HIP's arguments for that function.
    unsafe { START_COPY.original::<StartCopy>()(to, to_agent, from, from_agent, bytes, count, after, signal) }
}

unsafe extern "C" fn start_copy_on_engine(
    to: usize,
    to_agent: u64,
    from: usize,
    from_agent: u64,
    bytes: usize,
    count: u32,
    after: *const u64,
    signal: u64,
    engine: u32,
    needs_dma: bool,
) -> u32 {
    note_size(signal, bytes);
    // SAFETY: this is that function's replacement, and they are HIP's arguments for it.
    unsafe {
        let original = START_COPY_ON_ENGINE.original::<StartCopyOnEngine>();
        original(to, to_agent, from, from_agent, bytes, count, after, signal, engine, needs_dma)
    }
}

fn note_size(signal: u64, bytes: usize) {
    if with_thread(|thread| thread.queries.get().timing) == TimingDecision::ObserveGraph {
        SIZES_BY_SIGNAL.put(signal, bytes as u64);
    }
}

unsafe extern "C" fn get_copy_time(signal: u64, times: *mut [u64; 2]) -> u32 {
    // SAFETY: they are HIP's arguments for that function, which has written the times if it has succeeded.
    unsafe {
        let status = GET_COPY_TIME.original::<GetCopyTime>()(signal, times);
        if status == HSA_STATUS_SUCCESS {
            // HIP scales them in floating point.
            let [start, end] = times.read().map(|time| time as f64 as u64);
            note(start, end);
            SIZES_BY_SIGNAL.take(signal).and_then(|bytes| SIZES_BY_END.put(end, bytes));
        }
        status
    }
}

fn note(start: u64, end: u64) -> Option<()> {
    DURATIONS_BY_START.put(start, end.checked_sub(start).filter(|_| start > 0)?)?;
    let first = RUN.get().filter(|(_, last_end)| *last_end <= start).map_or(start, |(first, _)| first);
    RUN.set(Some((first, end)));
    Some(())
}

/// The true start and end of the copy whose record this thread has just received.
pub fn correct(start: u64, end: u64) -> (u64, u64) {
    let run = RUN.take();
    let corrected = || {
        let duration = (end <= start).then(|| DURATIONS_BY_START.take(start))??;
        let first = run.filter(|(_, last_end)| *last_end == end).map_or(start, |(first, _)| first);
        Some((first, start + duration))
    };
    corrected().unwrap_or((start, end))
}

/// The size of the piece of a replay's copy that has this true `end`.
pub fn size(end: u64) -> Option<u64> {
    SIZES_BY_END.take(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reversed_copy_reaches_from_its_first_piece_to_its_last() {
        // Another copy that the thread has waited for, and then the last piece before the earlier two.
        for (start, end) in [(100, 150), (500, 600), (200, 300), (310, 490)] {
            note(start, end);
        }
        assert_eq!(correct(500, 490), (200, 600));
        // One piece behind a barrier.
        note(1_000, 1_200);
        assert_eq!(correct(1_000, 990), (1_000, 1_200));
        assert_eq!([correct(1_000, 1_100), correct(7_000, 6_000)], [(1_000, 1_100), (7_000, 6_000)]);
    }
}
