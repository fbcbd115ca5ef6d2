//! All the settings, with their variables and defaults.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::reader::{Reader, standard};
use crate::tracestate::Sampling;
use crate::{
    Detail, DeviceMetrics, ExemplarFilter, ExportSettings, GpuService, HistogramAggregation, Invalid,
    LogLevel, Problem, Source, Stacks, TraceParent, lists, parse_duration, quantity, tracestate, var,
};

/// Everything that the environment says. No duration exceeds [`MAX_DURATION`](crate::MAX_DURATION).
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Where telemetry goes.
    pub export: ExportSettings,
    /// The library is to do nothing at all.
    pub disabled: bool,
    /// How much the library says on stderr.
    pub log_level: LogLevel,
    /// From `OTEL_SERVICE_NAME`, or else from the resource attributes.
    pub service_name: Option<String>,
    /// The user's resource attributes, with distinct keys and without `service.name`.
    pub resource_attributes: Vec<(String, String)>,
    /// The time between exports of spans; at least 1 ms.
    pub schedule_delay: Duration,
    /// The time between exports of metrics to an endpoint; at least 1 ms.
    pub endpoint_metric_interval: Duration,
    /// The same for files, and never longer.
    pub metric_interval: Duration,
    /// The same while there is new work. Unless the user has set an interval it is short, since metrics are
    /// the only record of what is not sampled, and a signal may end the process at any time.
    pub busy_metric_interval: Duration,
    /// The kind of histogram.
    pub histogram_aggregation: HistogramAggregation,
    /// Which measurements may become exemplars.
    pub exemplar_filter: ExemplarFilter,
    /// Which traces are wanted: those that begin here, and that of `parent`.
    pub sampler: Sampler,
    /// Which of the application's own spans are.
    pub span_sampler: Sampler,
    /// How much is recorded.
    pub detail: Detail,
    /// Where records come from.
    pub source: Source,
    /// Which frames the stacks of calls have.
    pub stacks: Stacks,
    /// The share of wall time, from 0 to 1, that timing everything may take under [`Detail::Auto`]. Stacks may too.
    pub overhead: f64,
    /// The most bytes of spans that are held in case their step or request turns out to be slow.
    pub tail_memory: u64,
    /// Whether calls of the HSA runtime are traced.
    pub hsa_calls: bool,
    /// The hardware counters that are read for whole devices; none if there are `kernel_counters`.
    pub counters: Vec<String>,
    /// Those that are read for single kernels.
    pub kernel_counters: Vec<String>,
    /// Parts of symbols. Unless it is empty, only the kernels that have one are counted.
    pub kernel_filter: Vec<String>,
    /// Spans a second under [`Detail::Auto`]; may be 0.
    pub span_budget: u32,
    /// Spans allowed before the budget applies; may be 0.
    pub span_burst: u32,
    /// The share of steps, past the first few, whose calls and kernels are exported. By default it follows the
    /// span budget.
    pub step_ratio: Option<f64>,
    /// The share of collectives, past the first of each kind, that all their ranks export.
    pub collective_ratio: f64,
    /// Whether RCCL is made to load the library as its profiler plugin.
    pub rccl_plugin: bool,
    /// How long a wait lasts before it is reported as a hang; never zero.
    pub hang_timeout: Option<Duration>,
    /// Series for each metric; at least 1.
    pub series_limit: usize,
    /// Whether the user has set it. If not, an endpoint gets fewer series of kernels.
    pub has_series_limit: bool,
    /// How long the process's exit may be delayed.
    pub exit_timeout: Duration,
    /// The least that counts as a slow call, step or request.
    pub slow_threshold: Duration,
    /// How long everything is captured after a slow call; never zero.
    pub capture_on_slow: Option<Duration>,
    /// The file that is watched for commands.
    pub control_file: Option<PathBuf>,
    /// How a GPU's `service.name` extends its process's.
    pub gpu_service: GpuService,
    /// The user's rules, in order: a category, and a substring of the names that belong to it.
    pub kernel_categories: Vec<(String, String)>,
    /// Whether this process reports its devices' own metrics.
    pub device_metrics: DeviceMetrics,
    /// The span under which the process was started.
    pub parent: Option<TraceParent>,
}

/// `OTEL_TRACES_SAMPLER` with its argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// Where there is a parent, its decision stands.
    pub parent_based: bool,
    /// The share of other traces that is wanted, from 0 to 1.
    pub ratio: f64,
}

impl Sampler {
    /// The threshold of the spans that are kept under a parent whose own is `parent`.
    pub fn threshold_under(self, parent: Option<u64>) -> Option<u64> {
        parent.map(|its| if self.parent_based { its } else { its.max(self.threshold()) })
    }

    /// The least 56-bit randomness that `ratio` keeps; 2^56 if it keeps nothing.
    pub fn threshold(self) -> u64 {
        const RANGE: u64 = 1 << 56;
        RANGE - (self.ratio.clamp(0.0, 1.0) * RANGE as f64).round() as u64
    }
}

impl Default for Sampler {
    fn default() -> Self {
        Self { parent_based: true, ratio: 1.0 }
    }
}

impl Default for Settings {
    /// The settings of an empty environment.
    fn default() -> Self {
        Self::read(|_| None).0
    }
}

impl Settings {
    /// Reads the variables that `lookup` gives. A bad one yields one problem, and counts as unset.
    pub fn read(lookup: impl Fn(&str) -> Option<OsString>) -> (Self, Vec<Problem>) {
        let mut reader = Reader { lookup: &lookup, problems: Vec::new() };
        let settings = Self::from_reader(&mut reader);
        let warned = reader.one(var::WARNED, lists::words).unwrap_or_default();
        reader.problems.retain(|problem| {
            var::is_own(problem.subject()) || !warned.iter().any(|it| it == problem.subject())
        });
        (settings, reader.problems)
    }

    /// Whether hardware counters are asked for, in either way.
    pub fn wants_counters(&self) -> bool {
        !self.counters.is_empty() || !self.kernel_counters.is_empty()
    }

    fn from_reader(reader: &mut Reader) -> Self {
        const MAX_SPANS: u32 = 1_000_000_000;
        const MAX_SERIES: u32 = 1_000_000;
        let spans = |text: &str| quantity::count(text, 0..=MAX_SPANS);
        let period = |text: &str| Ok(quantity::milliseconds(text)?.max(Duration::from_millis(1)));

        reader.one("OTEL_CONFIG_FILE", |path| Err::<(), _>(Invalid::unsupported(path)));
        let attributes = standard(&["OTEL_RESOURCE_ATTRIBUTES"])
            .iter()
            .find_map(|name| reader.list(name, lists::attributes))
            .unwrap_or_default();
        let (mut service, resource_attributes): (Vec<_>, _) =
            attributes.into_iter().partition(|(key, _)| key == "service.name");
        let kernel_counters = reader.one(var::KERNEL_COUNTERS, lists::counters).unwrap_or_default();
        let per_kernel = !kernel_counters.is_empty();
        let counters = reader.one(var::COUNTERS, |text| match per_kernel {
            true => {
                Err(Invalid::new("the hardware counts for whole devices or for single kernels, not both"))
            }
            false => lists::counters(text),
        });
        let kernel_filter = reader.one(var::KERNEL_FILTER, |text| match per_kernel {
            true => lists::words(text),
            false => {
                Err(Invalid::new("it only chooses among kernels for --kernel-counters, which is not given"))
            }
        });
        let metric_interval = reader.standard("OTEL_METRIC_EXPORT_INTERVAL", period);
        let series_limit = reader.one(var::SERIES_LIMIT, |text| quantity::count(text, 1..=MAX_SERIES));
        let parent = parent(reader);
        let (sampler, span_sampler) = samplers(reader, parent.as_ref()).unwrap_or_default();
        Self {
            counters: counters.unwrap_or_default(),
            kernel_counters,
            kernel_filter: kernel_filter.unwrap_or_default(),
            export: ExportSettings::read(reader),
            disabled: reader.standard("OTEL_SDK_DISABLED", quantity::boolean).unwrap_or(false),
            log_level: reader.standard("OTEL_LOG_LEVEL", str::parse).unwrap_or_default(),
            service_name: reader
                .standard("OTEL_SERVICE_NAME", |name| Ok(name.to_owned()))
                .or_else(|| service.pop().map(|(_, name)| name).filter(|name| !name.is_empty())),
            resource_attributes,
            schedule_delay: reader
                .standard("OTEL_BSP_SCHEDULE_DELAY", period)
                .unwrap_or(Duration::from_millis(500)),
            endpoint_metric_interval: metric_interval.unwrap_or(Duration::from_secs(60)),
            metric_interval: metric_interval.unwrap_or(Duration::from_secs(10)),
            busy_metric_interval: metric_interval.unwrap_or(Duration::from_millis(1_250)),
            histogram_aggregation: reader
                .standard("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", str::parse)
                .unwrap_or_default(),
            exemplar_filter: reader.standard("OTEL_METRICS_EXEMPLAR_FILTER", str::parse).unwrap_or_default(),
            sampler,
            span_sampler,
            detail: reader.one(var::DETAIL, str::parse).unwrap_or_default(),
            source: reader.one(var::SOURCE, str::parse).unwrap_or_default(),
            stacks: reader.one(var::STACKS, str::parse).unwrap_or_default(),
            overhead: reader.one(var::OVERHEAD, quantity::percentage).unwrap_or(0.01),
            tail_memory: reader.one(var::TAIL_MEMORY, quantity::size).unwrap_or(64 << 20),
            hsa_calls: reader.one(var::HSA_CALLS, quantity::boolean).unwrap_or(false),
            span_budget: reader.one(var::SPAN_BUDGET, spans).unwrap_or(200),
            span_burst: reader.one(var::SPAN_BURST, spans).unwrap_or(20_000),
            step_ratio: reader.one(var::STEP_RATIO, quantity::ratio),
            collective_ratio: reader.one(var::COLLECTIVE_RATIO, quantity::ratio).unwrap_or(0.01),
            rccl_plugin: reader.one(var::RCCL_PLUGIN, quantity::boolean).unwrap_or(true),
            hang_timeout: reader
                .one(var::HANG_TIMEOUT, hang_timeout)
                .or(Some(Duration::from_secs(60)))
                .filter(|timeout| !timeout.is_zero()),
            series_limit: series_limit.unwrap_or(2_000) as usize,
            has_series_limit: series_limit.is_some(),
            exit_timeout: reader.one(var::EXIT_TIMEOUT, parse_duration).unwrap_or(Duration::from_secs(2)),
            slow_threshold: reader
                .one(var::SLOW_THRESHOLD, parse_duration)
                .unwrap_or(Duration::from_millis(10)),
            capture_on_slow: reader
                .one(var::CAPTURE_ON_SLOW, capture_length)
                .filter(|length| !length.is_zero()),
            control_file: reader.path(var::CONTROL_FILE),
            gpu_service: reader.one(var::GPU_SERVICE, str::parse).unwrap_or_default(),
            kernel_categories: reader
                .list(var::KERNEL_CATEGORIES, lists::kernel_categories)
                .unwrap_or_default(),
            device_metrics: reader.one(var::DEVICE_METRICS, str::parse).unwrap_or_default(),
            parent,
        }
    }
}

/// Zero turns the search for hangs off.
fn hang_timeout(text: &str) -> Result<Duration, Invalid> {
    if text.eq_ignore_ascii_case("off") { Ok(Duration::ZERO) } else { parse_duration(text) }
}

fn capture_length(text: &str) -> Result<Duration, Invalid> {
    match quantity::boolean(text) {
        Ok(true) => Ok(Duration::from_secs(1)),
        Ok(false) => Ok(Duration::ZERO),
        Err(_) => parse_duration(text),
    }
}

/// The sampler for the process, and the one for the application's spans.
fn samplers(reader: &mut Reader, parent: Option<&TraceParent>) -> Option<(Sampler, Sampler)> {
    const KIND: &str = "OTEL_TRACES_SAMPLER";
    const RATIO: &str = "OTEL_TRACES_SAMPLER_ARG";
    let (parent_based, fixed_ratio) = reader.standard(KIND, |text| {
        let lower = text.to_ascii_lowercase();
        let root = lower.strip_prefix("parentbased_");
        let fixed_ratio = match root.unwrap_or(&lower) {
            "always_on" => Some(1.0),
            "always_off" => Some(0.0),
            "traceidratio" => None,
            "jaeger_remote" | "xray" => return Err(Invalid::unsupported(text)),
            _ => {
                let known = "always_on, always_off, traceidratio, each with or without parentbased_";
                return Err(Invalid::value(text, format_args!("is not one of {known}")));
            }
        };
        Ok((root.is_some(), fixed_ratio))
    })?;
    let ratio = fixed_ratio.or_else(|| reader.standard(RATIO, quantity::ratio)).unwrap_or(1.0);
    // An SDK has already applied a ratio that it shares, and each SDK keeps other ids. Applied again, it would
    // leave most sampled spans without their GPU work. Only consistent sampling comes to the same result twice.
    let is_applied = ratio > 0.0 && ![KIND, RATIO].iter().any(|name| reader.is_set(&format!("ROCM_{name}")));
    let is_inconsistent =
        parent.is_some_and(|parent| tracestate::sampling(&parent.state) == Sampling::default());
    Some((
        Sampler { parent_based: parent_based || is_applied && is_inconsistent, ratio },
        Sampler { parent_based: parent_based || is_applied, ratio },
    ))
}

fn parent(reader: &mut Reader) -> Option<TraceParent> {
    let parent = reader.one("TRACEPARENT", |text| {
        TraceParent::parse(text)
            .map_err(|why| Invalid::value(text, format_args!("is not a W3C traceparent: {why}")))
    })?;
    Some(TraceParent { state: reader.one("TRACESTATE", tracestate::parse).unwrap_or_default(), ..parent })
}
