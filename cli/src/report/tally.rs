//! Running totals for each process: what its spans add up to, and where its metrics stand.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use rocm_otel_telemetry::SpanType;
use rocm_otel_telemetry::names::{attr, metric};

use super::intervals::Intervals;
use super::otlp::{Attributes, Line, Metric, Span};

const METRICS_READ: [&str; 6] = [
    metric::KERNEL_LAUNCHES,
    metric::KERNEL_TIME,
    metric::COPY_IO,
    metric::COPY_DURATION,
    metric::API_ERRORS,
    metric::RECORDS,
];

/// All that has been read.
#[derive(Default)]
pub struct Tally {
    pub processes: BTreeMap<ProcessId, Process>,
    pub gpus: BTreeMap<GpuId, GpuFacts>,
}

/// What a process's own resource and those of its GPUs have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId {
    pub host: String,
    pub pid: Option<u64>,
    instance: String,
}

/// `hw.id` is unique only within a host.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuId {
    pub host: String,
    pub id: String,
}

#[derive(Default)]
pub struct GpuFacts {
    pub index: Option<u64>,
    pub model: String,
    pub arch: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelId {
    pub name: String,
    pub id: String,
}

/// So many operations, which took so long and moved so much.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub count: f64,
    pub seconds: f64,
    pub bytes: f64,
    /// Some of the count or the time is an estimate.
    pub estimated: bool,
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.seconds += other.seconds;
        self.bytes += other.bytes;
        self.estimated |= other.estimated;
    }
}

/// The earliest and latest of some times.
#[derive(Clone, Copy, Default)]
pub struct Extent(pub Option<(u64, u64)>);

impl Extent {
    /// A start of 0 is an absent one.
    pub fn include(&mut self, start: u64, end: u64) {
        let (first, last) = self.0.unwrap_or((u64::MAX, 0));
        if start > 0 {
            self.0 = Some((first.min(start), last.max(end).max(start)));
        }
    }
}

#[derive(Default)]
pub struct Process {
    pub service: String,
    pub span_extent: Extent,
    pub metric_extent: Extent,
    /// The spans in the files, by `rocm.span.type`.
    pub spans: BTreeMap<String, u64>,
    pub kernels: BTreeMap<KernelId, Work>,
    /// By direction.
    pub copies: BTreeMap<String, Work>,
    /// By function and error.
    pub failures: BTreeMap<(String, String), Work>,
    /// When each GPU ran each type of span, by `hw.id`.
    pub busy: BTreeMap<String, BTreeMap<SpanType, Intervals>>,
    metrics: BTreeMap<&'static str, BTreeMap<Labels, Series>>,
}

/// The attributes of a series.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    /// Empty if there is none, as in the series that takes the overflow.
    pub fn get(&self, key: &str) -> String {
        self.0.get(key).cloned().unwrap_or_default()
    }
}

/// The total of a series.
#[derive(Default)]
pub struct Series {
    time: u64,
    /// A sum's value, or a histogram's sum.
    pub value: f64,
    /// A histogram's count.
    pub count: f64,
}

impl Tally {
    pub fn add(&mut self, line: &Line) {
        for group in &line.resource_spans {
            let resource = &group.resource.attributes;
            let gpu = resource.text(attr::HW_ID);
            if !gpu.is_empty() {
                let facts = GpuFacts {
                    index: resource.integer(attr::GPU_INDEX),
                    model: resource.text(attr::HW_MODEL).into(),
                    arch: resource.text(attr::GPU_ARCH).into(),
                };
                self.gpus.insert(
                    GpuId { host: resource.text(attr::HOST_NAME).into(), id: gpu.to_string() },
                    facts,
                );
            }
            let process = self.process(resource);
            group
                .scope_spans
                .iter()
                .flat_map(|scope| &scope.spans)
                .for_each(|span| process.add_span(span, &gpu));
        }
        for group in &line.resource_metrics {
            let process = self.process(&group.resource.attributes);
            group
                .scope_metrics
                .iter()
                .flat_map(|scope| &scope.metrics)
                .for_each(|metric| process.add_metric(metric));
        }
    }

    fn process(&mut self, resource: &Attributes) -> &mut Process {
        let id = ProcessId {
            host: resource.text(attr::HOST_NAME).into(),
            pid: resource.integer(attr::PROCESS_PID),
            instance: resource.text(attr::SERVICE_INSTANCE_ID).into(),
        };
        let process = self.processes.entry(id).or_default();
        // A GPU's service name has a suffix, and serves only until the process's own is seen.
        if process.service.is_empty() || resource.text(attr::HW_ID).is_empty() {
            process.service = resource.text(attr::SERVICE_NAME).into();
        }
        process
    }
}

impl Process {
    /// The series of one metric.
    pub fn series(&self, metric: &str) -> impl Iterator<Item = (&Labels, &Series)> {
        self.metrics.get(metric).into_iter().flatten()
    }

    fn add_span(&mut self, span: &Span, gpu: &str) {
        let (start, end) = (span.start_time_unix_nano.0, span.end_time_unix_nano.0);
        let text = |key| span.attributes.text(key).into_owned();
        let type_name = text(attr::SPAN_TYPE);
        let span_type = SpanType::ALL.into_iter().find(|known| known.as_str() == type_name);
        *self.spans.entry(type_name).or_default() += 1;
        self.span_extent.include(start, end);

        let work = Work { count: 1.0, seconds: end.saturating_sub(start) as f64 / 1e9, ..Work::default() };
        match span_type {
            Some(SpanType::Kernel) => {
                let kernel = KernelId { name: span.name.to_string(), id: text(attr::KERNEL_ID) };
                *self.kernels.entry(kernel).or_default() += work;
            }
            Some(SpanType::Copy) => {
                let bytes = span.attributes.integer(attr::COPY_BYTES).unwrap_or(0) as f64;
                *self.copies.entry(text(attr::COPY_DIRECTION)).or_default() += Work { bytes, ..work };
            }
            Some(SpanType::Api) if !text(attr::ERROR_TYPE).is_empty() => {
                *self.failures.entry((span.name.to_string(), text(attr::ERROR_TYPE))).or_default() += work;
            }
            _ => {}
        }
        if let Some(span_type @ (SpanType::Kernel | SpanType::Copy | SpanType::Fill)) = span_type {
            self.busy.entry(gpu.to_owned()).or_default().entry(span_type).or_default().add(start, end);
        }
    }

    fn add_metric(&mut self, metric: &Metric) {
        let Some(name) = METRICS_READ.into_iter().find(|name| *name == metric.name) else { return };
        for points in [&metric.sum, &metric.histogram, &metric.exponential_histogram].into_iter().flatten() {
            for point in &points.data_points {
                let labels = point.attributes.iter().map(|(key, value)| (key.to_owned(), value.into_owned()));
                let series =
                    self.metrics.entry(name).or_default().entry(Labels(labels.collect())).or_default();
                let (time, value, count) = (point.time_unix_nano.0, point.value(), point.count.0 as f64);
                self.metric_extent.include(point.start_time_unix_nano.0, time);
                if points.are_deltas() {
                    series.value += value;
                    series.count += count;
                } else if time >= series.time {
                    *series = Series { time, value, count };
                }
            }
        }
    }
}
