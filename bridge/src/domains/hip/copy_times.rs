//! Corrects the times of a copy that HIP 7.2 reports with its end before its start.
//!
//! HIP takes a command's start from the first signal that it reads, and its end from the last. A thread that waits for
//! a copy reads the signal of its last piece first, and those of its earlier pieces and barriers when the copy is
//! reported. The record then starts with the last piece and ends just before it. Each piece's own times are right, and
//! are seen as HIP reads them from ROCr.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use hsa_sys::HSA_STATUS_SUCCESS;
use rocm_otel_preload::Object;

use super::submission::Hook;

/// A piece is looked up moments after it is read. If its slot has been reused by then, the record stays as it is, and
/// is counted as having impossible times.
const SLOTS: usize = 4_096;
/// The other bits of a slot hold a hash that identifies the piece. These are enough for 18 minutes.
const DURATION_BITS: u32 = 40;
const DURATION: u64 = (1 << DURATION_BITS) - 1;

/// `hsa_amd_profiling_async_copy_time_t` is the start and the end.
type GetCopyTime = unsafe extern "C" fn(signal: u64, times: *mut [u64; 2]) -> u32;

static GET_COPY_TIME: Hook = Hook::new();
/// Durations, by a hash of the start.
static PIECES: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

thread_local! {
    /// The first start and the last end of the pieces that the thread has read in order since its last record.
    static RUN: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Hooks the function with which `hip` reads a copy's times.
///
/// # Safety
/// HIP must still be starting.
pub unsafe fn intercept(hip: &Object) {
    static HAS_INTERCEPTED: AtomicBool = AtomicBool::new(false);
    if !HAS_INTERCEPTED.swap(true, Relaxed) {
        let replacement: GetCopyTime = get_copy_time;
        // SAFETY: the caller's promise, and that is the function's type.
        unsafe {
            GET_COPY_TIME.redirect(hip, c"hsa_amd_profiling_get_async_copy_time", replacement as *mut c_void)
        };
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
        }
        status
    }
}

fn slot(start: u64) -> Option<(&'static AtomicU64, u64)> {
    let hash = start.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Some((PIECES.get((hash >> 28) as usize % SLOTS)?, hash & !DURATION))
}

fn note(start: u64, end: u64) -> Option<()> {
    let duration = end.checked_sub(start).filter(|duration| start > 0 && *duration <= DURATION)?;
    let (slot, tag) = slot(start)?;
    slot.store(tag | duration, Relaxed);
    let first = RUN.get().filter(|(_, last_end)| *last_end <= start).map_or(start, |(first, _)| first);
    RUN.set(Some((first, end)));
    Some(())
}

/// The true start and end of the copy whose record this thread has just received.
pub fn correct(start: u64, end: u64) -> (u64, u64) {
    let run = RUN.take();
    let corrected = || {
        let (slot, tag) = slot(start).filter(|_| end <= start)?;
        let duration = Some(slot.load(Relaxed)).filter(|piece| piece & !DURATION == tag)? & DURATION;
        let first = run.filter(|(_, last_end)| *last_end == end).map_or(start, |(first, _)| first);
        Some((first, start + duration))
    };
    corrected().unwrap_or((start, end))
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
