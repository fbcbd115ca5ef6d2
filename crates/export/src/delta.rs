//! Delta temporality: subtracts from each series the total that was last delivered.

use std::collections::{HashMap, HashSet};

use rocm_otel_model::{Buckets, Data, Histogram, Metric, Number, Point};

use crate::encode::TimedMetric;
use crate::start_times::{Series, series};

#[derive(Clone)]
enum Total {
    Number(Number),
    Histogram(Box<Histogram>),
}

/// A series' cumulative total, which becomes its baseline once its point is delivered.
pub(crate) struct SentTotal {
    series: Series,
    total: Total,
    time_unix_ns: u64,
}

/// The totals that the receiver has. They are kept for each series because a snapshot may arrive only in part.
#[derive(Default)]
pub(crate) struct Baseline {
    delivered: HashMap<Series, (Total, u64)>,
    /// The last snapshot that arrived whole. A series that it lacked began after it.
    complete_unix_ns: u64,
}

impl Baseline {
    /// Turns counters and histograms into deltas, and drops the empty ones. Also returns an entry for each
    /// point, in order, to pass to [`Baseline::advance`] when that point is delivered.
    pub fn deltas(
        &mut self,
        metrics: Vec<Metric>,
        start_unix_ns: u64,
        time_unix_ns: u64,
    ) -> (Vec<TimedMetric>, Vec<Option<SentTotal>>) {
        let names: HashSet<_> = metrics.iter().map(|metric| &*metric.name).collect();
        let mut subtraction = Subtraction {
            // This drops series that are gone, which bounds the baseline. An absent metric keeps its series.
            old: self.delivered.extract_if(|(name, _), _| names.contains(&**name)).collect(),
            kept: &mut self.delivered,
            sent_totals: Vec::new(),
            first_start: start_unix_ns.max(self.complete_unix_ns),
            time_unix_ns,
        };
        let timed = metrics.into_iter().map(|mut metric| {
            let delta_starts = match &mut metric.data {
                Data::Counter(points) => Some(subtraction.subtract(&metric.name, points)),
                Data::Histogram(points) => Some(subtraction.subtract(&metric.name, points)),
                Data::UpDownCounter(points) | Data::Gauge(points) => {
                    subtraction.sent_totals.extend(points.iter().map(|_| None));
                    None
                }
            };
            TimedMetric { metric, delta_starts }
        });
        (timed.collect(), subtraction.sent_totals)
    }

    pub fn advance(&mut self, sent_total: SentTotal) {
        self.delivered.insert(sent_total.series, (sent_total.total, sent_total.time_unix_ns));
    }

    pub fn complete(&mut self, time_unix_ns: u64) {
        self.complete_unix_ns = time_unix_ns;
    }
}

struct Subtraction<'a> {
    old: HashMap<Series, (Total, u64)>,
    kept: &'a mut HashMap<Series, (Total, u64)>,
    sent_totals: Vec<Option<SentTotal>>,
    first_start: u64,
    time_unix_ns: u64,
}

impl Subtraction<'_> {
    /// Returns when the period of each point that is left began.
    fn subtract<T: Cumulative>(&mut self, name: &str, points: &mut Vec<Point<T>>) -> Vec<u64> {
        let mut starts = Vec::new();
        points.retain_mut(|point| {
            let (series, total) = (series(name, point), point.value.total());
            let mut start = self.first_start.max(point.start_unix_ns.unwrap_or(0));
            if let Some((earlier, time)) = self.old.remove(&series) {
                // A total that fell was reset, and all of it is new.
                if let Some(delta) = point.value.since(&earlier) {
                    point.value = delta;
                }
                start = time;
                self.kept.insert(series.clone(), (earlier, time));
            }
            if point.value.is_empty() {
                self.kept.insert(series, (total, self.time_unix_ns));
                return false;
            }
            self.sent_totals.push(Some(SentTotal { series, total, time_unix_ns: self.time_unix_ns }));
            starts.push(start);
            true
        });
        starts
    }
}

trait Cumulative: Sized {
    fn total(&self) -> Total;
    fn is_empty(&self) -> bool;
    /// The growth since `earlier`, or `None` if this cannot have grown from it.
    fn since(&self, earlier: &Total) -> Option<Self>;
}

impl Cumulative for Number {
    fn total(&self) -> Total {
        Total::Number(*self)
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Int(0) | Self::Float(0.0))
    }

    fn since(&self, earlier: &Total) -> Option<Self> {
        match (*self, earlier) {
            (Self::Int(now), &Total::Number(Self::Int(then))) if now >= then => {
                now.checked_sub(then).map(Self::Int)
            }
            (Self::Float(now), &Total::Number(Self::Float(then))) if now >= then => {
                Some(Self::Float(now - then))
            }
            _ => None,
        }
    }
}

impl Cumulative for Histogram {
    fn total(&self) -> Total {
        Total::Histogram(Box::new(self.clone()))
    }

    fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn since(&self, earlier: &Total) -> Option<Self> {
        let Total::Histogram(earlier) = earlier else { return None };
        let mut delta = self.clone();
        delta.count = self.count.checked_sub(earlier.count)?;
        delta.sum = (self.sum - earlier.sum).max(0.0);
        subtract_buckets(&mut delta.buckets, &earlier.buckets)?;
        Some(delta)
    }
}

fn subtract_buckets(now: &mut Buckets, earlier: &Buckets) -> Option<()> {
    match (now, earlier) {
        (Buckets::Explicit { bounds, counts }, Buckets::Explicit { bounds: old_bounds, counts: old })
            if bounds == old_bounds =>
        {
            for (count, old) in counts.iter_mut().zip(old) {
                *count = count.checked_sub(*old)?;
            }
        }
        (
            Buckets::Exponential { scale, zero_count, offset, counts },
            Buckets::Exponential { scale: old_scale, zero_count: old_zero, offset: old_offset, counts: old },
        ) => {
            *zero_count = zero_count.checked_sub(*old_zero)?;
            // Each step down in scale merges buckets in pairs.
            let steps = u32::try_from(old_scale.checked_sub(*scale)?).ok()?.min(63);
            for (index, &old) in (i64::from(*old_offset)..).zip(old).filter(|(_, old)| **old > 0) {
                let count = counts.get_mut(usize::try_from((index >> steps) - i64::from(*offset)).ok()?)?;
                *count = count.checked_sub(old)?;
            }
        }
        _ => return None,
    }
    Some(())
}
