//! The periods in which the source missed the application's calls, since another profiler had them.
//!
//! A count of zero would be false for such a period. So summaries that overlap one leave their figures out, and the
//! metrics of calls and GPU work are not exported while one lasts.

use std::collections::VecDeque;

use crate::reader::{PerReader, Reader};

/// Summaries stay open for minutes at most, and a gap lasts 0.1 s at least. Older ones merge, which errs on the safe
/// side.
const MAX_GAPS: usize = 256;

#[derive(Default)]
pub(crate) struct Gaps {
    /// Their starts and ends, oldest first.
    recent: VecDeque<(u64, u64)>,
    total: u64,
    last_check: Option<u64>,
    is_open: bool,
    /// Whether each reader has had the totals as they stood when the open gap began.
    has_final_totals: PerReader<bool>,
}

impl Gaps {
    /// A gap is taken to reach from the last check that found none to the first that finds none again.
    pub(crate) fn check(&mut self, is_missing: bool, now: u64) {
        let before = self.last_check.replace(now).unwrap_or(now);
        if is_missing && !self.is_open {
            self.recent.push_back((before, now));
            self.has_final_totals = PerReader::default();
        }
        if std::mem::replace(&mut self.is_open, is_missing) || is_missing {
            self.total += now.saturating_sub(before);
            if let Some((_, end)) = self.recent.back_mut() {
                *end = now;
            }
        }
        if self.recent.len() > MAX_GAPS
            && let (Some(oldest), Some(next)) = (self.recent.pop_front(), self.recent.front_mut())
        {
            next.0 = oldest.0;
        }
    }

    pub(crate) fn overlap(&self, (start, end): (u64, u64)) -> bool {
        self.recent.iter().any(|gap| gap.0 <= end && start <= gap.1)
            || (self.is_open && self.last_check.is_some_and(|last| end >= last))
    }

    /// How long they have lasted in all.
    pub(crate) fn total(&self) -> u64 {
        self.total
    }

    /// Whether the snapshot that is being made would only repeat totals that have stopped growing.
    pub(crate) fn withhold_totals(&mut self, reader: Reader) -> bool {
        self.is_open && std::mem::replace(&mut self.has_final_totals[reader], true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_reaches_to_the_checks_on_either_side() {
        let mut gaps = Gaps::default();
        for (now, is_missing) in [(10, false), (20, false), (30, true), (40, true), (50, false), (60, false)]
        {
            gaps.check(is_missing, now);
        }
        let overlaps = [(0, 19), (0, 21), (33, 35), (49, 70), (51, 70)].map(|times| gaps.overlap(times));
        assert_eq!((gaps.total(), overlaps), (30, [false, true, true, true, false]));
    }

    #[test]
    fn no_gap_is_forgotten() {
        let mut gaps = Gaps::default();
        (0..10_000).for_each(|now| gaps.check(now % 4 == 2, now));
        assert!(
            gaps.recent.len() == MAX_GAPS && (0..2_500).all(|gap| gaps.overlap((gap * 4 + 2, gap * 4 + 2)))
        );
    }
}
