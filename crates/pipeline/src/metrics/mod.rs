//! The metrics that records feed, cumulative since the process began.

mod collectives;
mod counters;
mod gaps;
mod histogram;
mod kernel_series;
mod kernels;
mod memory;
mod series;
mod steps;

use rocm_otel_config::{ExemplarFilter, Settings, Signal};
use rocm_otel_kernel_name::{KernelName, Namer};
use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{
    Allocation, Arguments, Attributes, Call, CounterKey, Data, Device, Direction, Exemplar, Memory, Metric,
    Number, Outcome, Point, RecordCounts, Repair, SECOND, SpanRef, Symbol, Work,
};

use self::collectives::CollectiveMetrics;
pub(crate) use self::counters::CounterValues;
use self::counters::Counters;
use self::gaps::Gaps;
use self::histogram::{Durations, Sample};
use self::kernels::Kernels;
use self::memory::{Allocations, Pool};
use self::series::Series;
use self::steps::StepMetrics;
pub(crate) use self::steps::{PhaseTotals, QUEUE, phase_label};
use crate::clock::seconds;
use crate::gpus::{Gpu, Gpus};
use crate::ids::is_exported;
use crate::reader::Reader;
use crate::size::{SPAN_BYTES, Size};

pub(crate) struct Metrics {
    pub(crate) gpus: Gpus,
    /// The records that will not become spans.
    pub(crate) counts: RecordCounts,
    /// The wall time at which counting began.
    pub(crate) start: u64,
    /// How long a series that has ended is still sent, since a later snapshot may replace an earlier one.
    pub(crate) linger: u64,
    /// The wall time after which the records that now come were made. New series begin then.
    pub(crate) since: u64,
    pub(crate) gaps: Gaps,
    pub(crate) namer: Namer,
    pub(crate) counters: Counters,
    pub(crate) collectives: CollectiveMetrics,
    /// Whether a copy without a size counts as a repair. Some formats of recordings have no sizes at all.
    pub(crate) counts_unsized: bool,

    exemplars: bool,
    calls: Series<Symbol, u64>,
    errors: Series<(Symbol, Symbol), u64>,
    graph_launches: Series<(), u64>,
    copied: Series<Option<Direction>, u64>,
    repairs: Series<Repair, u64>,
    queue_delay: Series<(), Durations>,
    copy_duration: Series<Option<Direction>, Durations>,
    sync_duration: Series<Symbol, Durations>,
    steps: StepMetrics,
    pub(crate) kernels: Kernels,
    pub(crate) allocations: Allocations,
    /// The sum of `rocm.kernel.launches`.
    pub(crate) launched: u64,
}

impl Metrics {
    pub(crate) fn new(settings: &Settings, gpus: Gpus, since: u64) -> Self {
        let (limit, aggregation) = (settings.series_limit, settings.histogram_aggregation);
        let durations = || Durations::new(aggregation);
        let function = |point: &mut Attributes, name: Symbol| point.set(attr::API_NAME, name.as_str());
        let direction = |point: &mut Attributes, direction| {
            point.set(attr::COPY_DIRECTION, Direction::name(direction));
        };
        let interval = match settings.export.endpoints[Signal::Metrics] {
            Some(_) => settings.endpoint_metric_interval,
            None => settings.metric_interval,
        };
        Self {
            gpus,
            counts: RecordCounts::default(),
            start: since,
            linger: (6 * interval.as_nanos() as u64).max(5 * SECOND),
            since,
            gaps: Gaps::default(),
            namer: Namer::new(&settings.kernel_categories),
            counters: Counters::new(limit),
            collectives: CollectiveMetrics::new(limit, aggregation),
            counts_unsized: true,
            exemplars: settings.exemplar_filter != ExemplarFilter::AlwaysOff,
            calls: Series::new(limit, 0, function),
            errors: Series::new(limit, 0, |point, (function, status)| {
                point.set(attr::API_NAME, function.as_str());
                point.set(attr::ERROR_TYPE, status.as_str());
            }),
            graph_launches: Series::new(usize::MAX, 0, |_, ()| {}),
            copied: Series::new(limit, 0, direction),
            repairs: Series::new(limit, 0, |point, repair| point.set(attr::REPAIR, repair.as_str())),
            queue_delay: Series::new(usize::MAX, durations(), |_, ()| {}),
            copy_duration: Series::new(limit, durations(), direction),
            sync_duration: Series::new(limit, durations(), function),
            steps: StepMetrics::new(limit, aggregation),
            kernels: Kernels::new(settings),
            allocations: Allocations::default(),
            launched: 0,
        }
    }

    /// A kernel's name, unless there was no room for it.
    fn name(&self, kernel: Symbol) -> Option<&'static KernelName> {
        (kernel != Symbol::overflow()).then(|| kernel.kernel(&self.namer))
    }

    pub(crate) fn name_of(&self, work: Work) -> Option<&'static KernelName> {
        if let Work::Kernel(kernel) = work { Some(kernel.kernel(&self.namer)) } else { None }
    }

    pub(crate) fn kernel_of(&self, call: &Call) -> Option<&'static KernelName> {
        let Arguments::Launch { kernel, .. } = call.arguments else { return None };
        Some(kernel?.kernel(&self.namer))
    }

    /// The most that the span of a kernel, or else of other GPU work, takes of its trace.
    pub(crate) fn span_size(&self, kernel: Option<&KernelName>) -> Size {
        let added =
            |name: &KernelName| (name.full.len() + name.short.len()) as u32 + self.counters.span_bytes;
        Size::one(SPAN_BYTES + kernel.map_or(0, added))
    }

    /// A measurement of a duration, with `span` as its exemplar unless that is held.
    pub(crate) fn sample(&self, (start, end): (u64, u64), weight: u32, span: Option<SpanRef>) -> Sample {
        let value = seconds(end - start);
        let exemplar =
            |SpanRef { trace_id, span_id }| Exemplar { value, time_unix_ns: end, trace_id, span_id };
        Sample {
            seconds: value,
            weight,
            exemplar: span.filter(|it| self.exemplars && is_exported(it)).map(exemplar),
        }
    }

    /// Adds to a total that a source keeps.
    pub(crate) fn count(&mut self, key: CounterKey, amount: u64) {
        let (work, device, times) = match key {
            CounterKey::Calls(function) => return self.called(function, amount),
            CounterKey::Errors(function, status) => return self.failed(function, status, amount),
            CounterKey::Skipped(span_type) => return self.counts[(span_type, Outcome::Skipped)] += amount,
            CounterKey::Lost(span_type) => return self.counts[(span_type, Outcome::Lost)] += amount,
            CounterKey::Dropped => return self.repaired(Repair::DroppedRecord, amount),
            CounterKey::Repaired(repair) => return self.repaired(repair, amount),
            CounterKey::Launches(kernel, device) => (Work::Kernel(kernel), device, amount),
            CounterKey::CopiedBytes(direction, device) => {
                (Work::Copy { bytes: Some(amount), direction }, device, 1)
            }
        };
        let gpu = self.gpus.find(device);
        self.queued(work, gpu, times);
    }

    pub(crate) fn called(&mut self, function: Symbol, calls: u64) {
        if function == Symbol::overflow() {
            self.repaired(Repair::NameOverflow, calls);
        }
        *self.calls.entry((&self.gpus, self.since), None, function) += calls;
    }

    pub(crate) fn failed(&mut self, function: Symbol, status: Symbol, calls: u64) {
        *self.errors.entry((&self.gpus, self.since), None, (function, status)) += calls;
    }

    pub(crate) fn replayed(&mut self, device: Device) {
        let gpu = self.gpus.find(device);
        *self.graph_launches.entry((&self.gpus, self.since), Some(gpu), ()) += 1;
    }

    /// A count of 0 creates no series.
    pub(crate) fn repaired(&mut self, repair: Repair, records: u64) {
        if records > 0 {
            *self.repairs.entry((&self.gpus, self.since), None, repair) += records;
        }
    }

    /// Counts `work` as queued so many `times`.
    pub(crate) fn queued(&mut self, work: Work, gpu: Gpu, times: u64) {
        match work {
            Work::Kernel(kernel) => {
                self.launched += times;
                let name = self.name(kernel);
                if name.is_none() {
                    self.repaired(Repair::NameOverflow, times);
                }
                self.kernels.launched((name, gpu), self.since, times);
            }
            Work::Copy { bytes: Some(bytes), direction } => {
                let copied = self.copied.entry((&self.gpus, self.since), Some(gpu), direction);
                *copied = copied.saturating_add(bytes.saturating_mul(times));
            }
            Work::Copy { bytes: None, .. } if self.counts_unsized => {
                self.repaired(Repair::UnsizedCopy, times)
            }
            Work::Copy { bytes: None, .. } | Work::Fill { .. } => {}
        }
    }

    pub(crate) fn ran(&mut self, work: Work, gpu: Gpu, sample: Sample) {
        match work {
            Work::Kernel(kernel) => self.kernels.ran((self.name(kernel), gpu), self.since, sample),
            Work::Copy { direction, .. } => {
                self.copy_duration.entry((&self.gpus, self.since), Some(gpu), direction).record(sample)
            }
            Work::Fill { .. } => {}
        }
    }

    /// Records what hardware counters measured of a kernel, or else of the whole GPU.
    pub(crate) fn counted(
        &mut self,
        kernel: Option<Symbol>,
        device: Device,
        values: Vec<(Symbol, f64)>,
    ) -> CounterValues {
        let (kernel, gpu) = (kernel.map(|kernel| kernel.kernel(&self.namer)), self.gpus.find(device));
        let (values, unused) = self.counters.record((&self.gpus, self.since), kernel, gpu, values);
        self.repaired(Repair::UnusableCounter, unused);
        values
    }

    pub(crate) fn delayed(&mut self, gpu: Gpu, sample: Sample) {
        self.queue_delay.entry((&self.gpus, self.since), Some(gpu), ()).record(sample);
    }

    pub(crate) fn waited(&mut self, function: Symbol, sample: Sample) {
        self.sync_duration.entry((&self.gpus, self.since), None, function).record(sample);
    }

    pub(crate) fn allocated(&mut self, Allocation { address, bytes, memory, device, time }: Allocation) {
        let gpu = (memory != Memory::Host).then(|| self.gpus.find(device));
        self.allocations.allocated(address, bytes, (gpu, memory), time);
    }

    pub(crate) fn end_tick(&mut self) {
        self.apply_allocations();
        self.allocations.end_tick();
    }

    fn apply_allocations(&mut self) {
        let untracked = self.allocations.apply();
        self.repaired(Repair::UntrackedAllocation, untracked);
    }

    /// Every metric, even if it has no series.
    pub(crate) fn collect(&mut self, reader: Reader, last: bool) -> Vec<Metric> {
        self.apply_allocations();
        let gpus = &self.gpus;
        let total = |count: &mut u64| Some(Number::from(*count));
        let spread = |durations: &mut Durations| durations.snapshot(reader);
        let kernels = self.kernels.points((gpus, self.since), reader, last);
        let of_pool = |((gpu, memory), bytes): (Pool, u64)| {
            let point = gpus.point(gpu).with(attr::MEMORY_TYPE, memory.as_str());
            Point::new(point, Number::Int(bytes as i64))
        };
        use Data::{Counter, Histogram, UpDownCounter};
        #[rustfmt::skip]
        let of_calls = [
            Metric::new(metric::API_CALLS, "{call}", "Calls into the runtime; exact",
                Counter(self.calls.points(gpus, total))),
            Metric::new(metric::API_ERRORS, "{call}", "Calls that failed; exact",
                Counter(self.errors.points(gpus, total))),
            Metric::new(metric::KERNEL_LAUNCHES, "{launch}", "Kernels launched, in graphs too; exact",
                Counter(kernels.launches)),
            Metric::new(metric::KERNEL_TIME, "s", "Time that kernels ran; estimated from weighted samples",
                Counter(kernels.time)),
            Metric::new(metric::KERNEL_DURATION, "s", "How long a kernel ran; weighted samples",
                Histogram(kernels.duration)),
            Metric::new(metric::GRAPH_LAUNCHES, "{launch}", "Graphs replayed; exact",
                Counter(self.graph_launches.points(gpus, total))),
            Metric::new(metric::QUEUE_DELAY, "s", "Time from a kernel's launch to its start; weighted samples",
                Histogram(self.queue_delay.points(gpus, spread))),
            Metric::new(metric::COPY_IO, "By", "Bytes copied; exact",
                Counter(self.copied.points(gpus, total))),
            Metric::new(metric::COPY_DURATION, "s", "How long a copy ran; weighted samples",
                Histogram(self.copy_duration.points(gpus, spread))),
            Metric::new(metric::SYNC_DURATION, "s", "How long a call waited for the GPU; weighted samples",
                Histogram(self.sync_duration.points(gpus, spread))),
            Metric::new(metric::MEMORY_USAGE, "By", "Memory that this process has allocated and not freed",
                UpDownCounter(self.allocations.held().map(of_pool).collect())),
            Metric::new(metric::UNVERIFIED_MEMORY, "By", "The part of rocm.memory.usage that may have been freed while tracing was paused",
                UpDownCounter(self.allocations.unverified().map(of_pool).collect())),
        ];
        let paused = (self.gaps.total() > 0)
            .then(|| Point::new(Attributes::default(), Number::Float(seconds(self.gaps.total()))));
        #[rustfmt::skip]
        let others = [
            Metric::new(metric::PAUSED_TIME, "s", "Time for which another profiler had the calls, and nothing was counted",
                Counter(paused.into_iter().collect())),
            Metric::new(metric::REPAIRS, "{record}", "Records that could not be used as they came",
                Counter(self.repairs.points(gpus, total))),
        ];
        let is_withheld = self.gaps.withhold_totals(reader) && !last;
        of_calls
            .into_iter()
            .filter(|_| !is_withheld)
            .chain(self.steps.collect(gpus, reader))
            .chain(others)
            .chain(self.counters.collect(gpus))
            .collect()
    }
}
