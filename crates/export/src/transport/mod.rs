//! Ways to hand over one encoded request, and the answers that they share.

mod client;
mod executor;
mod fallback;
mod files;
mod grpc;
mod http;
mod response;
mod secrets;
mod socket;
mod tls;

use std::fmt;
use std::time::Duration;

pub(crate) use self::client::Target;
pub(crate) use self::fallback::Fallback;
pub(crate) use self::files::FileSet;

const CONNECTION_LOST: &str = "connection_lost";
/// The cause of an answer that claims success, and is no export response.
const INVALID_RESPONSE: &str = "invalid_response";

/// Delivers requests one at a time, blocking its thread.
pub(crate) trait Transport: Send {
    fn send(&mut self, request: &[u8]) -> Result<Receipt, Failure>;
}

/// The response to a request that was accepted, perhaps only in part.
#[derive(Debug, Default)]
pub(crate) struct Receipt {
    /// The size of the body as it was sent.
    pub bytes: usize,
    /// The spans, data points or profiles that the receiver turned down.
    pub rejected: u64,
    /// A warning that came with the success.
    pub notice: Option<String>,
}

/// What a failure means for the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// No connection could be made.
    Unreachable,
    /// It may be sent again, after the delay that the receiver asked for, if any.
    Retry(Option<Duration>),
    /// It must not be sent again.
    Rejected,
    /// The receiver does not take this signal.
    Unsupported,
}

impl Verdict {
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Unreachable | Self::Retry(_))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub verdict: Verdict,
    /// One of a few short names: the value of `error.type`, and what warnings are told apart by.
    pub cause: String,
    pub message: String,
}

impl Failure {
    pub fn new(verdict: Verdict, cause: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { verdict, cause: cause.into(), message: message.to_string() }
    }

    /// Whether a connection was made and then broke.
    pub fn is_connection_lost(&self) -> bool {
        self.cause == CONNECTION_LOST
    }

    /// Whether a receiver that does not speak the protocol may fail in this way.
    fn suggests_wrong_protocol(&self) -> bool {
        matches!(
            &*self.cause,
            CONNECTION_LOST | INVALID_RESPONSE | "tls" | "404" | "405" | "415" | "464" | "505"
        )
    }

    fn timeout() -> Self {
        Self::new(Verdict::Retry(None), "timeout", "no answer within the timeout")
    }
}
