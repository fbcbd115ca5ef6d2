//! Imports into memory, and what came out in a form that is easy to compare.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use rocm_otel_config::Settings;
use rocm_otel_import::{Anchor, Capture, Counts, Schedule, Search, Sink};
use rocm_otel_model::{
    Attributes, Data, Number, Resource, SECOND, Snapshot, SpanBatch, SpanData, SpanId, TraceId, Value,
};
use rocm_otel_pipeline::Span;
use tempfile::TempDir;

/// When every capture starts.
pub const EPOCH: u64 = 1_800_000_000 * SECOND;

pub struct Folder(pub TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write(name, content);
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn import(&self) -> Output {
        import(self.path(), &[])
    }
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn read(path: &Path) -> Capture {
    rocm_otel_import::open(&[path.to_owned()], Search::Visible).read_captures(&|_, _| {})
}

/// The one error that a file with this name and content gives.
#[track_caller]
pub fn error_of(name: &str, content: impl AsRef<[u8]>) -> String {
    let capture = read(&Folder::new().write(name, content));
    assert!(capture.processes.is_empty() && capture.errors.len() == 1, "{:?}", capture.errors);
    let error = capture.errors[0].to_string();
    assert!(error.contains(&format!("{name}: ")), "{error}");
    error
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} should say {parts:?}");
}

#[track_caller]
pub fn import(path: &Path, variables: &[(&str, &str)]) -> Output {
    let capture = read(path);
    assert!(capture.errors.is_empty(), "{}", capture.errors[0]);
    emit(capture, variables)
}

pub fn emit(capture: Capture, variables: &[(&str, &str)]) -> Output {
    let settings = Settings::read(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into())).0;
    let schedule = Schedule::new(&capture.processes, Anchor::Start(EPOCH)).unwrap();
    let (counts, files) = (capture.counts(), capture.files);
    let mut output = Output { counts, files, notes: capture.notes, ..Output::default() };
    let processes = capture.processes.len();
    for (process, &start) in capture.processes.into_iter().zip(&schedule.starts) {
        let resource = process.resource(&settings);
        let Ok(last) = rocm_otel_import::emit(process, &settings, resource, start, processes, &mut output);
        output.last.push(last);
    }
    assert_eq!(output.emitted, output.counts.records());
    output.places = output.spans.iter().enumerate().map(|(place, span)| (span.id, place)).collect();
    assert_eq!(output.places.len(), output.spans.len(), "two spans have one id");
    output
}

pub struct EmittedSpan {
    pub id: SpanId,
    pub trace: TraceId,
    pub parent: Option<SpanId>,
    pub links: Vec<SpanId>,
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub marks: Vec<String>,
    pub attributes: BTreeMap<String, String>,
    pub resource: Resource,
}

impl EmittedSpan {
    /// An attribute of the span or of its resource; empty if there is none.
    pub fn get(&self, key: &str) -> String {
        self.attributes.get(key).cloned().or_else(|| self.resource.get(key).map(text)).unwrap_or_default()
    }

    pub fn is(&self, span_type: &str) -> bool {
        self.attributes["rocm.span.type"] == span_type
    }
}

fn text(value: Value) -> String {
    match value {
        Value::Str(text) => text.to_owned(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        other => format!("{other:?}"),
    }
}

#[derive(Default)]
pub struct Output {
    pub counts: Counts,
    pub files: usize,
    pub notes: Vec<String>,
    pub spans: Vec<EmittedSpan>,
    /// The snapshots on the way, and each process's last.
    pub series: Vec<Snapshot>,
    pub last: Vec<Snapshot>,
    places: HashMap<SpanId, usize>,
    emitted: u64,
}

impl Sink for Output {
    type Error = Infallible;

    fn spans(&mut self, batch: SpanBatch<Span>) -> Result<(), Infallible> {
        for (resource, span) in
            batch.groups.iter().flat_map(|(its, spans)| spans.iter().map(move |span| (its, span)))
        {
            let (head, mut attributes) = (span.head(), BTreeMap::new());
            span.attributes(&mut |key, value| {
                assert_eq!(attributes.insert(key.to_owned(), text(value)), None)
            });
            self.spans.push(EmittedSpan {
                id: head.span_id,
                trace: head.trace_id,
                parent: head.parent,
                links: head.links.iter().map(|link| link.span_id).collect(),
                name: head.name.to_owned(),
                start: head.start_unix_ns,
                end: head.end_unix_ns,
                marks: head.events.iter().map(|event| event.name.clone()).collect(),
                attributes,
                resource: resource.clone(),
            });
        }
        Ok(())
    }

    fn metrics(&mut self, snapshot: Snapshot) -> Result<(), Infallible> {
        self.series.push(snapshot);
        Ok(())
    }

    fn advance(&mut self, records: u64) {
        self.emitted += records;
    }
}

/// The points of a metric that is no histogram.
pub fn points<'a>(snapshot: &'a Snapshot, name: &str) -> Vec<(&'a Attributes, f64)> {
    let data = snapshot.metrics.iter().find(|metric| metric.name == name).map(|metric| &metric.data);
    let Some(Data::Counter(points) | Data::UpDownCounter(points) | Data::Gauge(points)) = data else {
        return Vec::new();
    };
    let value = |number| match number {
        Number::Int(value) => value as f64,
        Number::Float(value) => value,
    };
    points.iter().map(|point| (&*point.attributes, value(point.value))).collect()
}

impl Output {
    pub fn of_type(&self, span_type: &str) -> Vec<&EmittedSpan> {
        self.spans.iter().filter(|span| span.is(span_type)).collect()
    }

    #[track_caller]
    pub fn only(&self, name: &str) -> &EmittedSpan {
        let named: Vec<_> = self.spans.iter().filter(|span| span.name == name).collect();
        assert_eq!(named.len(), 1, "spans named {name:?}");
        named[0]
    }

    pub fn span(&self, id: SpanId) -> Option<&EmittedSpan> {
        self.places.get(&id).map(|place| &self.spans[*place])
    }

    #[track_caller]
    pub fn parent(&self, span: &EmittedSpan) -> &EmittedSpan {
        span.parent
            .and_then(|id| self.span(id))
            .filter(|parent| parent.trace == span.trace)
            .expect("no parent")
    }

    /// The names from the root down to `span`.
    pub fn path(&self, span: &EmittedSpan) -> String {
        span.parent.map_or_else(
            || span.name.clone(),
            |_| format!("{} > {}", self.path(self.parent(span)), span.name),
        )
    }

    /// Marks are events on their range, or else spans.
    pub fn markers(&self) -> usize {
        let count = |range: &EmittedSpan| if range.start == range.end { 1 } else { 1 + range.marks.len() };
        self.of_type("range").into_iter().map(count).sum()
    }

    /// The sum of a metric over all its points and all processes, at their ends.
    pub fn total(&self, name: &str) -> f64 {
        self.last.iter().flat_map(|last| points(last, name)).map(|(_, value)| value).sum()
    }

    /// A line for each span with all but its ids and the `ignored` attributes, and one for each counter.
    pub fn outline(&self, ignored: &[&str]) -> Vec<String> {
        let line = |span: &EmittedSpan| {
            let attributes: Vec<_> =
                span.attributes.iter().filter(|(key, _)| !ignored.contains(&key.as_str())).collect();
            let (start, end, place) =
                (span.start - EPOCH, span.end - EPOCH, ["process.pid", "hw.id"].map(|key| span.get(key)));
            format!("{} {start}..{end} {:?} {attributes:?} {place:?}", self.path(span), span.marks)
        };
        let metrics = self
            .last
            .iter()
            .flat_map(|last| &last.metrics)
            .filter(|metric| metric.name.starts_with("rocm.counter."));
        let totals = metrics.map(|metric| format!("{} {:.3}", metric.name, self.total(&metric.name)));
        let mut lines: Vec<_> = self.spans.iter().map(line).chain(totals).collect();
        lines.sort();
        lines
    }
}
