//! How long an engine has been busy, which any number of processes add to without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Readings are averaged over periods of this length, as a chip's firmware does.
pub const PERIOD_NS: u64 = 100_000_000;
/// How far ahead work in flight is booked: long enough to bridge two polls, and short enough that
/// the kernel of a killed process soon stops counting.
const LEASE_NS: u64 = PERIOD_NS / 2;
const PERIODS: u64 = 4;

/// The union of the intervals in which the engine worked. All zeros is an engine that never did.
#[repr(C)]
#[derive(Default)]
pub struct Meter {
    booked_until: AtomicU64,
    booked_ns: AtomicU64,
    highest_total: AtomicU64,
    /// The latest periods, each with its number in the high half and its busy time in the low.
    periods: [AtomicU64; PERIODS as usize],
}

impl Meter {
    /// Books work that has begun. Work that outlasts the lease is booked again as it goes on.
    pub fn book(&self, begin_ns: u64, end_ns: u64, now_ns: u64) {
        let end = end_ns.min(now_ns + LEASE_NS);
        let begin = self.booked_until.fetch_max(end, SeqCst).max(begin_ns);
        if begin >= end {
            return;
        }
        self.booked_ns.fetch_add(end - begin, SeqCst);
        let last = (end - 1) / PERIOD_NS;
        for period in (begin / PERIOD_NS).max(last.saturating_sub(PERIODS - 1))..=last {
            let busy = end.min((period + 1) * PERIOD_NS) - begin.max(period * PERIOD_NS);
            let add = |slot: u64| (slot >> 32 <= period).then(|| slot.max(period << 32) + busy);
            let _ = self.slot(period).fetch_update(SeqCst, SeqCst, add);
        }
    }

    /// The busy time up to now. It never falls.
    pub fn total_ns(&self, now_ns: u64) -> u64 {
        // In this order, a booking that is under way can only make the result too low.
        let booked = self.booked_ns.load(SeqCst);
        let total = booked.saturating_sub(self.booked_until.load(SeqCst).saturating_sub(now_ns));
        self.highest_total.fetch_max(total, SeqCst).max(total)
    }

    /// The busy share of the last whole period, from 0 to 1.
    pub fn share(&self, now_ns: u64) -> f64 {
        let period = (now_ns / PERIOD_NS).saturating_sub(1);
        let slot = self.slot(period).load(SeqCst);
        if slot >> 32 == period { f64::from(slot as u32) / PERIOD_NS as f64 } else { 0.0 }
    }

    fn slot(&self, period: u64) -> &AtomicU64 {
        &self.periods[(period % PERIODS) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn overlapping_work_counts_once_and_only_as_it_passes() {
        let meter = Meter::default();
        meter.book(1000 * MS, 1030 * MS, 1000 * MS);
        meter.book(1010 * MS, 1040 * MS, 1010 * MS);
        meter.book(1015 * MS, 1016 * MS, 1015 * MS);
        assert_eq!([1020, 1090].map(|now| meter.total_ns(now * MS)), [20 * MS, 40 * MS]);
    }

    #[test]
    fn work_is_shared_among_the_periods_that_it_spans() {
        let meter = Meter::default();
        for now in (1075..1250).step_by(5) {
            meter.book(1075 * MS, 1250 * MS, now * MS);
        }
        let shares = [1099, 1100, 1200, 1300, 1400, 1500].map(|now| meter.share(now * MS));
        assert_eq!(shares, [0.0, 0.25, 1.0, 0.5, 0.0, 0.0]);
    }

    #[test]
    fn abandoned_work_stops_counting_when_its_lease_ends() {
        let meter = Meter::default();
        meter.book(1000 * MS, 9000 * MS, 1000 * MS);
        assert_eq!(meter.total_ns(5000 * MS), LEASE_NS);
    }
}
