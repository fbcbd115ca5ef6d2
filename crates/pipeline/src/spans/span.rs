//! A finished span in compact form, and the attributes that it expands to when it is sent.

use std::sync::Arc;

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::names::attr;
use rocm_otel_model::{
    Arguments, Attributes, Awaited, CorrelationId, Direction, Domain, Event, Export, Geometry, GraphId, Link,
    Operation, SpanData, SpanHead, SpanId, SpanRef, SpanType, Stack, Stream, Symbol, TraceId, Value, Work,
};

use crate::clock::seconds;
use crate::metrics::CounterValues;
use crate::size::{HEAD_BYTES, LINK_BYTES, Size, attribute_bytes};

/// A span that waits to be exported.
#[derive(Debug)]
pub struct Span {
    pub(crate) trace_id: TraceId,
    pub(crate) span_id: SpanId,
    pub(crate) parent: Option<SpanId>,
    pub(crate) state: Option<Arc<String>>,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) links: Vec<Link>,
    pub(crate) body: Body,
}

#[derive(Debug)]
pub(crate) enum Body {
    Call(CallBody),
    Operation(OperationBody),
    WithCounters(Box<(OperationBody, CounterValues)>),
    Described(Box<Described>),
}

/// One of the rarer types, whose parts are stored as they are sent.
#[derive(Debug)]
pub(crate) struct Described {
    span_type: SpanType,
    name: String,
    attributes: Attributes,
    events: Vec<Event>,
    error: Option<&'static str>,
}

impl Body {
    pub(crate) fn described(span_type: SpanType, name: impl Into<String>, attributes: Attributes) -> Self {
        let (name, events) = (name.into(), Vec::new());
        Self::Described(Box::new(Described { span_type, name, attributes, events, error: None }))
    }

    pub(crate) fn with_events(mut self, events: Vec<Event>) -> Self {
        if let Self::Described(described) = &mut self {
            described.events = events;
        }
        self
    }

    pub(crate) fn with_error(mut self, error: Option<&'static str>) -> Self {
        if let (Self::Described(described), Some(name)) = (&mut self, error) {
            described.attributes.set(attr::ERROR_TYPE, name);
            described.error = error;
        }
        self
    }

    pub(crate) fn attributes_mut(&mut self) -> Option<&mut Attributes> {
        match self {
            Self::Described(described) => Some(&mut described.attributes),
            _ => None,
        }
    }

    pub(crate) fn with_sampling(mut self, export: Export) -> Self {
        self.set_reason(export);
        self
    }

    /// Says why it is exported.
    pub(crate) fn set_reason(&mut self, export: Export) {
        match self {
            Self::Call(CallBody { export: own, .. }) | Self::Operation(OperationBody { export: own, .. }) => {
                *own = export
            }
            Self::WithCounters(counted) => counted.0.export = export,
            Self::Described(_) => {}
        }
        match (self.attributes_mut(), sampling_attribute(export)) {
            (Some(attributes), Some((key, Value::Float(weight)))) => attributes.set(key, weight),
            (Some(attributes), Some((key, Value::Str(reason)))) => attributes.set(key, reason),
            _ => {}
        }
    }
}

impl Span {
    pub(crate) fn root(ids: SpanRef, (start, end): (u64, u64), links: Vec<Link>, body: Body) -> Self {
        let SpanRef { trace_id, span_id } = ids;
        Self { trace_id, span_id, parent: None, state: None, start, end, links, body }
    }

    pub(crate) fn ids(&self) -> SpanRef {
        SpanRef { trace_id: self.trace_id, span_id: self.span_id }
    }

    /// About how much memory it has apart from itself.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        let body = match &self.body {
            Body::Call(_) | Body::Operation(_) => 0,
            Body::WithCounters(counted) => size_of_val(&**counted) + size_of_val(&counted.1[..]),
            Body::Described(it) => {
                let events =
                    it.events.iter().map(|event| size_of::<Event>() + event.name.len()).sum::<usize>();
                size_of::<Described>() + it.name.len() + events + 64 * it.attributes.iter().count().max(4)
            }
        };
        body + self.links.capacity() * size_of::<Link>()
    }

    /// At most what it takes of a trace.
    pub(crate) fn size(&self) -> Size {
        let SpanHead { name, links, events, .. } = self.head();
        let mut bytes = name.len() + events.iter().map(|event| 16 + event.name.len()).sum::<usize>();
        self.attributes(&mut |key, value| bytes += attribute_bytes(key, value));
        // It may get one more link.
        Size::one(HEAD_BYTES + bytes as u32 + LINK_BYTES * (links.len() as u32 + 1))
    }

    pub(crate) fn with_counters(self, values: CounterValues) -> Self {
        match self.body {
            Body::Operation(kernel) => Self { body: Body::WithCounters(Box::new((kernel, values))), ..self },
            _ => self,
        }
    }
}

#[derive(Debug)]
pub(crate) struct CallBody {
    pub(crate) id: CorrelationId,
    pub(crate) function: Symbol,
    pub(crate) domain: Domain,
    pub(crate) thread: u32,
    pub(crate) stream: Option<Stream>,
    pub(crate) error: Option<Symbol>,
    pub(crate) arguments: Arguments,
    pub(crate) kernel: Option<&'static KernelName>,
    pub(crate) export: Export,
    pub(crate) stack: Option<Arc<Stack>>,
}

#[derive(Debug)]
pub(crate) struct OperationBody {
    pub(crate) work: Work,
    pub(crate) kernel: Option<&'static KernelName>,
    pub(crate) call: Option<CorrelationId>,
    pub(crate) stream: Option<u32>,
    pub(crate) queue: u32,
    pub(crate) delay: Option<f64>,
    pub(crate) geometry: Option<Geometry>,
    pub(crate) export: Export,
    pub(crate) stack: Option<Arc<Stack>>,
}

impl SpanData for Span {
    #[inline]
    fn span_type(&self) -> SpanType {
        match &self.body {
            Body::Call(CallBody { arguments: Arguments::Collective(..), .. }) => SpanType::Collective,
            Body::Call(_) => SpanType::Api,
            Body::Operation(operation) => operation.work.span_type(),
            Body::WithCounters(_) => SpanType::Kernel,
            Body::Described(described) => described.span_type,
        }
    }

    #[inline]
    fn head(&self) -> SpanHead<'_> {
        let (name, error) = match &self.body {
            Body::Call(call) => (call.function.as_str(), call.error.map(Symbol::as_str)),
            Body::Operation(operation) => (operation.name(), None),
            Body::WithCounters(counted) => (counted.0.name(), None),
            Body::Described(described) => (described.name.as_str(), described.error),
        };
        SpanHead {
            trace_id: self.trace_id,
            span_id: self.span_id,
            parent: self.parent,
            trace_state: self.state.as_deref().map_or("", String::as_str),
            name,
            start_unix_ns: self.start,
            end_unix_ns: self.end,
            error,
            links: &self.links,
            events: match &self.body {
                Body::Described(described) => &described.events,
                _ => &[],
            },
        }
    }

    /// All of this is inlined, so that the encoder's state stays in registers.
    #[inline(always)]
    fn attributes(&self, visit: &mut impl FnMut(&str, Value<'_>)) {
        visit(attr::SPAN_TYPE, Value::Str(self.span_type().as_str()));
        match &self.body {
            Body::Call(call) => call.attributes(visit),
            Body::Operation(operation) => operation.attributes(visit),
            Body::WithCounters(counted) => {
                counted.0.attributes(visit);
                counted.1.iter().for_each(|&(key, value)| visit(key, Value::Float(value)));
            }
            Body::Described(described) => {
                described.attributes.iter().for_each(|(key, value)| visit(key, value))
            }
        }
    }
}

impl CallBody {
    #[inline(always)]
    fn attributes(&self, visit: &mut impl FnMut(&str, Value<'_>)) {
        if let Some(error) = self.error {
            visit(attr::ERROR_TYPE, Value::Str(error.as_str()));
        }
        if let Some(domain) =
            self.domain.name().filter(|_| !matches!(self.arguments, Arguments::Collective(..)))
        {
            visit(attr::API_DOMAIN, Value::Str(domain));
        }
        visit(attr::CORRELATION_ID, int(self.id.get()));
        visit(attr::THREAD_ID, int(self.thread));
        if let Some(stream) = self.stream {
            visit(attr::STREAM_ID, int(stream.id));
        }
        let ordinal = self.stream.map(|stream| stream.device).filter(|device| *device != Stream::NO_DEVICE);
        if let Some(ordinal) = ordinal {
            visit(attr::DEVICE_ORDINAL, int(ordinal));
        }
        if let Some(kernel) = self.kernel {
            visit(attr::KERNEL_SHORT_NAME, Value::Str(&kernel.short));
        }
        match self.arguments {
            Arguments::None
            | Arguments::Synchronize(Awaited::Stream | Awaited::Device(Stream::NO_DEVICE)) => {}
            Arguments::Synchronize(Awaited::Device(ordinal)) => visit(attr::DEVICE_ORDINAL, int(ordinal)),
            Arguments::Launch { geometry, .. } => geometry_attributes(geometry, visit),
            Arguments::GraphLaunch(GraphId { handle: 0, .. }) => {}
            Arguments::GraphLaunch(graph) => visit(attr::GRAPH_ID, handle(graph.handle)),
            Arguments::Graph(graph) => visit(attr::GRAPH_ID, handle(graph)),
            Arguments::Copy { bytes, direction, .. } => {
                transfer_attributes(Work::Copy { bytes, direction }, visit)
            }
            Arguments::Fill { bytes } => transfer_attributes(Work::Fill { bytes }, visit),
            Arguments::Allocate { bytes, memory } => {
                visit(attr::MEMORY_BYTES, int(bytes));
                visit(attr::MEMORY_TYPE, Value::Str(memory.as_str()));
            }
            Arguments::Synchronize(Awaited::Event(event))
            | Arguments::RecordEvent(event)
            | Arguments::Event(event) => {
                visit(attr::EVENT_ID, handle(event));
            }
            Arguments::Collective(pattern, ran) => {
                visit(attr::COLLECTIVE_OPERATION, Value::Str(pattern.as_str()));
                if let Some(nanoseconds) = ran {
                    visit(attr::COLLECTIVE_GPU_TIME, Value::Float(seconds(nanoseconds)));
                }
            }
            Arguments::Device(_) if ordinal.is_some() => {}
            Arguments::Device(ordinal) => visit(attr::DEVICE_ORDINAL, Value::Int(ordinal.into())),
        }
        if let Some((key, value)) = sampling_attribute(self.export) {
            visit(key, value);
        }
        stack_attributes(self.stack.as_deref(), visit);
    }
}

impl OperationBody {
    fn name(&self) -> &str {
        self.work.span_name(self.kernel)
    }

    #[inline(always)]
    fn attributes(&self, visit: &mut impl FnMut(&str, Value<'_>)) {
        if let Some(kernel) = self.kernel {
            visit(attr::KERNEL_NAME, Value::Str(&kernel.full));
            visit(attr::KERNEL_ID, Value::Str(&kernel.id));
            visit(attr::KERNEL_CATEGORY, Value::Str(&kernel.category));
            geometry_attributes(self.geometry, visit);
        }
        transfer_attributes(self.work, visit);
        if let Some(call) = self.call {
            visit(attr::CORRELATION_ID, int(call.get()));
        }
        if let Some(stream) = self.stream {
            visit(attr::STREAM_ID, int(stream));
        }
        if self.queue != Operation::NO_QUEUE {
            visit(attr::QUEUE_ID, int(self.queue));
        }
        if let Some(delay) = self.delay {
            visit(attr::QUEUE_DELAY, Value::Float(delay));
        }
        if let Some((key, value)) = sampling_attribute(self.export) {
            visit(key, value);
        }
        stack_attributes(self.stack.as_deref(), visit);
    }
}

fn int(number: impl Into<u64>) -> Value<'static> {
    Value::Int(i64::try_from(number.into()).unwrap_or(i64::MAX))
}

/// Tells handles apart without publishing an address of the process.
fn handle(address: u64) -> Value<'static> {
    int(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40)
}

#[inline(always)]
fn geometry_attributes(geometry: Option<Geometry>, visit: &mut impl FnMut(&str, Value<'_>)) {
    let Some(Geometry { grid, workgroup, shared_bytes }) = geometry else { return };
    let workgroup = workgroup.map(u32::from);
    let items = |[x, y, z]: [u32; 3]| int((u64::from(x) * u64::from(y)).saturating_mul(z.into()));
    visit(attr::KERNEL_GRID_SIZE, items(grid));
    shape_attribute(attr::KERNEL_GRID_SHAPE, grid, visit);
    visit(attr::KERNEL_WORKGROUP_SIZE, items(workgroup));
    shape_attribute(attr::KERNEL_WORKGROUP_SHAPE, workgroup, visit);
    if shared_bytes > 0 {
        visit(attr::KERNEL_SHARED_MEMORY, int(shared_bytes));
    }
}

#[inline(always)]
fn shape_attribute(key: &str, [x, y, z]: [u32; 3], visit: &mut impl FnMut(&str, Value<'_>)) {
    if (y, z) != (1, 1) {
        visit(key, Value::Str(&format!("{x}x{y}x{z}")));
    }
}

#[inline(always)]
fn transfer_attributes(work: Work, visit: &mut impl FnMut(&str, Value<'_>)) {
    match work {
        Work::Copy { bytes, direction } => {
            if direction.is_some() {
                visit(attr::COPY_DIRECTION, Value::Str(Direction::name(direction)));
            }
            if let Some(bytes) = bytes {
                visit(attr::COPY_BYTES, int(bytes));
            }
        }
        Work::Fill { bytes: Some(bytes) } => visit(attr::FILL_BYTES, int(bytes)),
        Work::Fill { bytes: None } | Work::Kernel(_) => {}
    }
}

#[inline(always)]
fn stack_attributes(stack: Option<&Stack>, visit: &mut impl FnMut(&str, Value<'_>)) {
    if let Some(stack) = stack.and_then(Stack::get) {
        stack.attributes(&mut |key, value| visit(key, value));
    }
}

fn sampling_attribute(export: Export) -> Option<(&'static str, Value<'static>)> {
    match export {
        Export::Sampled { weight, .. } => Some((attr::SAMPLING_WEIGHT, Value::Float(weight.into()))),
        Export::Slow => Some((attr::SAMPLING_REASON, Value::Str("slow"))),
        Export::Failed => Some((attr::SAMPLING_REASON, Value::Str("failed"))),
        Export::Peer => Some((attr::SAMPLING_REASON, Value::Str("peer"))),
        Export::Dump => Some((attr::SAMPLING_REASON, Value::Str("dump"))),
        Export::No | Export::Held | Export::Forced => None,
    }
}
