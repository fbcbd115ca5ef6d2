//! A gRPC service that normalises vectors on a GPU. It is instrumented with `tracing` and OpenTelemetry as any
//! service is, and one line puts its GPU work into those traces.
//!
//! Usage: `grpc-server [ADDRESS]`. Ctrl-C stops it.

use anyhow::Result;
use opentelemetry::trace::TracerProvider;
use rocm_otel_example_grpc::gpu::Device;
use rocm_otel_example_grpc::service::vectors_server::{Vectors, VectorsServer};
use rocm_otel_example_grpc::{Rows, WIDTH, telemetry};
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use tracing::{Instrument, Level, Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[tokio::main(flavor = "multi_thread", worker_threads = 4)]
async fn main() -> Result<()> {
    let provider = telemetry::provider("vectors")?;
    tracing_subscriber::registry()
        .with(Targets::new().with_target(module_path!(), Level::INFO))
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("vectors")))
        .with(rocm_otel_api::layer()) // The one line.
        .init();

    let service = VectorsServer::new(Service { device: Device::open()? });
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:50051".into());
    let connections = TcpIncoming::bind(address.parse()?)?.with_nodelay(Some(true));
    let mut interrupts = signal(SignalKind::interrupt())?;
    println!("Listening on http://{}", connections.local_addr()?);
    let interrupted = async move {
        interrupts.recv().await;
    };
    Server::builder().serve_with_incoming_shutdown(service, connections, interrupted).await?;

    provider.shutdown()?;
    // HIP 7.2 can abort if the process exits while its completion thread still frees commands.
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    Ok(())
}

struct Service {
    device: &'static Device,
}

#[tonic::async_trait]
impl Vectors for Service {
    async fn normalize(&self, request: Request<Rows>) -> Result<Response<Rows>, Status> {
        let (metadata, _, Rows { values }) = request.into_parts();
        if values.is_empty() || !values.len().is_multiple_of(WIDTH) {
            return Err(Status::invalid_argument(format!("expected rows of {WIDTH} numbers")));
        }
        let span = info_span!("example.Vectors/Normalize", otel.kind = "server");
        // This fails only for a span that is filtered out.
        let _ = span.set_parent(telemetry::extract(&metadata));
        match normalize(self.device, values).instrument(span).await {
            Ok(values) => Ok(Response::new(Rows { values })),
            Err(error) => Err(Status::internal(format!("{error:#}"))),
        }
    }
}

/// After each `await`, the task may go on in another thread, with other requests' work in between.
async fn normalize(device: &'static Device, values: Vec<f32>) -> Result<Vec<f32>> {
    let mut batch = blocking(info_span!("upload"), move || device.upload(&values)).await?;
    // A launch only queues its kernel, so it need not leave the runtime's threads.
    batch.subtract_mean()?;
    tokio::task::yield_now().await;
    batch.scale_to_unit_length()?;
    blocking(info_span!("download"), move || batch.download()).await
}

/// Runs work that waits for the GPU on a thread that may block, and takes a span along.
async fn blocking<T: Send + 'static>(
    span: Span,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(move || span.in_scope(work)).await?
}
