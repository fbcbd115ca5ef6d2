//! The stock SDK and `tracing`, on a multi-threaded runtime. Their spans get the ids of numbered requests.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{self, Waker};
use std::thread;
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry::trace::{
    FutureExt, SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState, Tracer, TracerProvider,
};
use opentelemetry_sdk::trace::{IdGenerator, SdkTracer, SdkTracerProvider, TracerProviderBuilder};
use tokio::task::{JoinSet, spawn_blocking, yield_now};
use tracing::{Instrument, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

use crate::gpu::{self, NONE, span_id, trace_id, work};

const UNSAMPLED: u64 = 3;

thread_local!(static NEXT: Cell<u64> = const { Cell::new(NONE) });

#[derive(Debug)]
struct NextIds;

impl IdGenerator for NextIds {
    fn new_trace_id(&self) -> TraceId {
        trace_id(NEXT.get()).into()
    }

    fn new_span_id(&self) -> SpanId {
        span_id(NEXT.get()).into()
    }
}

fn provider() -> TracerProviderBuilder {
    SdkTracerProvider::builder().with_id_generator(NextIds)
}

/// The remote caller of a request, whose span is the next that this thread starts.
fn caller(request: u64) -> Context {
    NEXT.set(request);
    let flags = TraceFlags::default().with_sampled(request != UNSAMPLED);
    let state = TraceState::from_key_value([("ot", "th:8;rv:f0000000000001")]).unwrap();
    Context::new().with_remote_span_context(SpanContext::new(
        trace_id(request).into(),
        1.into(),
        flags,
        true,
        state,
    ))
}

fn opentelemetry_span(tracer: &SdkTracer, request: u64) -> Context {
    Context::new().with_span(tracer.start_with_context("request", &caller(request)))
}

fn tracing_span(request: u64) -> Span {
    let span = info_span!("request");
    span.set_parent(caller(request)).unwrap();
    // This starts it, while its ids are the next.
    span.context();
    span
}

/// Launches four kernels, the last from a blocking thread through what `carry` makes of it.
async fn serve(request: u64, carry: fn(u64) -> Box<dyn FnOnce() + Send>) {
    for _ in 0..3 {
        work(request);
        yield_now().await;
    }
    spawn_blocking(carry(request)).await.unwrap();
    spawn_blocking(|| work(NONE)).await.unwrap();
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Runs requests 10 to 41 at once, and the unsampled one. Each begins on this thread, so each does move.
fn run_tasks(task: impl Fn(u64) -> Task) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    runtime.block_on(async {
        let mut tasks = JoinSet::new();
        for mut task in (10..42).chain([UNSAMPLED]).map(task) {
            assert!(task.as_mut().poll(&mut task::Context::from_waker(Waker::noop())).is_pending());
            tasks.spawn(task);
        }
        tasks.join_all().await;
    });
}

/// Lets the test see which summaries have come while the process lives.
fn pause() {
    gpu::synchronize();
    rocm_otel_api::flush(Duration::from_secs(60)).unwrap();
    println!("flushed");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

pub fn opentelemetry_tasks() {
    work(NONE);
    let provider = provider().with_span_processor(rocm_otel_api::span_processor()).build();
    let tracer = provider.tracer("test");
    let carry = |request| -> Box<dyn FnOnce() + Send> {
        let context = Context::current();
        Box::new(move || {
            let _attached = context.attach();
            work(request);
        })
    };
    run_tasks(|request| Box::pin(serve(request, carry).with_context(opentelemetry_span(&tracer, request))));

    let _open = opentelemetry_span(&tracer, 1).attach();
    work(1);
    let inner = opentelemetry_span(&tracer, 2).attach();
    work(2);
    drop(inner);
    work(1);
    pause();
}

pub fn tracing_tasks(arrangement: &str) {
    work(NONE);
    let provider = provider().build();
    let tracer = provider.tracer("test");
    let active = arrangement != "tracing-inactive";
    let (registry, gpu) = (tracing_subscriber::registry(), rocm_otel_api::layer());
    if arrangement == "tracing-first" {
        registry.with(gpu).with(tracing_opentelemetry::layer().with_tracer(tracer.clone())).init();
    } else {
        let exporting =
            tracing_opentelemetry::layer().with_tracer(tracer.clone()).with_context_activation(active);
        registry.with(exporting).with(gpu).init();
    }
    let carry = |request| -> Box<dyn FnOnce() + Send> {
        let span = Span::current();
        Box::new(move || span.in_scope(|| work(request)))
    };
    run_tasks(|request| Box::pin(serve(request, carry).instrument(tracing_span(request))));

    // Spans may be left out of order, and OpenTelemetry's own spans may lie within them.
    let left_early = tracing_span(4).entered();
    let _open = tracing_span(1).entered();
    drop(left_early);
    work(1);
    let inner = opentelemetry_span(&tracer, 2).attach();
    work(2);
    inner_ends(inner);
    work(1);
    pause();
}

/// The layer sees only `tracing`'s spans.
fn inner_ends(attached: opentelemetry::ContextGuard) {
    rocm_otel_api::Context::from(Context::current().span().span_context()).end();
    drop(attached);
}

/// Calls HIP from a thread-local's destructor, after OpenTelemetry's own thread-local is gone.
pub fn late_destructor() {
    struct CallsHip;
    impl Drop for CallsHip {
        fn drop(&mut self) {
            gpu::synchronize();
        }
    }
    thread_local!(static LATE: CallsHip = const { CallsHip });

    let provider = provider().with_span_processor(rocm_otel_api::span_processor()).build();
    let tracer = provider.tracer("test");
    work(NONE);
    let thread = thread::spawn(move || {
        LATE.with(|_| ());
        let _attached = opentelemetry_span(&tracer, 1).attach();
        work(1);
    });
    thread.join().unwrap();
}
