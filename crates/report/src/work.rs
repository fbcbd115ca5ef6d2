//! Running statistics of one kind of work.

use std::ops::AddAssign;

/// The count, time and bytes of a set of operations.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub calls: f64,
    /// A float holds whole nanoseconds exactly, for up to a hundred days.
    pub nanoseconds: f64,
    pub bytes: f64,
    /// The shortest and the longest that were seen, in nanoseconds.
    pub range: Option<(f64, f64)>,
    /// The sum of the squared distances from the mean. Meaningless for an estimate.
    pub squared_deviations: f64,
    /// The time comes from a sample.
    pub estimated: bool,
}

impl Work {
    pub fn one(nanoseconds: u64) -> Self {
        let nanoseconds = nanoseconds as f64;
        Self { calls: 1.0, nanoseconds, range: Some((nanoseconds, nanoseconds)), ..Self::default() }
    }

    pub fn mean(&self) -> f64 {
        ratio(self.nanoseconds, self.calls)
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        let between = ratio(self.calls * other.calls, self.calls + other.calls);
        self.squared_deviations += other.squared_deviations + (self.mean() - other.mean()).powi(2) * between;
        self.calls += other.calls;
        self.nanoseconds += other.nanoseconds;
        self.bytes += other.bytes;
        self.range = match (self.range, other.range) {
            (Some(own), Some(other)) => Some((own.0.min(other.0), own.1.max(other.1))),
            (own, other) => own.or(other),
        };
        self.estimated |= other.estimated;
    }
}

/// The mean of a sample whose members have weights.
#[derive(Clone, Copy, Default)]
pub struct WeightedMean {
    weight: f64,
    sum: f64,
}

impl WeightedMean {
    pub fn add(&mut self, value: f64, weight: f64) {
        self.weight += weight;
        self.sum += value * weight;
    }

    pub fn get(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}

/// `part / whole`, or 0 if `whole` is 0.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
