//! Bounds the time for which a step kept the GPU busy, from the intervals that were measured around its work.

use rocm_otel_model::StepInterval;
use rustc_hash::FxHashMap;

use super::breakdown::Breakdown;

#[derive(Default)]
pub(crate) struct Occupancy {
    /// Each with its queue and its uncertain time. The source limits how many one step has.
    intervals: Vec<((u64, u64), u32, u64)>,
    /// Whether the times of some interval could not be taken.
    has_unmeasured: bool,
    /// Its timed copies, which may have run outside any queue.
    copies: Breakdown,
    /// From the first start to the last end of its timed operations.
    timed: Option<(u64, u64)>,
}

/// What is known of a step's time on the GPU.
pub(super) struct Bounds {
    /// From the start of its first operation to the end of its last.
    pub(super) extent: Option<(u64, u64)>,
    pub(super) least: u64,
    /// None if some of its work may lie outside what was measured.
    pub(super) most: Option<u64>,
}

/// The shortest interval that contains both.
fn hull(first: (u64, u64), second: (u64, u64)) -> (u64, u64) {
    (first.0.min(second.0), first.1.max(second.1))
}

impl Occupancy {
    pub(super) fn add_interval(&mut self, StepInterval { queue, times, uncertain, .. }: StepInterval) {
        self.has_unmeasured |= times.is_none();
        self.intervals.extend(times.map(|times| (times, queue, uncertain)));
    }

    pub(super) fn add_operation(&mut self, is_kernel: bool, times: (u64, u64)) {
        self.timed = Some(self.timed.map_or(times, |known| hull(known, times)));
        if !is_kernel {
            self.copies.add(None, times.0, times);
        }
    }

    /// If every operation `is_timed`, the intervals are cut to them, since a marker may have come late.
    pub(super) fn bounds(mut self, is_timed: bool, has_kernels: bool) -> Bounds {
        let (first, last) = self.timed.filter(|_| is_timed).unwrap_or((0, u64::MAX));
        let has_gaps = self.has_unmeasured || (has_kernels && self.intervals.is_empty());
        let (mut extent, mut all_uncertain, mut certain) = (self.timed, 0, FxHashMap::<u32, u64>::default());
        for ((start, end), queue, uncertain) in self.intervals {
            let times @ (start, end) = (start.clamp(first, last), end.clamp(first, last));
            extent = Some(extent.map_or(times, |known| hull(known, times)));
            all_uncertain += uncertain.min(end - start);
            *certain.entry(queue).or_default() += (end - start).saturating_sub(uncertain);
            self.copies.add(None, start, times);
        }
        let most = self.copies.busy();
        // A queue that was idle for much of the time takes nothing from the certainty of a busy one.
        let least = certain.into_values().fold(most.saturating_sub(all_uncertain), u64::max).min(most);
        Bounds { extent, least, most: Some(most).filter(|_| !has_gaps && !self.copies.is_clipped()) }
    }
}
