//! What a destination adds to each snapshot: `rocm.otel.records`, and the `otel.sdk.*` metrics
//! of the semantic conventions.

use std::collections::BTreeMap;
use std::time::Duration;

use rocm_otel_config::Signal;
use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{Attributes, Data, Histogram, Metric, Number, Outcome, Point, RecordCounts, SpanType};

use super::Destination;
use super::route::Route;
use super::state::State;

/// In seconds.
const DURATION_BOUNDS: [f64; 6] = [0.001, 0.01, 0.1, 1.0, 10.0, 60.0];

/// Counts by `error.type`, with `None` for success.
#[derive(Default)]
pub(super) struct CountsByCause(BTreeMap<Option<String>, u64>);

impl CountsByCause {
    pub fn add(&mut self, cause: Option<&str>, count: u64) {
        if count > 0 {
            *self.0.entry(cause.map(str::to_owned)).or_default() += count;
        }
    }

    fn points(&self, component: &Attributes) -> Vec<Point<Number>> {
        self.0.iter().map(|(cause, &count)| Point::new(with_cause(component, cause), count.into())).collect()
    }
}

/// What one signal's exporter has done.
#[derive(Default)]
pub(super) struct ExportStats {
    /// Spans, data points or samples.
    pub items: CountsByCause,
    durations: BTreeMap<Option<String>, Histogram>,
}

impl ExportStats {
    /// Notes how long a request took, with its retries.
    pub fn observe(&mut self, cause: Option<&str>, duration: Duration) {
        let empty = || Histogram::explicit(&DURATION_BOUNDS);
        self.durations
            .entry(cause.map(str::to_owned))
            .or_insert_with(empty)
            .record(duration.as_secs_f64(), 1);
    }
}

/// The attributes that name the one component of a type.
pub(super) fn component(kind: &str) -> Attributes {
    Attributes::default().with("otel.component.type", kind).with("otel.component.name", format!("{kind}/0"))
}

fn with_cause(component: &Attributes, cause: &Option<String>) -> Attributes {
    let mut attributes = component.clone();
    attributes.set_some(attr::ERROR_TYPE, cause.as_deref());
    attributes
}

pub(super) fn collect<S>(
    destination: &Destination<S>,
    state: &State<S>,
    counts: &RecordCounts,
) -> Vec<Metric> {
    let (mut metrics, mut durations) = (vec![of_records(counts)], Vec::new());
    for route in destination.routes.values().flatten() {
        let stats = &state.signals[route.signal].stats;
        let exported = Data::Counter(stats.items.points(&route.component));
        match route.signal {
            Signal::Traces => metrics.extend(of_spans(route, destination.capacity, state, exported)),
            Signal::Metrics => metrics.push(Metric::new(
                "otel.sdk.exporter.metric_data_point.exported",
                "{data_point}",
                "Data points whose export has ended",
                exported,
            )),
            Signal::Profiles => metrics.push(Metric::new(
                metric::PROFILE_SAMPLES,
                "{sample}",
                "Samples of profiles that were exported or lost",
                exported,
            )),
        }
        for (cause, histogram) in &stats.durations {
            durations.push(Point::new(with_cause(&route.component, cause), histogram.clone()));
        }
    }
    let description = "Time to export a request, with retries";
    metrics.push(Metric::new(
        "otel.sdk.exporter.operation.duration",
        "s",
        description,
        Data::Histogram(durations),
    ));
    metrics
}

/// A type that has any record gets all four outcomes, so that a loss shows as a rise from zero.
fn of_records(records: &RecordCounts) -> Metric {
    let is_seen =
        |&span_type: &SpanType| Outcome::ALL.iter().any(|&outcome| records[(span_type, outcome)] > 0);
    let points = SpanType::ALL.into_iter().filter(is_seen).flat_map(|span_type| {
        Outcome::ALL.map(|outcome| {
            let attributes = Attributes::default()
                .with(attr::SPAN_TYPE, span_type.as_str())
                .with(attr::OUTCOME, outcome.as_str());
            Point::new(attributes, records[(span_type, outcome)].into())
        })
    });
    Metric::new(metric::RECORDS, "{record}", "What became of each record", Data::Counter(points.collect()))
}

fn of_spans<S>(route: &Route, capacity: usize, state: &State<S>, exported: Data) -> [Metric; 5] {
    let processor = component("batching_span_processor");
    let level = |of: &Attributes, count: u64| Data::UpDownCounter(vec![Point::new(of.clone(), count.into())]);
    let ended: u64 = state.signals[Signal::Traces].stats.items.0.values().sum();
    let (queued, in_flight) = (state.queue.unsettled.total(), state.queue.in_flight());
    let capacity = level(&processor, capacity as u64);
    let mut processed = state.dropped.points(&processor);
    processed.push(Point::new(processor.clone(), Number::from(ended + in_flight)));
    [
        ("otel.sdk.processor.span.queue.size", "Spans in the queue", level(&processor, queued)),
        ("otel.sdk.processor.span.queue.capacity", "Spans that the queue holds", capacity),
        ("otel.sdk.processor.span.processed", "Spans passed on or dropped", Data::Counter(processed)),
        ("otel.sdk.exporter.span.inflight", "Spans being exported", level(&route.component, in_flight)),
        ("otel.sdk.exporter.span.exported", "Spans whose export has ended", exported),
    ]
    .map(|(name, description, data)| Metric::new(name, "{span}", description, data))
}
