//! OTLP over HTTP, as protobuf or JSON.

use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue};
use rocm_otel_config::{Compression, Protocol};

use super::client::{Client, HttpResponse, MAX_RESPONSE_BYTES};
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
            response::receipt(&target, body.len(), &response::media_type(answer.headers()), &content(answer))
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

/// An answer's body. A request without `accept-encoding` lets the receiver compress that.
fn content(answer: HttpResponse) -> Bytes {
    let is_gzip = answer.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
    let (body, mut plain) = (answer.into_body().to_bytes(), Vec::new());
    let is_decoded = is_gzip
        && GzDecoder::new(&*body)
            .take(MAX_RESPONSE_BYTES as u64)
            .read_to_end(&mut plain)
            .is_ok_and(|length| length < MAX_RESPONSE_BYTES);
    if is_decoded { plain.into() } else { body }
}

/// What an HTTP status other than success means.
pub(super) fn failure(target: &Target, answer: HttpResponse) -> Failure {
    let status = answer.status();
    let verdict = match status.as_u16() {
        429 | 502..=504 => Verdict::Retry(retry_after(answer.headers())),
        404 => Verdict::Unsupported,
        _ => Verdict::Rejected,
    };
    let reason = target.secrets.redact(&response::reason(&content(answer)));
    let separator = if reason.is_empty() { "" } else { ": " };
    Failure::new(verdict, status.as_str(), format_args!("HTTP {status}{separator}{reason}"))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
