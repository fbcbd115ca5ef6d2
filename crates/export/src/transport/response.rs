//! The messages that receivers answer with. Those of all signals have the same shape.

use std::time::Duration;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use prost::Message;
use prost_types::{Any, Duration as Delay};
use rocm_otel_config::Signal;
use serde_json::Value;

use super::{Failure, INVALID_RESPONSE, Receipt, Target, Verdict};

#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// `google.rpc.Status`.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<Delay>,
}

/// Reads the body of a success. Proxies, login pages and other services answer 200 too, so all but an export
/// response is a failure. Some receivers answer in the other encoding, or do not name theirs.
pub(super) fn receipt(
    target: &Target,
    bytes: usize,
    media_type: &str,
    body: &[u8],
) -> Result<Receipt, Failure> {
    let partial = match serde_json::from_slice(body) {
        _ if body.trim_ascii().is_empty() => Some(PartialSuccess::default()),
        _ if media_type.contains("html") => None,
        Ok(json) => from_json(&json),
        // Many short texts are protobuf, made of unknown fields.
        Err(_) => ExportResponse::decode(body).ok().and_then(|response| {
            response.partial_success.or_else(|| media_type.contains("proto").then(PartialSuccess::default))
        }),
    };
    let receipt = partial.and_then(|PartialSuccess { rejected, error_message }| {
        let notice = (!error_message.is_empty()).then(|| target.secrets.redact(&error_message));
        Some(Receipt { bytes, rejected: rejected.try_into().ok()?, notice })
    });
    receipt.ok_or_else(|| invalid(target, media_type, body))
}

/// The failure of a request whose answer claims success in something other than OTLP.
pub(super) fn invalid(target: &Target, media_type: &str, body: &[u8]) -> Failure {
    // A page says nothing in its first lines, and may hold a session's token.
    let words = if media_type.contains("html") { "".into() } else { String::from_utf8_lossy(body) };
    let shown = target.secrets.redact(&format!("{media_type} {words}"));
    let message = format!("the answer is not OTLP's, so something else has that address ({shown})");
    Failure::new(Verdict::Rejected, INVALID_RESPONSE, message)
}

/// An answer's `content-type` in lower case, without its parameters.
pub(super) fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Protobuf's JSON allows either spelling of a name, `null` for a default, and a count in quotes.
fn from_json(json: &Value) -> Option<PartialSuccess> {
    fn field<'a>(object: &'a Value, names: &[&str]) -> Option<&'a Value> {
        names.iter().find_map(|name| object.get(name))
    }
    let Some(partial) = field(json, &["partialSuccess", "partial_success"]) else {
        return json.as_object()?.is_empty().then(PartialSuccess::default);
    };
    let names = |signal| match signal {
        Signal::Traces => ["rejectedSpans", "rejected_spans"],
        Signal::Metrics => ["rejectedDataPoints", "rejected_data_points"],
        Signal::Profiles => ["rejectedProfiles", "rejected_profiles"],
    };
    let count = Signal::all().find_map(|signal| field(partial, &names(signal)));
    let rejected = match count.filter(|count| !count.is_null()) {
        Some(count) => count.as_i64().or_else(|| count.as_str()?.parse().ok())?,
        None => 0,
    };
    let message = field(partial, &["errorMessage", "error_message"]).and_then(Value::as_str);
    (partial.is_object() || partial.is_null())
        .then(|| PartialSuccess { rejected, error_message: message.unwrap_or_default().to_owned() })
}

/// The reason in the body of an HTTP failure: a status in either form, or plain text.
pub(super) fn reason(body: &[u8]) -> String {
    let from_json = || Some(serde_json::from_slice::<Value>(body).ok()?.get("message")?.as_str()?.to_owned());
    let from_protobuf =
        || RpcStatus::decode(body).ok().map(|status| status.message).filter(|text| !text.is_empty());
    from_json().or_else(from_protobuf).unwrap_or_else(|| String::from_utf8_lossy(body).into_owned())
}

/// The delay of the `RetryInfo` among a gRPC status's details.
pub(super) fn retry_info(details: &[u8]) -> Option<Duration> {
    let details = RpcStatus::decode(details).ok()?.details;
    let info = details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let Delay { seconds, nanos } = RetryInfo::decode(&*info.value).ok()?.retry_delay.unwrap_or_default();
    Some(
        Duration::from_secs(seconds.try_into().unwrap_or(0))
            + Duration::from_nanos(nanos.try_into().unwrap_or(0)),
    )
}
