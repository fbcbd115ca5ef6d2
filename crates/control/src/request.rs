//! What a process can be asked, in the words that the command line, the file and the socket share.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rocm_otel_config::{Detail, Invalid, parse_duration};
use rocm_otel_model::StepOccurrence;

use crate::wire::{ENDING, SLOW_STEP};

/// A command for a traced process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Change nothing.
    Status,
    /// Switch to this detail.
    Detail(Detail),
    /// Export everything for this long, which is never zero.
    Capture(Duration),
    /// Export the spans that are held, or those of this much of the past.
    Dump(Option<Duration>),
    /// Export what is held of a step that was slow on another rank. Only the socket takes it.
    SlowStep(StepOccurrence),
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
            ["dump"] => Ok(Self::Dump(None)),
            ["dump", length] => parse_duration(length).map(|length| Self::Dump(Some(length))),
            _ => Err(Invalid::value(
                text,
                "is not one of status, detail LEVEL, capture DURATION, dump [DURATION]",
            )),
        }
    }
}

impl Request {
    /// One of those that processes send each other.
    pub(crate) fn internal(text: &str) -> Option<Self> {
        if let Some(signal) = text.strip_prefix(ENDING) {
            return signal.parse().ok().map(Self::Ending);
        }
        let mut numbers = text.strip_prefix(SLOW_STEP)?.split(' ').map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self::SlowStep(StepOccurrence { number: next()?, times: (next()?, next()?) }))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status => f.write_str("status"),
            Self::Detail(detail) => write!(f, "detail {detail}"),
            Self::Capture(length) => write!(f, "capture {}ns", length.as_nanos()),
            Self::Dump(None) => f.write_str("dump"),
            Self::Dump(Some(length)) => write!(f, "dump {}ns", length.as_nanos()),
            Self::SlowStep(StepOccurrence { number, times: (start, end) }) => {
                write!(f, "{SLOW_STEP}{number} {start} {end}")
            }
            Self::Ending(signal) => write!(f, "{ENDING}{signal}"),
        }
    }
}
