//! Numbers of spans by type: what the record counts need to know about a batch or a request.

use std::ops::{AddAssign, SubAssign};

use rocm_otel_model::{Outcome, RecordCounts, SpanBatch, SpanData, SpanType};

/// How many spans there are of each type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpanCounts([u64; SpanType::ALL.len()]);

impl SpanCounts {
    /// How many there are in all.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub(crate) fn of<S: SpanData>(batch: &SpanBatch<S>) -> Self {
        let mut counts = Self::default();
        batch.groups.iter().flat_map(|(_, spans)| spans).for_each(|span| counts.add_one(span.span_type()));
        counts
    }

    #[inline]
    pub(crate) fn add_one(&mut self, span_type: SpanType) {
        self.0[span_type as usize] += 1;
    }

    /// Removes up to `wanted` spans, from each type in proportion, and returns them. A receiver
    /// says how many spans it rejected, but not which.
    pub(crate) fn split_off(&mut self, wanted: u64) -> Self {
        let mut among = self.total();
        let mut wanted = wanted.min(among);
        Self(self.0.each_mut().map(|count| {
            let share = (*count * wanted).checked_div(among).unwrap_or(0);
            among -= *count;
            wanted -= share;
            *count -= share;
            share
        }))
    }

    pub(crate) fn add_to(self, records: &mut RecordCounts, outcome: Outcome) {
        for (span_type, count) in SpanType::ALL.into_iter().zip(self.0) {
            records[(span_type, outcome)] += count;
        }
    }
}

impl AddAssign for SpanCounts {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}

impl SubAssign for SpanCounts {
    fn sub_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = own.saturating_sub(other));
    }
}
