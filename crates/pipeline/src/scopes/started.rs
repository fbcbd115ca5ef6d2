//! The ranges that one thread starts and any thread may stop.

use rocm_otel_model::Repair;
use rustc_hash::FxHashMap;

use super::range::Range;
use crate::output::Output;

const MAX_STARTED: usize = 16_384;

#[derive(Default)]
pub(crate) struct StartedRanges {
    ranges: FxHashMap<u64, Range>,
    /// The unmatched stops of this tick and of the one before, with their times. The start may come a tick later.
    stops: [Vec<(u64, u64)>; 2],
}

impl StartedRanges {
    pub(super) fn start(&mut self, key: u64, range: Range, time: u64, out: &mut Output) {
        if self.ranges.len() >= MAX_STARTED {
            out.metrics.repaired(Repair::RangeOverflow, 1);
            range.close(time, false, out);
        } else if let Some(replaced) = self.ranges.insert(key, range) {
            replaced.close(time, false, out);
        }
    }

    pub(crate) fn stop(&mut self, key: u64, time: u64, out: &mut Output) {
        match self.ranges.remove(&key) {
            Some(range) => range.close(time, true, out),
            None => self.stops[0].push((key, time)),
        }
    }

    /// Applies the stops that came before their starts. Those of ranges that were not exported are dropped.
    pub(crate) fn end_tick(&mut self, out: &mut Output) {
        self.stops.swap(0, 1);
        for (key, time) in std::mem::take(&mut self.stops[0]).iter().chain(&self.stops[1]) {
            if let Some(range) = self.ranges.remove(key) {
                range.close(*time, true, out);
            }
        }
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Range> {
        self.ranges.drain().map(|(_, range)| range)
    }
}
