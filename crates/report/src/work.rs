//! Running statistics of one kind of work, and the figures that are shown for it.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

use serde::Serialize;

/// The count, time and bytes of a set of operations.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub calls: f64,
    /// A float holds whole nanoseconds exactly, for up to a hundred days.
    pub nanoseconds: f64,
    pub bytes: f64,
    /// The GPU time of steps or ranges, if it is known.
    pub gpu_nanoseconds: Option<f64>,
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
        self.gpu_nanoseconds = self.gpu_nanoseconds.into_iter().chain(other.gpu_nanoseconds).reduce(f64::add);
        self.range = match (self.range, other.range) {
            (Some(own), Some(other)) => Some((own.0.min(other.0), own.1.max(other.1))),
            (own, other) => own.or(other),
        };
        self.estimated |= other.estimated;
    }
}

impl Sum for Work {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

/// A time is absent where nothing was timed.
#[derive(Serialize)]
pub struct Statistics {
    pub calls: u64,
    pub total_seconds: Option<f64>,
    pub mean_seconds: Option<f64>,
    pub min_seconds: Option<f64>,
    pub max_seconds: Option<f64>,
    pub stddev_seconds: Option<f64>,
    pub share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    pub estimated: bool,
    /// Only steps and ranges have this.
    #[serde(flatten)]
    pub gpu: Option<GpuTime>,
    #[serde(skip)]
    pub work: Work,
}

/// The GPU time of the work that was launched in steps or in ranges.
#[derive(Clone, Copy, Serialize)]
pub struct GpuTime {
    pub gpu_seconds: Option<f64>,
    pub gpu_share: Option<f64>,
    pub gpu_estimated: bool,
}

impl GpuTime {
    pub fn of(nanoseconds: Option<f64>, whole: f64, estimated: bool) -> Self {
        Self {
            gpu_seconds: nanoseconds.map(|nanoseconds| nanoseconds / 1e9),
            gpu_share: nanoseconds.map(|nanoseconds| ratio(nanoseconds, whole)),
            gpu_estimated: estimated && nanoseconds.is_some(),
        }
    }
}

impl Statistics {
    pub fn of(work: Work, whole: Work) -> Self {
        let timed = !work.estimated && work.calls > 0.0 || work.nanoseconds > 0.0;
        Self {
            calls: work.calls.round() as u64,
            total_seconds: timed.then_some(work.nanoseconds / 1e9),
            mean_seconds: timed.then_some(work.mean() / 1e9),
            min_seconds: work.range.map(|(min, _)| min / 1e9),
            max_seconds: work.range.map(|(_, max)| max / 1e9),
            stddev_seconds: (timed && !work.estimated)
                .then(|| ratio(work.squared_deviations, work.calls - 1.0).sqrt() / 1e9),
            share: ratio(work.nanoseconds, whole.nanoseconds),
            bytes: (work.bytes > 0.0).then_some(work.bytes as u64),
            estimated: work.estimated,
            gpu: None,
            work,
        }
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
