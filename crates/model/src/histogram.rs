//! Distributions, in fixed buckets or in exponential ones that widen to fit.

use crate::Exemplar;

const MAX_BUCKETS: i32 = 160;
/// Finer than this, Prometheus rescales anyway.
const FINEST_SCALE: i32 = 8;
/// A bucket of this scale is 9% wide. Some back ends make a series of each bucket, so only a narrow
/// distribution gets finer ones.
const SUFFICIENT_SCALE: i32 = 3;
const MAX_FINER_BUCKETS: i32 = 16;

/// A distribution of values that are not negative.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Histogram {
    /// The sum of the buckets' counts.
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    pub buckets: Buckets,
    /// Measurements since the last snapshot whose spans were given to the exporter before this one.
    pub exemplars: Vec<Exemplar>,
}

/// A histogram's counts.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Buckets {
    /// `counts` has one more entry than `bounds`, which are inclusive upper bounds.
    Explicit { bounds: &'static [f64], counts: Vec<u64> },
    /// OTLP's base-2 buckets. The scale of a series never rises.
    Exponential { scale: i32, zero_count: u64, offset: i32, counts: Vec<u64> },
}

impl Histogram {
    /// An empty one with these upper bounds.
    pub fn explicit(bounds: &'static [f64]) -> Self {
        Self::empty(Buckets::Explicit { bounds, counts: vec![0; bounds.len() + 1] })
    }

    /// An empty one at the finest scale.
    pub fn exponential() -> Self {
        Self::empty(Buckets::Exponential {
            scale: FINEST_SCALE,
            zero_count: 0,
            offset: 0,
            counts: Vec::new(),
        })
    }

    fn empty(buckets: Buckets) -> Self {
        Self { count: 0, sum: 0.0, min: f64::INFINITY, max: 0.0, buckets, exemplars: Vec::new() }
    }

    /// Adds a measurement that stands for `weight` of them.
    #[inline]
    pub fn record(&mut self, value: f64, weight: u64) {
        self.count += weight;
        self.sum += value * weight as f64;
        self.min = self.min.min(value);
        self.max = self.max.max(value);
        match &mut self.buckets {
            Buckets::Explicit { bounds, counts } => {
                // Most kernels are in the first few.
                let bucket = bounds.iter().position(|bound| value <= *bound).unwrap_or(bounds.len());
                if let Some(count) = counts.get_mut(bucket) {
                    *count += weight;
                }
            }
            Buckets::Exponential { zero_count, .. } if value <= 0.0 => *zero_count += weight,
            Buckets::Exponential { scale, offset, counts, .. } => {
                let index = (value.log2() * f64::from(1 << FINEST_SCALE)).ceil() as i32 - 1;
                add(scale, offset, counts, FINEST_SCALE, index, weight);
            }
        }
    }

    /// Adds the measurements of `other`, without its exemplars.
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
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
}

fn max_buckets(scale: i32) -> i32 {
    if scale > SUFFICIENT_SCALE { MAX_FINER_BUCKETS } else { MAX_BUCKETS }
}

/// Adds to the bucket that has `index` at `its_scale`, with coarser buckets if they would be too many.
#[inline]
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
            let bounds =
                &[1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
            let empty = if seed % 2 == 0 { Histogram::explicit(bounds) } else { Histogram::exponential() };
            let mut halves = [empty.clone(), empty];
            let mut samples = Vec::new();
            for half in &mut halves {
                let (least, decades) = (random.f64() * -9.0, random.f64().powi(3) * 11.0);
                for _ in 0..random.usize(1..40) {
                    let seconds =
                        if random.u8(..20) == 0 { 0.0 } else { 10f64.powf(least + random.f64() * decades) };
                    let weight = random.u64(1..100);
                    half.record(seconds, weight);
                    samples.push((seconds, weight));
                }
            }
            let [mut histogram, other] = halves;
            histogram.merge(&other);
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
        let mut histogram = Histogram::exponential();
        for step in 0..=500 {
            histogram.record(5e-6 * 10f64.powf(f64::from(step) / 100.0), 1);
            let ranges = ranges(&histogram);
            assert!(ranges.iter().all(|(low, high, count)| *count == 0 || high / low < 1.1), "{ranges:?}");
        }
    }
}
