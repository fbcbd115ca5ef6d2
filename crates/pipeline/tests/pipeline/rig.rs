//! A pipeline with a clock of its own, and what has come out of it.

use std::collections::HashMap;
use std::sync::Arc;

use rocm_otel_config::Settings;
use rocm_otel_model::{
    Arguments, Attributes, Call, Data, Device, Domain, Export, Number, Operation, OperationDetails, Record,
    SECOND, Snapshot, SpanData, SpanId, SpanType, Stream, Symbol, TraceId, Value, Work,
};
use rocm_otel_pipeline::*;

pub const EPOCH: u64 = 1_800_000_000 * SECOND;
pub const STREAM: Stream = Stream { device: 0, id: 1 };

pub struct Rig {
    pub pipeline: Pipeline,
    pub now: u64,
    /// Wall time less steady time.
    pub offset: u64,
    pub spans: Vec<Span>,
    last_id: u64,
}

impl Rig {
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let (settings, problems) =
            Settings::read(|name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()));
        assert!(problems.is_empty(), "{problems:?}");
        let config = Config {
            process: Arc::default(),
            identify: Box::new(|_| Attributes::default().with("hw.id", "GPU-1")),
            seed: [1, 2, 3],
            now: ClockReading { steady: SECOND, unix: EPOCH + SECOND },
        };
        Self {
            pipeline: Pipeline::new(&settings, config),
            now: SECOND,
            offset: EPOCH,
            spans: Vec::new(),
            last_id: 0,
        }
    }

    /// A call of a microsecond that returns now.
    pub fn call(&mut self, thread: u32, arguments: Arguments, queued: u32, export: Export) -> Call {
        self.last_id += 1;
        self.now += 1_000;
        Call {
            id: self.last_id.try_into().unwrap(),
            enclosing: None,
            function: Symbol::new("call"),
            domain: Domain::Hip,
            thread,
            start: self.now - 1_000,
            end: self.now,
            stream: Some(STREAM),
            error: None,
            arguments,
            queued,
            queued_at_least: queued,
            weight: 1,
            export,
            opens_unit: false,
            trivial: false,
            kind: None,
            stack: Default::default(),
        }
    }

    pub fn launch(&mut self, kernel: Symbol) -> Call {
        self.call(1, Arguments::Launch { kernel: Some(kernel), geometry: None }, 1, Export::Forced)
    }

    /// One tick, `elapsed` after the last.
    pub fn tick(&mut self, elapsed: u64, records: impl IntoIterator<Item = Record>) {
        self.now += elapsed;
        self.pipeline.set_time(ClockReading { steady: self.now, unix: self.offset + self.now });
        records.into_iter().for_each(|record| self.pipeline.accept(record));
        self.pipeline.expire();
        self.take();
    }

    pub fn finish(&mut self) -> Snapshot {
        let snapshot = self.pipeline.finish();
        self.take();
        snapshot
    }

    fn take(&mut self) {
        self.spans.extend(self.pipeline.take_spans().groups.into_iter().flat_map(|(_, spans)| spans));
    }

    pub fn of_type(&self, span_type: SpanType) -> Vec<&Span> {
        self.spans.iter().filter(|span| span.span_type() == span_type).collect()
    }

    pub fn by_id(&self) -> HashMap<(TraceId, SpanId), &Span> {
        self.spans.iter().map(|span| ((span.head().trace_id, span.head().span_id), span)).collect()
    }
}

pub fn kernel(call: &Call, name: Symbol, start: u64, end: u64) -> Record {
    Record::Operation(Operation {
        call: Some(call.id),
        work: Work::Kernel(name),
        device: Device::Node(1),
        queue: 0,
        start,
        end,
        details: OperationDetails::default(),
    })
}

pub fn number(span: &Span, key: &str) -> Option<f64> {
    let mut found = None;
    span.attributes(&mut |name, value| match value {
        Value::Int(value) if name == key => found = Some(value as f64),
        Value::Float(value) if name == key => found = Some(value),
        _ => {}
    });
    found
}

/// The sum of a counter's or a gauge's series.
pub fn total(snapshot: &Snapshot, name: &str) -> f64 {
    let Some(Data::Counter(points) | Data::Gauge(points)) =
        snapshot.metrics.iter().find(|metric| metric.name == name).map(|metric| &metric.data)
    else {
        return 0.0;
    };
    let value = |number| match number {
        Number::Int(value) => value as f64,
        Number::Float(value) => value,
    };
    points.iter().map(|point| value(point.value)).sum()
}
