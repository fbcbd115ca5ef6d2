//! Sends requests to `grpc-server` all at once, each in a trace of its own and with its own number of rows.
//!
//! Usage: `grpc-client [URL [COUNT]]`.

use anyhow::{Context as _, Result, ensure};
use opentelemetry::trace::{SpanKind, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::SdkTracer;
use rocm_otel_example_grpc::service::vectors_client::VectorsClient;
use rocm_otel_example_grpc::{Rows, WIDTH, telemetry};
use tokio::task::JoinSet;
use tonic::Request;
use tonic::transport::Channel;

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().unwrap_or_else(|| "http://127.0.0.1:50051".into());
    let count: usize = arguments.next().map_or(Ok(8), |count| count.parse()).context("COUNT is no number")?;

    let provider = telemetry::provider("vectors-client")?;
    let client = VectorsClient::connect(url.clone()).await.with_context(|| format!("can't reach {url}"))?;
    let requests: JoinSet<_> = (0..count)
        .map(|index| call(client.clone(), provider.tracer("vectors-client"), 101 + 2 * index))
        .collect();
    let outcome = requests.join_all().await.into_iter().collect();
    provider.shutdown()?;
    outcome
}

async fn call(mut client: VectorsClient<Channel>, tracer: SdkTracer, rows: usize) -> Result<()> {
    let span = tracer
        .span_builder("example.Vectors/Normalize")
        .with_kind(SpanKind::Client)
        .with_attributes([KeyValue::new("example.rows", rows as i64)])
        .start(&tracer);
    let context = Context::current_with_span(span);

    let mut request = Request::new(Rows { values: (0..rows * WIDTH).map(|index| index as f32).collect() });
    telemetry::inject(&context, request.metadata_mut());
    let answer = client.normalize(request).await?.into_inner();
    ensure!(answer.values.len() == rows * WIDTH, "the answer to {rows} rows has another size");
    println!("{rows} rows in trace {}", context.span().span_context().trace_id());
    Ok(())
}
