//! A histogram of durations, in which a measurement may stand for several.

use rocm_otel_config::HistogramAggregation;
use rocm_otel_model::{Exemplar, Histogram};

use crate::reader::{PerReader, Reader};

/// Seconds. Two steps a decade reach from the shortest kernel to a hang.
const BOUNDS: &[f64] =
    &[1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0];

/// A measurement, and the span that it came from if that is exported.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) seconds: f64,
    pub(crate) weight: u32,
    pub(crate) exemplar: Option<Exemplar>,
}

#[derive(Clone)]
pub(crate) struct Durations {
    total: Histogram,
    /// The slowest since each reader's last snapshot, which is the one that people look for.
    exemplars: PerReader<Option<Exemplar>>,
}

impl Durations {
    pub(crate) fn new(aggregation: HistogramAggregation) -> Self {
        Self::with_bounds(aggregation, BOUNDS)
    }

    /// For a quantity other than seconds.
    pub(crate) fn with_bounds(aggregation: HistogramAggregation, bounds: &'static [f64]) -> Self {
        let total = match aggregation {
            HistogramAggregation::Explicit => Histogram::explicit(bounds),
            HistogramAggregation::Exponential => Histogram::exponential(),
        };
        Self { total, exemplars: PerReader::default() }
    }

    pub(crate) fn sum(&self) -> f64 {
        self.total.sum
    }

    pub(crate) fn record(&mut self, Sample { seconds, weight, exemplar }: Sample) {
        self.total.record(seconds, weight.into());
        self.offer([exemplar; 2]);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.total.merge(&other.total);
        self.offer(other.exemplars.into_array());
    }

    /// The state so far, or nothing if there was no measurement.
    pub(crate) fn snapshot(&mut self, reader: Reader) -> Option<Histogram> {
        (self.total.count > 0).then(|| Histogram {
            exemplars: Vec::from_iter(self.exemplars[reader].take()),
            ..self.total.clone()
        })
    }

    fn offer(&mut self, offered: [Option<Exemplar>; 2]) {
        for (kept, offered) in self.exemplars.values_mut().zip(offered) {
            if offered.is_some_and(|new| kept.is_none_or(|old| new.value > old.value)) {
                *kept = offered;
            }
        }
    }
}
