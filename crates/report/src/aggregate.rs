//! Aggregates the lines of the files by process. Of a single span, only its interval on a GPU or its time as a
//! collective is kept once its process's recording has been analysed.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use rocm_otel_import::otlp::{self, Attributes, Line, Span};
use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{Outcome, SpanType};
use serde::Serialize;

use crate::diff::{Samples, Subject};
use crate::domains::WorkKey;
use crate::intervals::{Extent, Intervals};
use crate::ranks::Participation;
use crate::recording::{Linked, Recording};
use crate::series::Metrics;
use crate::totals::SpanTotals;
use crate::usage::Gpus;
use crate::{idle, slowest};

/// The types of span that a GPU executes.
pub const GPU_WORK: [SpanType; 3] = [SpanType::Kernel, SpanType::Copy, SpanType::Fill];

pub type Processes = BTreeMap<ProcessId, Process>;

/// All that has been read.
#[derive(Default)]
pub struct Aggregator {
    pub processes: Processes,
    pub gpus: Gpus,
    /// The full name of each kernel, by `rocm.kernel.id`.
    pub kernel_names: HashMap<String, String>,
    /// The process that wrote each set of files, by [`otlp::common_stem`].
    process_by_stem: HashMap<PathBuf, ProcessId>,
    /// Each process's id, by that id without its rank.
    by_instance: HashMap<ProcessId, ProcessId>,
    /// The stem of the files whose spans are being recorded.
    recorded_stem: PathBuf,
    /// Only a comparison needs these.
    pub samples: Option<Samples>,
}

/// What a process's own resource and those of its GPUs have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct ProcessId {
    pub rank: Option<u64>,
    pub host: String,
    pub pid: Option<u64>,
    pub instance_id: String,
}

impl ProcessId {
    pub fn of(resource: &Attributes) -> Self {
        Self {
            rank: resource.integer(attr::RANK),
            host: resource.text(attr::HOST_NAME).into(),
            pid: resource.integer(attr::PROCESS_PID),
            instance_id: resource.text(attr::SERVICE_INSTANCE_ID).into(),
        }
    }
}

#[derive(Default)]
pub struct Process {
    pub service: String,
    pub job: String,
    pub world_size: Option<u64>,
    pub span_extent: Extent,
    /// The spans in the files, by `rocm.span.type`.
    pub spans: BTreeMap<String, u64>,
    pub span_totals: BTreeMap<WorkKey, SpanTotals>,
    /// By function and error.
    pub failures: BTreeMap<(String, String), f64>,
    /// When each GPU ran each type of span, by `hw.id`.
    pub busy: BTreeMap<String, BTreeMap<SpanType, Intervals>>,
    pub metrics: Metrics,
    pub participation: Participation,
    recording: Recording,
    pub slow: slowest::Found,
    /// By `hw.id`.
    pub idle: BTreeMap<String, idle::Tally>,
    /// One of its files is truncated or corrupt, or its last lines could not be written.
    damaged: bool,
    /// At least how many kernels it launched, if it has left a file of last launches.
    launched: Option<u64>,
}

impl Aggregator {
    pub fn with_samples() -> Self {
        Self { samples: Some(Samples::default()), ..Self::default() }
    }

    pub fn add(&mut self, path: &Path, line: &Line) {
        let (stem, mut is_full) = (otlp::common_stem(path), false);
        if !line.resource_spans.is_empty() && stem != self.recorded_stem {
            self.analyse_recordings();
            self.recorded_stem = stem;
        }
        for group in &line.resource_spans {
            let resource = &group.resource.attributes;
            let gpu = resource.text(attr::HW_ID);
            if !gpu.is_empty() {
                self.gpus.describe(resource);
                group.spans().for_each(|span| self.record_kernel(&span.attributes));
            }
            let process = self.process(path, resource, false);
            group.spans().for_each(|span| process.add_span(span, &gpu));
            is_full |= process.recording.is_full();
        }
        if is_full {
            self.analyse_recordings();
        }
        for group in &line.resource_metrics {
            for metric in group.metrics().filter(|metric| metric.name == metric::KERNEL_LAUNCHES) {
                metric.points().for_each(|(point, _)| self.record_kernel(&point.attributes));
            }
            let process = self.process(path, &group.resource.attributes, true);
            for metric in group.metrics() {
                process.metrics.add(metric);
                process.participation.add_metric(metric);
            }
        }
        for group in &line.resource_profiles {
            self.process(path, &group.resource.attributes, false);
        }
    }

    /// Draws what can be learned from the spans that have been recorded, and drops them.
    pub fn analyse_recordings(&mut self) {
        for process in self.processes.values_mut().filter(|it| !it.recording.is_empty()) {
            let recording = Linked::new(std::mem::take(&mut process.recording), process.skips_gpu_work());
            process.slow.add(&recording, |name, duration| {
                self.samples.iter_mut().for_each(|samples| samples.add(Subject::Step, name, duration));
            });
            idle::add(&mut process.idle, &recording);
            self.samples.iter_mut().for_each(|samples| samples.add_operations(&recording));
        }
    }

    /// Notes that the process that wrote `path` has lost some of its lines.
    pub fn mark_damaged(&mut self, path: &Path) {
        if let Some(process) =
            self.process_by_stem.get(&otlp::common_stem(path)).and_then(|id| self.processes.get_mut(id))
        {
            process.damaged = true;
        }
    }

    /// Records that a process ended after launching this many `kernels`. It may have written no telemetry.
    pub fn record_end(&mut self, id: &ProcessId, service: &str, kernels: u64, is_unwritten: bool) {
        let new = || Process { service: service.to_owned(), ..Process::default() };
        let id = self.identify(id.clone(), false);
        let process = self.processes.entry(id).or_insert_with(new);
        process.launched = process.launched.max(Some(kernels));
        process.damaged |= is_unwritten;
    }

    fn record_kernel(&mut self, attributes: &Attributes) {
        let id = attributes.text(attr::KERNEL_ID);
        if !id.is_empty() && !self.kernel_names.contains_key(&*id) {
            self.kernel_names.insert(id.into(), attributes.text(attr::KERNEL_NAME).into());
        }
    }

    /// A process may be given its rank while it runs, and remains one process. It is known by the rank in its latest
    /// metrics, which `is_latest` says that `id` comes from.
    fn identify(&mut self, id: ProcessId, is_latest: bool) -> ProcessId {
        if id.instance_id.is_empty() {
            return id;
        }
        let known =
            self.by_instance.entry(ProcessId { rank: None, ..id.clone() }).or_insert_with(|| id.clone());
        if *known != id && (is_latest || known.rank.is_none()) {
            let old = std::mem::replace(known, id.clone());
            self.process_by_stem.values_mut().filter(|it| **it == old).for_each(|it| *it = id.clone());
            if let Some(process) = self.processes.remove(&old) {
                self.processes.insert(id, process);
            }
        }
        known.clone()
    }

    fn process(&mut self, path: &Path, resource: &Attributes, is_latest: bool) -> &mut Process {
        let id = self.identify(ProcessId::of(resource), is_latest);
        self.process_by_stem.insert(otlp::common_stem(path), id.clone());
        let process = self.processes.entry(id).or_default();
        // A GPU's service name has a suffix, so it is used only until the process's own is seen.
        if process.service.is_empty() || resource.text(attr::HW_ID).is_empty() {
            process.service = resource.text(attr::SERVICE_NAME).into();
            process.job = resource.text(attr::JOB_ID).into();
            process.world_size = resource.integer(attr::WORLD_SIZE);
        }
        process
    }
}

impl Process {
    /// Whether `rocm.otel.records` counts records of this type that are not among the spans in the files.
    pub fn is_sampled(&self, span_type: &str) -> bool {
        let (exported, launches) = (Outcome::Exported.as_str(), self.metrics.total(metric::KERNEL_LAUNCHES));
        // Kernels in flight when the process died are counted as launches, but not in `rocm.otel.records`.
        let is_in_flight = span_type == SpanType::Kernel.as_str() && self.launched.is_some();
        let mut lines =
            self.metrics.series(metric::RECORDS).filter(|line| line.label(attr::SPAN_TYPE) == span_type);
        lines.any(|line| {
            line.value > if line.label(attr::OUTCOME) == exported { self.in_files(span_type) } else { 0.0 }
        }) || (is_in_flight && launches > self.in_files(span_type))
    }

    /// Whether some of its GPU work never became spans. The metrics tell that before any span has been read.
    pub fn skips_gpu_work(&self) -> bool {
        self.metrics.series(metric::RECORDS).any(|line| {
            line.value > 0.0
                && line.label(attr::OUTCOME) != Outcome::Exported.as_str()
                && GPU_WORK.iter().any(|it| it.as_str() == line.label(attr::SPAN_TYPE))
        })
    }

    /// At least how many of the kernels that it launched are in none of the report's figures.
    pub fn missing_kernels(&self) -> u64 {
        let kernel = SpanType::Kernel.as_str();
        let by_metrics = self.is_sampled(kernel) && self.metrics.has(metric::KERNEL_LAUNCHES);
        let shown =
            if by_metrics { self.metrics.total(metric::KERNEL_LAUNCHES) } else { self.in_files(kernel) };
        self.launched.unwrap_or(0).saturating_sub(shown as u64)
    }

    /// Whether the files lack something that the process wrote, or end before it did.
    pub fn is_cut_off(&self) -> bool {
        let mut lines = self.metrics.series(metric::RECORDS);
        self.damaged
            || self.missing_kernels() > 0
            || lines.any(|line| {
                line.label(attr::OUTCOME) == Outcome::Exported.as_str()
                    && line.value > self.in_files(line.label(attr::SPAN_TYPE))
            })
    }

    fn in_files(&self, span_type: &str) -> f64 {
        self.spans.get(span_type).map_or(0.0, |&count| count as f64)
    }

    fn add_span(&mut self, span: &Span, gpu: &str) {
        let (start, end) = span.times();
        let span_type = span.attributes.text(attr::SPAN_TYPE);
        *entry_mut(&mut self.spans, &span_type) += 1;
        self.span_extent.include(start, end);
        self.participation.add_span(span, &span_type);
        self.recording.add(span, &span_type, gpu);
        if let Some(key) = WorkKey::of(span, &span_type) {
            let error = span.attributes.text(attr::ERROR_TYPE);
            if !error.is_empty() {
                *self.failures.entry((span.name.to_string(), error.into())).or_default() += 1.0;
            }
            self.span_totals.entry(key).or_default().add(span);
        }
        if let Some(span_type) = GPU_WORK.into_iter().find(|known| known.as_str() == span_type) {
            entry_mut(&mut self.busy, gpu).entry(span_type).or_default().add(start, end);
        }
    }
}

/// The entry for `key`, which is copied only if it is new.
pub fn entry_mut<'a, V: Default>(map: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), V::default());
    }
    map.get_mut(key).expect("the key is in the map")
}
