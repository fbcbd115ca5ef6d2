//! The metrics of steps, and of the requests that they serve.

use rocm_otel_config::HistogramAggregation;
use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{Attributes, Data, Metric, Number, SlowCause, Step, Symbol};

use super::Metrics;
use super::histogram::{Durations, Sample};
use super::series::Series;
use crate::clock::seconds;
use crate::gpus::Gpus;
use crate::reader::Reader;

/// The phase of a request that has not had its first step.
pub(crate) const QUEUE: &str = "queue";

/// The name of a phase in metrics. The application's own phases share one.
pub(crate) fn phase_label(phase: Option<&str>) -> &'static str {
    Step::TOKEN_PHASES.into_iter().chain([QUEUE]).find(|known| Some(*known) == phase).unwrap_or("other")
}

/// What one phase of a request adds to the totals.
#[derive(Default)]
pub(crate) struct PhaseTotals {
    pub(crate) gpu_time: f64,
    pub(crate) contention_time: f64,
    pub(crate) preemptions: u32,
}

/// The attribute that names a step or a phase, with its value. The application's own requests have none.
type UnitName = Option<(&'static str, &'static str)>;

pub(super) struct StepMetrics {
    duration: Series<Symbol, Durations>,
    gpu_time: Series<Symbol, f64>,
    tokens: Series<&'static str, u64>,
    request_duration: Series<&'static str, Durations>,
    request_gpu_time: Series<&'static str, f64>,
    contention_time: Series<&'static str, f64>,
    preemptions: Series<&'static str, u64>,
    /// The count and the seconds of excess.
    slow: Series<(UnitName, SlowCause), (u64, f64)>,
}

impl StepMetrics {
    pub(super) fn new(limit: usize, aggregation: HistogramAggregation) -> Self {
        let name = |point: &mut Attributes, name: Symbol| point.set(attr::STEP_NAME, name.as_str());
        let phase = |point: &mut Attributes, phase: &'static str| point.set(attr::STEP_PHASE, phase);
        Self {
            duration: Series::new(limit, Durations::new(aggregation), name),
            gpu_time: Series::new(limit, 0.0, name),
            tokens: Series::new(limit, 0, phase),
            request_duration: Series::new(limit, Durations::new(aggregation), phase),
            request_gpu_time: Series::new(limit, 0.0, phase),
            contention_time: Series::new(limit, 0.0, phase),
            preemptions: Series::new(limit, 0, phase),
            slow: Series::new(limit, (0, 0.0), |point, (name, cause)| {
                name.into_iter().for_each(|(key, name)| point.set(key, name));
                point.set(attr::SLOW_CAUSE, cause.as_str());
            }),
        }
    }

    pub(super) fn collect(&mut self, gpus: &Gpus, reader: Reader) -> [Metric; 9] {
        let count = |count: &mut u64| Some(Number::from(*count));
        let seconds = |seconds: &mut f64| Some(Number::Float(*seconds));
        let spread = |durations: &mut Durations| durations.snapshot(reader);
        use Data::{Counter, Histogram};
        #[rustfmt::skip]
        let all = [
            Metric::new(metric::STEP_DURATION, "s", "How long a step took, less its wait behind the one before; exact",
                Histogram(self.duration.points(gpus, spread))),
            Metric::new(metric::STEP_GPU_TIME, "s", "Time for which steps kept the GPU busy",
                Counter(self.gpu_time.points(gpus, seconds))),
            Metric::new(metric::STEP_TOKENS, "{token}", "Tokens that were scheduled in steps; exact",
                Counter(self.tokens.points(gpus, count))),
            Metric::new(metric::REQUEST_DURATION, "s", "How long a request that steps served was in a phase",
                Histogram(self.request_duration.points(gpus, spread))),
            Metric::new(metric::REQUEST_GPU_TIME, "s", "Finished requests' shares of their steps' GPU time",
                Counter(self.request_gpu_time.points(gpus, seconds))),
            Metric::new(metric::REQUEST_CONTENTION_TIME, "s", "Time by which other requests' prefills delayed finished requests",
                Counter(self.contention_time.points(gpus, seconds))),
            Metric::new(metric::REQUEST_PREEMPTIONS, "{preemption}", "How often finished requests were put back in the queue",
                Counter(self.preemptions.points(gpus, count))),
            Metric::new(metric::SLOW_COUNT, "{unit}", "Steps, requests and phases of requests that were slow among their like",
                Counter(self.slow.points(gpus, |(total, _)| count(total)))),
            Metric::new(metric::SLOW_EXCESS_TIME, "s", "Time by which those exceeded their baselines",
                Counter(self.slow.points(gpus, |(_, excess)| seconds(excess)))),
        ];
        all
    }
}

impl Metrics {
    /// Counts a step that has finished. It has no `gpu_time` if some of its calls were missed.
    pub(crate) fn stepped(
        &mut self,
        name: Symbol,
        duration: Sample,
        gpu_time: Option<f64>,
        tokens: [u64; 2],
    ) {
        let (steps, scope) = (&mut self.steps, (&self.gpus, self.since));
        steps.duration.entry(scope, None, name).record(duration);
        *steps.gpu_time.entry(scope, None, name) += gpu_time.unwrap_or(0.0);
        for (phase, tokens) in Step::TOKEN_PHASES.into_iter().zip(tokens).filter(|(_, tokens)| *tokens > 0) {
            let total = steps.tokens.entry(scope, None, phase);
            *total = total.saturating_add(tokens);
        }
    }

    pub(crate) fn was_slow(&mut self, name: UnitName, cause: SlowCause, excess: u64) {
        let (count, total) = self.steps.slow.entry((&self.gpus, self.since), None, (name, cause));
        (*count, *total) = (*count + 1, *total + seconds(excess));
    }

    /// Counts a phase of a request that has finished.
    pub(crate) fn served(&mut self, phase: &'static str, duration: Sample, totals: Option<&PhaseTotals>) {
        let (steps, scope) = (&mut self.steps, (&self.gpus, self.since));
        steps.request_duration.entry(scope, None, phase).record(duration);
        if let Some(totals) = totals {
            *steps.request_gpu_time.entry(scope, None, phase) += totals.gpu_time;
            *steps.contention_time.entry(scope, None, phase) += totals.contention_time;
            *steps.preemptions.entry(scope, None, phase) += u64::from(totals.preemptions);
        }
    }
}
