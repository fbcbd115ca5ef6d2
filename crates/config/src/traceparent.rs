//! The W3C `traceparent` header.

use std::fmt;

/// A span of another process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceParent {
    /// Never all zeros.
    pub trace_id: [u8; 16],
    /// Never all zeros.
    pub span_id: [u8; 8],
    /// Whether the span is being recorded.
    pub sampled: bool,
    /// A valid `tracestate`, or nothing.
    pub state: String,
}

/// Why a `traceparent` is malformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParentError(&'static str);

impl fmt::Display for TraceParentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for TraceParentError {}

impl TraceParent {
    /// Reads the header, without allocating. `state` is left empty.
    pub fn parse(header: &str) -> Result<Self, TraceParentError> {
        let mut fields = header.trim_matches([' ', '\t']).split('-');
        let [version] = hex(fields.next())
            .filter(|version| *version != [0xff])
            .ok_or(TraceParentError("it must begin with a version, such as 00-"))?;
        let trace_id = hex(fields.next())
            .filter(|id| *id != [0; 16])
            .ok_or(TraceParentError("the trace id must be 32 lower-case hex digits, not all zero"))?;
        let span_id = hex(fields.next())
            .filter(|id| *id != [0; 8])
            .ok_or(TraceParentError("the span id must be 16 lower-case hex digits, not all zero"))?;
        let [flags] =
            hex(fields.next()).ok_or(TraceParentError("the flags must be 2 lower-case hex digits"))?;
        // Later versions may add fields.
        if version == 0 && fields.next().is_some() {
            return Err(TraceParentError("nothing may follow the flags"));
        }
        Ok(Self { trace_id, span_id, sampled: flags & 1 != 0, state: String::new() })
    }
}

fn hex<const N: usize>(field: Option<&str>) -> Option<[u8; N]> {
    let field = field.filter(|field| field.len() == 2 * N)?;
    let mut digits = field.bytes().map(hex_digit);
    let mut bytes = [0; N];
    for byte in &mut bytes {
        *byte = digits.next()?? << 4 | digits.next()??;
    }
    Some(bytes)
}

pub(crate) fn hex_digit(digit: u8) -> Option<u8> {
    match digit {
        b'0'..=b'9' => Some(digit - b'0'),
        b'a'..=b'f' => Some(digit - b'a' + 10),
        _ => None,
    }
}
