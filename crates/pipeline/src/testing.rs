//! What the tests of single stages share.

use rocm_otel_config::Settings;
use rocm_otel_model::*;

use crate::clock::{Clock, ClockReading};
use crate::correlate::Execution;
use crate::gpus::Gpus;
use crate::metrics::Metrics;
use crate::output::Output;
use crate::reader::Reader;
use crate::spans::{Span, Traces};

/// The time at which each test begins. Wall time equals steady time.
pub(crate) const NOW: u64 = SECOND;
pub(crate) const STREAM: Stream = Stream { device: 0, id: 1 };

pub(crate) fn output() -> Output {
    let (settings, _) = Settings::read(|_| None);
    let gpus = Gpus::new(Box::new(|_| Attributes::default().with("hw.id", "GPU-1")));
    Output {
        clock: Clock::new(ClockReading { steady: NOW, unix: NOW }),
        traces: Traces::new(&settings, 1, [1, 2, 3]),
        folds: Default::default(),
        spans: Default::default(),
        metrics: Metrics::new(&settings, gpus, NOW),
        stacks: Default::default(),
        max_links: 128,
    }
}

pub(crate) fn id(number: usize) -> CorrelationId {
    CorrelationId::new(number as u64).unwrap()
}

pub(crate) fn context(number: usize) -> Context {
    let span = SpanRef::new((number as u128).to_be_bytes(), [7; 8]).unwrap();
    Context { span, sampled: true, threshold: None, randomness: None }
}

/// An exported launch of one kernel by thread 1.
pub(crate) fn launch(number: usize) -> Call {
    Call {
        id: id(number),
        enclosing: None,
        function: Symbol::unknown(),
        domain: Domain::Hip,
        thread: 1,
        start: NOW,
        end: NOW + 10,
        stream: Some(STREAM),
        error: None,
        arguments: Arguments::Launch { kernel: Some(Symbol::unknown()), geometry: None },
        queued: 1,
        queued_at_least: 1,
        weight: 1,
        export: Export::Forced,
        opens_unit: false,
        trivial: false,
        kind: None,
        stack: Default::default(),
    }
}

/// The kernel of that launch, which runs for 100 ns.
pub(crate) fn kernel(number: usize) -> Operation {
    let (work, device, details) =
        (Work::Kernel(Symbol::unknown()), Device::Node(1), OperationDetails::default());
    Operation { call: Some(id(number)), work, device, queue: 0, start: NOW + 100, end: NOW + 200, details }
}

pub(crate) fn execution(number: usize, out: &mut Output) -> Execution {
    Execution::without_call(&kernel(number), &out.clock, &mut out.metrics)
}

impl Output {
    pub(crate) fn set_time(&mut self, now: u64) {
        self.clock.advance(ClockReading { steady: now, unix: now });
    }

    pub(crate) fn take_spans(&mut self) -> Vec<Span> {
        let batch = self.spans.take(&Resource::default(), &self.metrics.gpus);
        batch.groups.into_iter().flat_map(|(_, spans)| spans).collect()
    }

    pub(crate) fn repairs(&mut self, repair: Repair) -> usize {
        let metrics = self.metrics.collect(Reader::Files, false);
        let metric = metrics.iter().find(|it| it.name == names::metric::REPAIRS).unwrap();
        let Data::Counter(points) = &metric.data else { panic!("{metric:?}") };
        let is_its =
            |it: &&Point<_>| it.attributes.get(names::attr::REPAIR) == Some(Value::Str(repair.as_str()));
        points
            .iter()
            .find(is_its)
            .map_or(0, |it| if let Number::Int(count) = it.value { count as usize } else { 0 })
    }
}

/// A span's attribute, as `Debug` prints it.
pub(crate) fn attribute(span: &Span, key: &str) -> Option<String> {
    let mut found = None;
    span.attributes(&mut |name, value| found = found.take().or((name == key).then(|| format!("{value:?}"))));
    found
}
