//! The kernel metrics as each reader gets them: in full for files, and in few series for an endpoint.

use rocm_otel_config::{Settings, Signal};
use rocm_otel_model::{Histogram, Number, Point};

use super::histogram::Sample;
use super::kernel_series::{KernelSeries, Key, Limit};
use crate::gpus::Gpus;
use crate::reader::{PerReader, Reader};

/// With a quarter in reserve, 500 kernels all get their two counters, and leave half of 2,000 series.
const ENDPOINT_COUNTERS: Limit = Limit::NamesPerGpu(700);
/// A histogram is about twenty series where each bucket is one.
const ENDPOINT_HISTOGRAMS: Limit = Limit::NamesPerGpu(20);

#[derive(Default)]
pub(super) struct Points {
    pub(super) launches: Vec<Point<Number>>,
    pub(super) time: Vec<Point<Number>>,
    pub(super) duration: Vec<Point<Histogram>>,
}

pub(crate) struct Kernels {
    series: PerReader<Option<KernelSeries>>,
    /// Where the endpoint gets histograms of fewer kernels than counters.
    endpoint_histograms: Option<KernelSeries>,
}

impl Kernels {
    pub(super) fn new(settings: &Settings) -> Self {
        let new = |limit| KernelSeries::new(limit, settings.histogram_aggregation);
        let (has_endpoint, given) =
            (settings.export.endpoints[Signal::Metrics].is_some(), Limit::Series(settings.series_limit));
        let mut files = (settings.export.output.is_some() || !has_endpoint).then(|| new(given));
        let endpoint =
            has_endpoint.then(|| new(if settings.has_series_limit { given } else { ENDPOINT_COUNTERS }));
        let mut endpoint_histograms =
            (has_endpoint && !settings.has_series_limit).then(|| new(ENDPOINT_HISTOGRAMS));
        files.iter_mut().for_each(|series| series.has_full_names = true);
        endpoint_histograms.iter_mut().for_each(|series| series.ends_idle_series = true);
        Self { series: PerReader::from_array([files, endpoint]), endpoint_histograms }
    }

    pub(crate) fn has_reader(&self, reader: Reader) -> bool {
        self.series[reader].is_some()
    }

    pub(super) fn launched(&mut self, key: Key, since: u64, launches: u64) {
        for series in self.series.values_mut().flatten() {
            series.launched(key, since, launches);
        }
    }

    pub(super) fn ran(&mut self, key: Key, since: u64, sample: Sample) {
        let all = self.series.values_mut().chain([&mut self.endpoint_histograms]);
        all.flatten().for_each(|series| series.ran(key, since, sample));
    }

    pub(super) fn points(&mut self, (gpus, now): (&Gpus, u64), reader: Reader, last: bool) -> Points {
        let Some(series) = &mut self.series[reader] else { return Points::default() };
        series.admit(gpus, now, last);
        let (launches, time) = series.counters();
        let duration = match self.endpoint_histograms.as_mut().filter(|_| reader == Reader::Endpoint) {
            Some(fewer) => {
                fewer.admit(gpus, now, last);
                fewer.histograms(reader)
            }
            None => series.histograms(reader),
        };
        Points { launches, time, duration }
    }
}
