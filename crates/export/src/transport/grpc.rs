//! OTLP over gRPC. tonic frames, compresses and reads the status; the [`Client`] carries the bytes.

use std::future::{Ready, ready};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use bytes::{Buf, BufMut, Bytes};
use http::StatusCode;
use http::uri::PathAndQuery;
use http_body_util::BodyExt;
use rocm_otel_config::{Compression, Signal};
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Status};

use super::client::{Client, HttpResponse};
use super::{Failure, Receipt, Target, Transport, Verdict, response};

pub(super) struct Grpc(pub Client);

impl Transport for Grpc {
    fn send(&mut self, request: &[u8]) -> Result<Receipt, Failure> {
        let target = self.0.target.clone();
        let path = PathAndQuery::from_static(match target.signal {
            Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
            Signal::Profiles => {
                "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export"
            }
        });
        let timeout = self.0.timeout;
        let mut call = Call { client: &mut self.0, bytes: 0, failure: None };
        let mut grpc = tonic::client::Grpc::with_origin(&mut call, target.uri.clone())
            .accept_compressed(CompressionEncoding::Gzip);
        if target.endpoint.compression == Compression::Gzip {
            grpc = grpc.send_compressed(CompressionEncoding::Gzip);
        }
        let mut request = tonic::Request::new(Bytes::copy_from_slice(request));
        request.set_timeout(timeout);
        match complete(grpc.unary(request, path, PassThrough)) {
            Ok(answer) => response::receipt(&target, call.bytes, "application/grpc+proto", answer.get_ref()),
            Err(status) => Err(call.failure.unwrap_or_else(|| failure(&target, &status))),
        }
    }
}

fn failure(target: &Target, status: &Status) -> Failure {
    let delay = response::retry_info(status.details());
    let (retry, rejected) = (Verdict::Retry(delay), Verdict::Rejected);
    let (name, verdict) = match status.code() {
        Code::Cancelled => ("CANCELLED", retry),
        Code::DeadlineExceeded => ("DEADLINE_EXCEEDED", retry),
        Code::Aborted => ("ABORTED", retry),
        Code::OutOfRange => ("OUT_OF_RANGE", retry),
        Code::Unavailable => ("UNAVAILABLE", retry),
        Code::DataLoss => ("DATA_LOSS", retry),
        Code::ResourceExhausted => ("RESOURCE_EXHAUSTED", if delay.is_some() { retry } else { rejected }),
        Code::Unimplemented => ("UNIMPLEMENTED", Verdict::Unsupported),
        Code::InvalidArgument => ("INVALID_ARGUMENT", rejected),
        Code::NotFound => ("NOT_FOUND", rejected),
        Code::AlreadyExists => ("ALREADY_EXISTS", rejected),
        Code::PermissionDenied => ("PERMISSION_DENIED", rejected),
        Code::FailedPrecondition => ("FAILED_PRECONDITION", rejected),
        Code::Internal => ("INTERNAL", rejected),
        Code::Unauthenticated => ("UNAUTHENTICATED", rejected),
        Code::Ok | Code::Unknown => ("UNKNOWN", rejected),
    };
    Failure::new(verdict, name, format_args!("gRPC {name}: {}", target.secrets.redact(status.message())))
}

/// Runs a future that waits for nothing outside itself, as tonic's do with whole bodies in memory.
fn complete<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

/// The service under tonic for one request. It keeps a failure below gRPC as it was, since tonic
/// would call it UNKNOWN, which is not retried.
struct Call<'a> {
    client: &'a mut Client,
    bytes: usize,
    failure: Option<Failure>,
}

impl Call<'_> {
    fn exchange(&mut self, request: http::Request<tonic::body::Body>) -> Result<HttpResponse, Failure> {
        let (head, body) = request.into_parts();
        let body =
            complete(body.collect()).map_err(|status| failure(&self.client.target, &status))?.to_bytes();
        self.bytes = body.len();
        let answer = self.client.post(&head.uri, &head.headers, &body)?;
        let (target, media_type) = (&self.client.target, response::media_type(answer.headers()));
        let has_failed = answer.headers().get(Status::GRPC_STATUS).is_some_and(|status| status != "0");
        if has_failed || answer.status() == StatusCode::OK && media_type.starts_with("application/grpc") {
            Ok(with_one_status(without_broken_details(answer)))
        } else if answer.status().is_success() {
            Err(response::invalid(target, &media_type, &answer.into_body().to_bytes()))
        } else {
            Err(super::http::failure(target, answer))
        }
    }
}

impl tower_service::Service<http::Request<tonic::body::Body>> for Call<'_> {
    type Response = HttpResponse;
    type Error = Failure;
    type Future = Ready<Result<HttpResponse, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        ready(self.exchange(request).inspect_err(|failure| self.failure = Some(failure.clone())))
    }
}

/// tonic would believe a success in the headers, and not read the status in the trailers.
fn with_one_status(mut answer: HttpResponse) -> HttpResponse {
    if answer.body().trailers().is_some_and(|trailers| trailers.contains_key(Status::GRPC_STATUS)) {
        answer.headers_mut().remove(Status::GRPC_STATUS);
    }
    answer
}

/// tonic panics on a status whose details are not base64, so such a status reaches it without them.
fn without_broken_details(answer: HttpResponse) -> HttpResponse {
    let is_broken = |headers: &&http::HeaderMap| {
        headers.get(Status::GRPC_STATUS_DETAILS).is_some_and(|details| {
            BASE64_STANDARD.decode(details).is_err() && BASE64_STANDARD_NO_PAD.decode(details).is_err()
        })
    };
    let Some(headers) = answer.body().trailers().into_iter().chain([answer.headers()]).find(is_broken) else {
        return answer;
    };
    let mut bare = HttpResponse::default();
    bare.headers_mut().clone_from(headers);
    bare.headers_mut().remove(Status::GRPC_STATUS_DETAILS);
    bare
}

/// The codec for messages that are already encoded.
struct PassThrough;

impl Codec for PassThrough {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PassThrough {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for PassThrough {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
