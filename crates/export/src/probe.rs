//! Tries an endpoint with an empty request, exactly as the exporter would reach it.

use rocm_otel_config::{Endpoint, Signal};

use crate::encode::Format;
use crate::transport::{Failure, Target, Verdict};

/// Why an endpoint did not take a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeError {
    /// No connection could be made.
    Unreachable,
    /// The handshake failed.
    Tls,
    /// It connected, and got no answer that it understood.
    Broken,
    /// The receiver wants credentials, or others.
    Unauthorized,
    /// The receiver does not take this signal, or not at this path.
    Unsupported,
    /// The receiver asks to be tried later.
    Busy,
    /// Any other answer.
    Other,
}

/// Sends one request that holds nothing. The words that come with a refusal hold no credentials.
pub fn probe(endpoint: &Endpoint, signal: Signal) -> Result<(), (ProbeError, String)> {
    let target = Target::new(endpoint, signal).map_err(|why| (ProbeError::Other, why.to_string()))?;
    let format = Format::of(endpoint.protocol);
    let Err(Failure { verdict, cause, message }) = target.transport().send(format.empty_request()) else {
        return Ok(());
    };
    let refusal = match (&*cause, verdict) {
        ("tls", _) => ProbeError::Tls,
        ("connection_lost" | "timeout" | "invalid_response", _) => ProbeError::Broken,
        ("401" | "403" | "UNAUTHENTICATED" | "PERMISSION_DENIED", _) => ProbeError::Unauthorized,
        (_, Verdict::Unreachable) => ProbeError::Unreachable,
        (_, Verdict::Unsupported) => ProbeError::Unsupported,
        (_, Verdict::Retry(_)) => ProbeError::Busy,
        (_, Verdict::Rejected) => ProbeError::Other,
    };
    Err((refusal, message))
}
