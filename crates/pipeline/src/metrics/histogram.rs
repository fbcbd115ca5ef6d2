//! A histogram of durations, in which a measurement may stand for several.

use rocm_otel_config::HistogramAggregation;
use rocm_otel_model::{Buckets, Exemplar, Histogram};

use crate::reader::{PerReader, Reader};

/// Seconds. Two steps a decade reach from the shortest kernel to a hang.
const BOUNDS: &[f64] =
    &[1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0];
const MAX_BUCKETS: i32 = 160;
/// Finer than this, Prometheus rescales anyway.
const FINEST_SCALE: i32 = 8;
/// A bucket of this scale is 9% wide. Some back ends make a series of each bucket, so only a narrow
/// distribution gets finer ones.
const SUFFICIENT_SCALE: i32 = 3;
const MAX_FINER_BUCKETS: i32 = 16;

/// A measurement, and the span that it came from if that is exported.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) seconds: f64,
    pub(crate) weight: u32,
    pub(crate) exemplar: Option<Exemplar>,
}

#[derive(Clone)]
pub(crate) struct Durations {
    count: u64,
    sum: f64,
    min: f64,
    max: f64,
    buckets: Buckets,
    /// The slowest since each reader's last snapshot, which is the one that people look for.
    exemplars: PerReader<Option<Exemplar>>,
}

impl Durations {
    pub(crate) fn new(aggregation: HistogramAggregation) -> Self {
        Self::with_bounds(aggregation, BOUNDS)
    }

    /// For a quantity other than seconds.
    pub(crate) fn with_bounds(aggregation: HistogramAggregation, bounds: &'static [f64]) -> Self {
        let buckets = match aggregation {
            HistogramAggregation::Explicit => Buckets::Explicit { bounds, counts: vec![0; bounds.len() + 1] },
            HistogramAggregation::Exponential => {
                Buckets::Exponential { scale: FINEST_SCALE, zero_count: 0, offset: 0, counts: Vec::new() }
            }
        };
        Self { count: 0, sum: 0.0, min: f64::INFINITY, max: 0.0, buckets, exemplars: PerReader::default() }
    }

    pub(crate) fn sum(&self) -> f64 {
        self.sum
    }

    pub(crate) fn record(&mut self, Sample { seconds, weight, exemplar }: Sample) {
        let weight = u64::from(weight);
        self.count += weight;
        self.sum += seconds * weight as f64;
        self.min = self.min.min(seconds);
        self.max = self.max.max(seconds);
        self.offer(PerReader { files: exemplar, endpoint: exemplar });
        match &mut self.buckets {
            Buckets::Explicit { bounds, counts } => {
                // Most kernels are in the first few.
                let bucket = bounds.iter().position(|bound| seconds <= *bound).unwrap_or(bounds.len());
                if let Some(count) = counts.get_mut(bucket) {
                    *count += weight;
                }
            }
            Buckets::Exponential { zero_count, .. } if seconds <= 0.0 => *zero_count += weight,
            Buckets::Exponential { scale, offset, counts, .. } => {
                let index = (seconds.log2() * f64::from(1 << FINEST_SCALE)).ceil() as i32 - 1;
                add(scale, offset, counts, FINEST_SCALE, index, weight);
            }
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.offer(other.exemplars);
        match (&mut self.buckets, &other.buckets) {
            (Buckets::Explicit { counts, .. }, Buckets::Explicit { counts: added, .. }) => {
                counts.iter_mut().zip(added).for_each(|(count, added)| *count += added);
            }
            (
                Buckets::Exponential { scale, zero_count, offset, counts },
                Buckets::Exponential { scale: its_scale, zero_count: zeros, offset: first, counts: added },
            ) => {
                *zero_count += zeros;
                for (index, added) in (*first..).zip(added).filter(|(_, added)| **added > 0) {
                    add(scale, offset, counts, *its_scale, index, *added);
                }
            }
            // A process has one kind of histogram.
            _ => {}
        }
    }

    /// The state so far, or nothing if there was no measurement.
    pub(crate) fn snapshot(&mut self, reader: Reader) -> Option<Histogram> {
        (self.count > 0).then(|| Histogram {
            count: self.count,
            sum: self.sum,
            min: self.min,
            max: self.max,
            buckets: self.buckets.clone(),
            exemplars: self.exemplars.of(reader).take().into_iter().collect(),
        })
    }

    fn offer(&mut self, offered: PerReader<Option<Exemplar>>) {
        let PerReader { files, endpoint } = &mut self.exemplars;
        for (kept, offered) in [(files, offered.files), (endpoint, offered.endpoint)] {
            if offered.is_some_and(|new| kept.is_none_or(|old| new.value > old.value)) {
                *kept = offered;
            }
        }
    }
}

fn max_buckets(scale: i32) -> i32 {
    if scale > SUFFICIENT_SCALE { MAX_FINER_BUCKETS } else { MAX_BUCKETS }
}

/// Adds to the bucket that has `index` at `its_scale`, with coarser buckets if they would be too many.
fn add(scale: &mut i32, offset: &mut i32, counts: &mut Vec<u64>, its_scale: i32, index: i32, weight: u64) {
    let mut coarser = (*scale - its_scale).max(0);
    let at = |coarser: i32| index >> (its_scale - (*scale - coarser));
    if counts.is_empty() {
        *offset = at(coarser) << coarser;
    }
    let last = *offset + (counts.len() as i32 - 1).max(0);
    let range = |coarser: i32| (at(coarser).min(*offset >> coarser), at(coarser).max(last >> coarser));
    while range(coarser).1 - range(coarser).0 >= max_buckets(*scale - coarser) {
        coarser += 1;
    }
    let (index, (low, high)) = (at(coarser), range(coarser));
    if coarser > 0 || (high - low + 1) as usize != counts.len() {
        let mut wider = vec![0; (high - low + 1) as usize];
        for (old, count) in (*offset..).zip(counts.iter()) {
            if let Some(bucket) = wider.get_mut(((old >> coarser) - low) as usize) {
                *bucket += count;
            }
        }
        (*scale, *offset, *counts) = (*scale - coarser, low, wider);
    }
    if let Some(bucket) = counts.get_mut((index - low) as usize) {
        *bucket += weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bucket's bounds, lower exclusive and upper inclusive, with its count.
    fn ranges(histogram: &Histogram) -> Vec<(f64, f64, u64)> {
        match &histogram.buckets {
            Buckets::Explicit { bounds, counts } => {
                let edges: Vec<f64> = [-1.0].iter().chain(*bounds).chain(&[f64::MAX]).copied().collect();
                edges.windows(2).zip(counts).map(|(edge, count)| (edge[0], edge[1], *count)).collect()
            }
            Buckets::Exponential { scale, zero_count, offset, counts } => {
                assert!(counts.len() <= max_buckets(*scale) as usize);
                let edge = |index: i32| (f64::from(index) / f64::from(*scale).exp2()).exp2();
                let positive = (*offset..).zip(counts).map(|(index, n)| (edge(index), edge(index + 1), *n));
                positive.chain([(-1.0, 0.0, *zero_count)]).collect()
            }
        }
    }

    #[test]
    fn every_measurement_is_in_its_bucket_also_after_a_merge() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let kind = [HistogramAggregation::Explicit, HistogramAggregation::Exponential][seed as usize % 2];
            let mut halves = [Durations::new(kind), Durations::new(kind)];
            let mut samples = Vec::new();
            for half in &mut halves {
                let (least, decades) = (random.f64() * -9.0, random.f64().powi(3) * 11.0);
                for _ in 0..random.usize(1..40) {
                    let seconds =
                        if random.u8(..20) == 0 { 0.0 } else { 10f64.powf(least + random.f64() * decades) };
                    let weight = random.u32(1..100);
                    half.record(Sample { seconds, weight, exemplar: None });
                    samples.push((seconds, u64::from(weight)));
                }
            }
            let [mut whole, other] = halves;
            whole.merge(&other);
            let histogram = whole.snapshot(Reader::Files).unwrap();
            let ranges = ranges(&histogram);
            assert_eq!(ranges.iter().map(|range| range.2).sum::<u64>(), histogram.count, "seed {seed}");
            for (low, high, count) in ranges {
                let within = samples.iter().filter(|(seconds, _)| low < *seconds && *seconds <= high);
                assert_eq!(within.map(|sample| sample.1).sum::<u64>(), count, "seed {seed}");
            }
        }
    }

    #[test]
    fn over_five_decades_no_bucket_is_a_tenth_wide() {
        let mut durations = Durations::new(HistogramAggregation::default());
        for step in 0..=500 {
            durations.record(Sample {
                seconds: 5e-6 * 10f64.powf(f64::from(step) / 100.0),
                weight: 1,
                exemplar: None,
            });
            let ranges = ranges(&durations.snapshot(Reader::Files).unwrap());
            assert!(ranges.iter().all(|(low, high, count)| *count == 0 || high / low < 1.1), "{ranges:?}");
        }
    }
}
