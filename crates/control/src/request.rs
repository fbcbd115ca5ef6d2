//! What a process can be asked, in the words that the command line, the file and the socket share.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rocm_otel_config::{Detail, Invalid, parse_duration};

use crate::wire::ENDING;

/// A command for a traced process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Change nothing.
    Status,
    /// Switch to this detail.
    Detail(Detail),
    /// Export everything for this long, which is never zero.
    Capture(Duration),
    /// Export everything if this signal, which is about to be sent, will end the process. Only the socket takes it.
    Ending(i32),
}

impl FromStr for Request {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["status"] => Ok(Self::Status),
            ["detail", detail] => detail.parse().map(Self::Detail),
            ["capture", length] => match parse_duration(length)? {
                Duration::ZERO => Err(Invalid::value(length, "is no time at all")),
                length => Ok(Self::Capture(length)),
            },
            _ => Err(Invalid::value(text, "is not one of status, detail LEVEL, capture DURATION")),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status => f.write_str("status"),
            Self::Detail(detail) => write!(f, "detail {detail}"),
            Self::Capture(length) => write!(f, "capture {}ns", length.as_nanos()),
            Self::Ending(signal) => write!(f, "{ENDING}{signal}"),
        }
    }
}
