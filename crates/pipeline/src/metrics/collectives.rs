//! The counts, times and bandwidths of collectives.

use rocm_otel_config::HistogramAggregation;
use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{Attributes, Communicator, Data, Exemplar, Metric, Number, Pattern};

use super::histogram::{Durations, Sample};
use super::series::Series;
use crate::gpus::{Gpu, Gpus};
use crate::reader::Reader;

/// The values of `rocm.collective.size`. Each bucket reaches sixteen times as far as the last.
const SIZES: [&str; 7] = ["4KiB", "64KiB", "1MiB", "16MiB", "256MiB", "4GiB", "larger"];
/// Bytes a second, closest around the speeds of networks and of links between GPUs.
const BANDWIDTHS: &[f64] =
    &[1e6, 1e7, 1e8, 3e8, 1e9, 3e9, 1e10, 2e10, 4e10, 7e10, 1e11, 2e11, 3e11, 5e11, 1e12];

/// A communicator, a pattern and a size in bytes.
pub(crate) type Kind = (Communicator, Pattern, Option<u64>);
type Key = (Communicator, Pattern, Option<&'static str>);

fn key((communicator, pattern, bytes): Kind) -> Key {
    let bucket = |bytes: u64| (bytes.saturating_sub(1) >> 8).max(1).ilog2() as usize / 4;
    (communicator, pattern, bytes.and_then(|bytes| SIZES.get(bucket(bytes)).or(SIZES.last()).copied()))
}

fn describe(point: &mut Attributes, (communicator, pattern, size): Key) {
    communicator.describe(point);
    point.set(attr::COLLECTIVE_OPERATION, pattern.as_str());
    point.set_some(attr::COLLECTIVE_SIZE, size);
}

pub(crate) struct CollectiveMetrics {
    /// Calls and bytes.
    totals: Series<Key, (u64, u64)>,
    /// Durations and bandwidths.
    runs: Series<Key, (Durations, Durations)>,
}

impl CollectiveMetrics {
    pub(super) fn new(limit: usize, aggregation: HistogramAggregation) -> Self {
        let runs = (Durations::new(aggregation), Durations::with_bounds(aggregation, BANDWIDTHS));
        Self { totals: Series::new(limit, (0, 0), describe), runs: Series::new(limit, runs, describe) }
    }

    pub(crate) fn called(&mut self, at: (&Gpus, u64), gpu: Option<Gpu>, kind: Kind) {
        let (calls, bytes) = self.totals.entry(at, gpu, key(kind));
        (*calls, *bytes) = (*calls + 1, bytes.saturating_add(kind.2.unwrap_or(0)));
    }

    pub(crate) fn ran(&mut self, at: (&Gpus, u64), gpu: Gpu, kind: Kind, sample: Sample, speed: Option<f64>) {
        let (durations, bandwidths) = self.runs.entry(at, Some(gpu), key(kind));
        durations.record(sample);
        if let Some(value) = speed {
            let exemplar = sample.exemplar.map(|exemplar| Exemplar { value, ..exemplar });
            bandwidths.record(Sample { seconds: value, exemplar, ..sample });
        }
    }

    pub(crate) fn forget(&mut self, gone: &[Communicator]) {
        self.totals.retain(|(communicator, ..)| !gone.contains(communicator));
        self.runs.retain(|(communicator, ..)| !gone.contains(communicator));
    }

    #[rustfmt::skip]
    pub(crate) fn collect(&mut self, gpus: &Gpus, reader: Reader) -> [Metric; 4] {
        [
            Metric::new(metric::COLLECTIVE_CALLS, "{collective}", "Collectives, sends and receives; exact",
                Data::Counter(self.totals.points(gpus, |(calls, _)| Some(Number::from(*calls))))),
            Metric::new(metric::COLLECTIVE_IO, "By", "The size of collectives, sends and receives; exact",
                Data::Counter(self.totals.points(gpus, |(_, bytes)| Some(Number::from(*bytes))))),
            Metric::new(metric::COLLECTIVE_DURATION, "s", "How long a collective's kernel ran, waits for peers included; exact",
                Data::Histogram(self.runs.points(gpus, |(durations, _)| durations.snapshot(reader)))),
            Metric::new(metric::COLLECTIVE_BUS_BANDWIDTH, "By/s", "A collective's bus bandwidth over its kernel's time; exact",
                Data::Histogram(self.runs.points(gpus, |(_, bandwidths)| bandwidths.snapshot(reader)))),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_in_the_smallest_bucket_that_holds_it() {
        let communicator = Communicator { id: 1, rank: 0, size: None };
        let bucket = |bytes| key((communicator, Pattern::Send, Some(bytes))).2.unwrap();
        let sizes =
            [0, 4 << 10, (4 << 10) + 1, 64 << 10, 1 << 20, (1 << 20) + 1, 4 << 30, (4 << 30) + 1, u64::MAX];
        let buckets = ["4KiB", "4KiB", "64KiB", "64KiB", "1MiB", "16MiB", "4GiB", "larger", "larger"];
        assert_eq!(sizes.map(bucket), buckets);
    }
}
