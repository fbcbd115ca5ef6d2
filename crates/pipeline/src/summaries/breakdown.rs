//! Splits a stretch of time by what the GPU was doing for one owner. Each instant counts once, for the
//! first that applies: a kernel, a collective, a copy or fill, work waiting in a queue, or nothing.

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, PerCause, SlowCause};

use crate::clock::seconds;
use crate::spans::Ranking;

/// Past this many intervals the older half is added to the totals. Work that ran before then can no longer be
/// added.
const MAX_INTERVALS: usize = 8_192;

/// In order of precedence.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GpuState {
    Kernel,
    Collective,
    Copy,
    Queued,
}

const KEYS: [&str; 4] = [
    attr::SUMMARY_KERNEL_TIME,
    attr::SUMMARY_COLLECTIVE_TIME,
    attr::SUMMARY_COPY_TIME,
    attr::SUMMARY_QUEUE_TIME,
];

#[derive(Default)]
pub(crate) struct Breakdown {
    intervals: Vec<(u64, u64, GpuState)>,
    summed_until: u64,
    is_clipped: bool,
    totals: [u64; KEYS.len()],
    kernels: Ranking,
    categories: Ranking,
}

impl Breakdown {
    /// Adds a `kernel`, or else a copy or fill, which had been waiting since it was `queued`.
    pub(crate) fn add(&mut self, kernel: Option<&'static KernelName>, queued: u64, (start, end): (u64, u64)) {
        let state = match kernel {
            Some(kernel) if kernel.is_collective() => GpuState::Collective,
            Some(_) => GpuState::Kernel,
            None => GpuState::Copy,
        };
        if let Some(kernel) = kernel {
            self.kernels.add(&kernel.short, end - start);
            self.categories.add(&kernel.category, end - start);
        }
        self.is_clipped |= start < end.min(self.summed_until);
        for (start, end, state) in [(queued, start, GpuState::Queued), (start, end, state)] {
            let start = start.max(self.summed_until);
            if start < end {
                self.intervals.push((start, end, state));
            }
        }
        if self.intervals.len() >= MAX_INTERVALS {
            let (_, middle, _) =
                self.intervals.select_nth_unstable_by_key(MAX_INTERVALS / 2, |(_, end, _)| *end);
            let until = middle.1;
            self.sum_until(until);
        }
    }

    /// Whether work has come too late to be added.
    pub(crate) fn is_clipped(&self) -> bool {
        self.is_clipped
    }

    /// How many intervals it holds.
    pub(crate) fn len(&self) -> usize {
        self.intervals.len()
    }

    /// Moves the time before `until` into the totals.
    pub(crate) fn sum_until(&mut self, until: u64) {
        let begun = self.intervals.iter().filter(|(start, ..)| *start < until);
        let mut edges: Vec<_> =
            begun.flat_map(|&(start, end, state)| [(start, 1, state), (end.min(until), -1, state)]).collect();
        edges.sort_unstable_by_key(|(time, ..)| *time);
        let (mut open, mut last) = ([0i32; KEYS.len()], 0);
        for (time, change, state) in edges {
            if let Some((total, _)) = self.totals.iter_mut().zip(open).find(|(_, open)| *open > 0) {
                *total += time - last;
            }
            last = time;
            if let Some(open) = open.get_mut(state as usize) {
                *open += change;
            }
        }
        self.summed_until = self.summed_until.max(last);
        self.intervals.retain_mut(|(start, end, _)| {
            *start = until.max(*start);
            start < end
        });
        self.intervals.shrink_to(self.intervals.len() * 2);
    }

    /// The time for which the GPU was busy. Nothing can be added after this.
    pub(crate) fn busy(&mut self) -> u64 {
        self.sum_until(u64::MAX);
        self.totals.iter().take(GpuState::Queued as usize).sum()
    }

    /// The time of each state, by the cause that more of it would be. Nothing can be added after this.
    pub(crate) fn parts(&mut self) -> PerCause<u64> {
        self.sum_until(u64::MAX);
        let mut parts = PerCause::default();
        let causes = [SlowCause::Kernel, SlowCause::Collective, SlowCause::Copy, SlowCause::Queue];
        causes.into_iter().zip(self.totals).for_each(|(cause, total)| parts[cause] = total);
        parts
    }

    /// Sets the attributes of a span that lasts `duration` and covers all the work.
    pub(crate) fn describe(mut self, attributes: &mut Attributes, duration: u64) {
        self.sum_until(u64::MAX);
        for (key, total) in KEYS.into_iter().zip(self.totals) {
            attributes.set(key, seconds(total));
        }
        attributes.set(attr::SUMMARY_IDLE_TIME, seconds(duration.saturating_sub(self.totals.iter().sum())));
        self.kernels.describe(attributes, attr::SUMMARY_TOP_KERNEL, attr::SUMMARY_TOP_KERNELS);
        self.categories.describe(attributes, attr::SUMMARY_TOP_CATEGORY, attr::SUMMARY_TOP_CATEGORIES);
    }
}
