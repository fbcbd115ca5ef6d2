//! Everything that a run exported, however it travelled.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, fs, iter, thread};

use opentelemetry_proto::tonic::metrics::v1::MetricsData;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::TracesData;

use crate::{Attributes, Point, Profile, RecordCounts, Signal, Span, Tree};

/// Decoded spans, metrics and profiles. Decoding fails the test on malformed data, or a span id that comes twice.
#[derive(Clone, Default)]
pub struct Telemetry {
    /// Every span, by start time.
    pub spans: Vec<Span>,
    /// Every data point of every export, by time.
    pub points: Vec<Point>,
    /// Every profile, in the order of its request or its line.
    pub profiles: Vec<Profile>,
    by_id: HashMap<u64, usize>,
    by_parent: HashMap<u64, Vec<usize>>,
}

impl Telemetry {
    /// Reads the `traces-*.jsonl`, `metrics-*.jsonl` and `profiles-*.jsonl` of an output folder.
    pub fn read_folder(folder: &Path) -> Self {
        assert!(folder.is_dir(), "there is no output folder {}", folder.display());
        Self::read_files(folder, false)
    }

    /// The same for a folder that may not exist yet, and whose last lines may be half written.
    pub fn read_folder_so_far(folder: &Path) -> Self {
        if folder.is_dir() { Self::read_files(folder, true) } else { Self::default() }
    }

    fn read_files(folder: &Path, growing: bool) -> Self {
        let mut telemetry = Self::default();
        for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let name = file.file_name().to_string_lossy().into_owned();
            let signal = match name.strip_suffix(".jsonl").and_then(|name| name.split_once('-')) {
                Some(("traces", _)) => Signal::Traces,
                Some(("metrics", _)) => Signal::Metrics,
                Some(("profiles", _)) => Signal::Profiles,
                _ => continue,
            };
            for line in fs::read(file.path()).unwrap().split_inclusive(|&byte| byte == b'\n') {
                if line.ends_with(b"\n") {
                    telemetry.add(signal, line, true);
                } else {
                    assert!(growing, "the last line of {name} is cut short");
                }
            }
        }
        telemetry.indexed()
    }

    /// Adds a request or a line. Requests are laid out as `TracesData`, `MetricsData` and `ProfilesData` are.
    pub(crate) fn add(&mut self, signal: Signal, body: &[u8], json: bool) {
        let attributes = |resource: Option<Resource>| {
            Arc::new(Attributes::decode(resource.unwrap_or_default().attributes))
        };
        match signal {
            Signal::Traces => {
                for group in decode::<TracesData>(body, json).resource_spans {
                    let resource = attributes(group.resource);
                    let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
                    self.spans.extend(spans.map(|span| Span::decode(span, &resource)));
                }
            }
            Signal::Metrics => {
                for group in decode::<MetricsData>(body, json).resource_metrics {
                    let resource = attributes(group.resource);
                    let metrics = group.scope_metrics.into_iter().flat_map(|scope| scope.metrics);
                    self.points.extend(metrics.flat_map(|metric| Point::decode(metric, &resource)));
                }
            }
            Signal::Profiles => self.profiles.extend(Profile::decode(body, json)),
        }
    }

    pub(crate) fn indexed(mut self) -> Self {
        self.spans.sort_by_cached_key(|span| (span.start, span.end));
        self.points.sort_by_key(|point| point.time);
        for (index, span) in self.spans.iter().enumerate() {
            assert!(self.by_id.insert(span.id, index).is_none(), "a span id came twice: {span:?}");
            if let Some(parent) = span.parent_id {
                self.by_parent.entry(parent).or_default().push(index);
            }
        }
        self
    }

    /// The span with this id.
    pub fn span(&self, id: u64) -> Option<&Span> {
        self.by_id.get(&id).map(|&index| &self.spans[index])
    }

    /// A span's parent, if that was exported, and in the same trace.
    pub fn parent(&self, span: &Span) -> Option<&Span> {
        self.span(span.parent_id?).filter(|parent| parent.trace_id == span.trace_id)
    }

    /// A span's parent, that one's parent and so on, as far as they were exported.
    pub fn ancestors<'a>(&'a self, span: &Span) -> impl Iterator<Item = &'a Span> + use<'a> {
        iter::successors(self.parent(span), |span| self.parent(span))
    }

    /// The furthest ancestor of `span` that was exported, or else itself.
    pub fn top<'a>(&'a self, span: &'a Span) -> &'a Span {
        self.ancestors(span).last().unwrap_or(span)
    }

    /// A span's children, by start time.
    pub fn children(&self, span: &Span) -> Vec<&Span> {
        let children = self.by_parent.get(&span.id).into_iter().flatten().map(|&index| &self.spans[index]);
        children.filter(|child| child.trace_id == span.trace_id).collect()
    }

    /// The spans that name a parent which is not here.
    pub fn orphans(&self) -> Vec<&Span> {
        self.spans.iter().filter(|span| span.parent_id.is_some() && self.parent(span).is_none()).collect()
    }

    /// The spans of one `rocm.span.type`, by start time.
    pub fn of_type(&self, span_type: &str) -> Vec<&Span> {
        self.spans.iter().filter(|span| span.span_type() == span_type).collect()
    }

    /// The spans of one name, by start time.
    pub fn named(&self, name: &str) -> Vec<&Span> {
        self.spans.iter().filter(|span| span.name == name).collect()
    }

    /// The span of this name, of which there must be exactly one.
    #[track_caller]
    pub fn only(&self, name: &str) -> &Span {
        let spans = self.named(name);
        assert_eq!(spans.len(), 1, "the number of {name} spans in {self:?}");
        spans[0]
    }

    /// The distinct resources of the spans.
    pub fn resources(&self) -> Vec<&Attributes> {
        let mut distinct = Vec::new();
        for span in &self.spans {
            if !distinct.contains(&&*span.resource) {
                distinct.push(&*span.resource);
            }
        }
        distinct
    }

    /// The latest point of each series of a metric.
    pub fn latest(&self, metric: &str) -> Vec<&Point> {
        let points = self.points.iter().filter(|point| point.name == metric);
        let series: BTreeMap<_, _> =
            points.map(|point| (format!("{:?}{:?}", point.resource, point.attributes), point)).collect();
        series.into_values().collect()
    }

    /// The total of a sum, cumulative or delta, over the series that have all of these string attributes.
    pub fn total(&self, metric: &str, attributes: &[(&str, &str)]) -> f64 {
        let matching = |point: &&Point| attributes.iter().all(|(key, text)| point.is(key, text));
        self.addends(metric).filter(matching).fold(0.0, |total, point| total + point.number())
    }

    /// The record counts, which must have been exported.
    #[track_caller]
    pub fn record_counts(&self) -> RecordCounts {
        let mut record_counts = RecordCounts::default();
        for point in self.addends("rocm.otel.records") {
            let key = (point.text("rocm.span.type").to_owned(), point.text("rocm.otel.outcome").to_owned());
            *record_counts.0.entry(key).or_default() += point.number() as u64;
        }
        assert!(!record_counts.0.is_empty(), "rocm.otel.records was not exported");
        record_counts
    }

    fn addends(&self, metric: &str) -> impl Iterator<Item = &Point> {
        let deltas = self.points.iter().filter(move |point| point.delta && point.name == metric);
        self.latest(metric).into_iter().filter(|point| !point.delta).chain(deltas)
    }

    /// The spans as indented text, for a snapshot.
    pub fn tree(&self) -> Tree<'_> {
        Tree::new(self)
    }
}

/// Counts by name, since a failing test may hold 200,000 spans.
impl fmt::Debug for Telemetry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut counts = BTreeMap::<&str, usize>::new();
        for name in
            self.spans.iter().map(|span| &span.name).chain(self.points.iter().map(|point| &point.name))
        {
            *counts.entry(name).or_default() += 1;
        }
        counts.fmt(out)
    }
}

fn decode<T: prost::Message + Default + serde::de::DeserializeOwned>(body: &[u8], json: bool) -> T {
    if json {
        serde_json::from_slice(body).expect("malformed OTLP JSON")
    } else {
        T::decode(body).expect("malformed OTLP protobuf")
    }
}

/// Reads until `condition` holds. The timeout only guards against a hang.
#[track_caller]
pub(crate) fn poll<T: fmt::Debug>(read: impl Fn() -> T, mut condition: impl FnMut(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let reading = Instant::now();
        let state = read();
        if condition(&state) {
            return state;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "still waiting after a minute, with {state:?}");
        thread::sleep(reading.elapsed().max(Duration::from_millis(20)));
    }
}
