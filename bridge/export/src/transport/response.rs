//! The messages that receivers answer with. Those of traces and metrics have the same shape.

use std::time::Duration;

use prost::Message;
use serde_json::Value;

use super::{Receipt, Target};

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
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

/// Reads the body of a success. One that makes no sense does not undo the success.
pub(super) fn receipt(target: &Target, bytes: usize, body: &[u8]) -> Receipt {
    let partial = match serde_json::from_slice(body) {
        Ok(json) => partial_success_from(&json),
        Err(_) => ExportResponse::decode(body).ok().and_then(|response| response.partial_success),
    };
    let PartialSuccess { rejected, error_message } = partial.unwrap_or_default();
    let notice = (!error_message.is_empty()).then(|| target.quote(&error_message));
    Receipt { bytes, rejected: rejected.try_into().unwrap_or(0), notice }
}

fn partial_success_from(json: &Value) -> Option<PartialSuccess> {
    let partial = json.get("partialSuccess")?;
    let rejected = partial.get("rejectedSpans").or_else(|| partial.get("rejectedDataPoints"));
    let rejected = rejected.and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok()));
    let message = partial.get("errorMessage").and_then(Value::as_str);
    Some(PartialSuccess {
        rejected: rejected.unwrap_or(0),
        error_message: message.unwrap_or_default().to_owned(),
    })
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
