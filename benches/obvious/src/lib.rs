//! A HIP tracer made the obvious way, for the benchmark to compare with: a span for each call and kernel,
//! through `opentelemetry_sdk`'s batch processor and `opentelemetry-otlp`, with their default settings.
//!
//! It does less than the bridge: no statuses, demangling or metrics. Only `benches/programs/blocks.c` loads it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use hip_sys::{
    ActivityRecord, Arguments, Callback, DISABLED, DOMAIN_API, DOMAIN_OPS, ENABLED, Function, Layout,
    RECORD_FOLLOWS, Runtime,
};
use opentelemetry::trace::{Span as _, SpanContext, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span, SpanData, SpanExporter};

/// A graph's launch has any number of records, so calls are forgotten by age.
const REMEMBERED_CALLS: usize = 8_192;

static STATE: LazyLock<State> = LazyLock::new(State::new);
static LAST_CALL: AtomicU64 = AtomicU64::new(0);
static MADE: AtomicU64 = AtomicU64::new(0);
static DELIVERED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static OPEN: RefCell<Vec<Span>> = const { RefCell::new(Vec::new()) };
}

struct State {
    layout: Layout,
    /// By operation.
    functions: Vec<(&'static str, Function)>,
    boot: SystemTime,
    parents: Mutex<BTreeMap<u64, SpanContext>>,
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    _network: tokio::runtime::Runtime,
}

impl State {
    fn new() -> Self {
        let hip = Runtime::loaded().pop().expect("HIP is not loaded");
        // SAFETY: the program starts the tracer between its calls of HIP.
        let layout = unsafe { hip.version() }
            .and_then(rocm_otel_compat::layout_from_headers)
            .expect("this HIP's layout is not known");
        let names = (0..1_024).map(|operation| hip.function_name(operation).unwrap_or("unknown"));
        let uptime = std::fs::read_to_string("/proc/uptime").unwrap();
        let uptime = Duration::from_secs_f64(uptime.split(' ').next().unwrap().parse().unwrap());

        let network = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
        let exporter =
            network.block_on(async { opentelemetry_otlp::SpanExporter::builder().with_tonic().build() });
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(CountingExporter(exporter.unwrap())).build();
        Self {
            layout,
            functions: names.map(|name| (name, Function::named(name))).collect(),
            boot: SystemTime::now() - uptime,
            parents: Mutex::default(),
            tracer: provider.tracer("obvious"),
            provider,
            _network: network,
        }
    }
}

/// The SDK does not tell what its queue drops, so this counts what gets through.
#[derive(Debug)]
struct CountingExporter(opentelemetry_otlp::SpanExporter);

impl SpanExporter for CountingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as u64;
        self.0.export(batch).await.inspect(|()| _ = DELIVERED.fetch_add(count, Relaxed))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

/// Returns the callback for HIP's slot. Spans go to `OTEL_EXPORTER_OTLP_ENDPOINT`.
#[unsafe(no_mangle)]
extern "C" fn obvious_start() -> Callback {
    LazyLock::force(&STATE);
    callback
}

/// Exports what is queued, and tells how many spans there were and how many were delivered.
#[unsafe(no_mangle)]
extern "C" fn obvious_finish(made: &mut u64, delivered: &mut u64) {
    // What a failure leaves behind shows in the counts.
    let _ = STATE.provider.shutdown();
    (*made, *delivered) = (MADE.load(Relaxed), DELIVERED.load(Relaxed));
}

unsafe extern "C" fn callback(domain: u32, _: u32, data: *mut c_void) -> c_int {
    match domain {
        // SAFETY: HIP passes the data of the call that is beginning, and the layout is this release's.
        DOMAIN_API => unsafe {
            STATE.layout.set_correlation_id(data, LAST_CALL.fetch_add(1, Relaxed) + 1);
            STATE.layout.set_phases(data, Some(enter), Some(exit));
        },
        DOMAIN_OPS if data.is_null() || data == RECORD_FOLLOWS => {}
        // SAFETY: any other value is a record, which is valid during this call.
        DOMAIN_OPS => unsafe { report(&*data.cast()) },
        _ => return DISABLED,
    }
    ENABLED
}

unsafe extern "C" fn enter(operation: u32, data: *mut c_void) {
    let (name, function) = STATE.functions[operation as usize];
    // SAFETY: HIP passes the data that `callback` prepared, with the arguments filled in.
    let (id, arguments) = unsafe { (STATE.layout.correlation_id(data), function.arguments(data, false)) };
    let mut attributes =
        vec![KeyValue::new("rocm.span.type", "api"), KeyValue::new("rocm.correlation_id", id as i64)];
    if let Arguments::Launch { grid, workgroup, .. } = arguments {
        let items = |shape: [u32; 3]| shape.map(i64::from).iter().product::<i64>();
        attributes.push(KeyValue::new("rocm.kernel.grid_size", items(grid)));
        attributes.push(KeyValue::new("rocm.kernel.workgroup_size", items(workgroup)));
    }
    let span = STATE.tracer.span_builder(name).with_attributes(attributes).start(&STATE.tracer);
    if matches!(arguments, Arguments::Launch { .. } | Arguments::Graph { .. }) {
        let mut parents = STATE.parents.lock().unwrap();
        parents.insert(id, span.span_context().clone());
        if parents.len() > REMEMBERED_CALLS {
            parents.pop_first();
        }
    }
    OPEN.with_borrow_mut(|open| open.push(span));
}

unsafe extern "C" fn exit(_: u32, _: *mut c_void) {
    if let Some(mut span) = OPEN.with_borrow_mut(Vec::pop) {
        span.end();
        MADE.fetch_add(1, Relaxed);
    }
}

/// # Safety
/// The callback that was given `record` must still be running.
unsafe fn report(record: &ActivityRecord) {
    // SAFETY: the caller's promise.
    let Some(name) = (unsafe { record.kernel_name() }) else { return };
    let name = name.to_string_lossy().into_owned();
    let parent = STATE.parents.lock().unwrap().get(&record.correlation_id).cloned();
    let context = parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent));
    let attributes = [
        KeyValue::new("rocm.span.type", "kernel"),
        KeyValue::new("rocm.correlation_id", record.correlation_id as i64),
        KeyValue::new("rocm.kernel.name", name.clone()),
        KeyValue::new("rocm.queue.id", record.queue as i64),
    ];
    let time = |since_boot| STATE.boot + Duration::from_nanos(since_boot);
    let builder = STATE.tracer.span_builder(name).with_start_time(time(record.begin_ns));
    let mut span = builder.with_attributes(attributes).start_with_context(&STATE.tracer, &context);
    span.end_with_timestamp(time(record.end_ns));
    MADE.fetch_add(1, Relaxed);
}
