//! OTLP over HTTP, as protobuf or JSON.

use std::io::Write;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue};
use rocm_otel_settings::{Compression, Protocol};

use super::client::{Answer, Client};
use super::{Failure, Receipt, Target, Transport, Verdict, response};

pub(super) struct Http(pub Client);

impl Transport for Http {
    fn send(&mut self, request: &[u8]) -> Result<Receipt, Failure> {
        let target = self.0.target.clone();
        let mut headers = HeaderMap::new();
        let is_json = target.endpoint.protocol == Protocol::HttpJson;
        let content_type = if is_json { "application/json" } else { "application/x-protobuf" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        let body = if target.endpoint.compression == Compression::Gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            gzip(request).map_err(|why| Failure::new(Verdict::Rejected, "gzip", why))?
        } else {
            Bytes::copy_from_slice(request)
        };
        let answer = self.0.post(&target.uri, &headers, &body)?;
        if answer.status().is_success() {
            Ok(response::receipt(&target, body.len(), &answer.into_body().to_bytes()))
        } else {
            Err(failure(&target, answer))
        }
    }
}

fn gzip(request: &[u8]) -> std::io::Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(3));
    encoder.write_all(request)?;
    Ok(encoder.finish()?.into())
}

/// What an HTTP status other than success means.
pub(super) fn failure(target: &Target, answer: Answer) -> Failure {
    let status = answer.status();
    let verdict = match status.as_u16() {
        429 | 502..=504 => Verdict::Retry(retry_after(answer.headers())),
        404 => Verdict::Unsupported,
        _ => Verdict::Rejected,
    };
    let reason = target.quote(&response::reason(&answer.into_body().to_bytes()));
    let separator = if reason.is_empty() { "" } else { ": " };
    Failure::new(verdict, status.as_str(), format_args!("HTTP {status}{separator}{reason}"))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
