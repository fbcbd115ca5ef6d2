//! The W3C `traceparent` header.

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

impl TraceParent {
    /// Reads the header, without allocating. `state` is left empty. An error says what is malformed.
    pub fn parse(header: &str) -> Result<Self, &'static str> {
        let mut fields = header.trim_matches([' ', '\t']).split('-');
        let version = hex(fields.next(), 2)
            .filter(|version| *version != 0xff)
            .ok_or("it must begin with a version, such as 00-")?;
        let trace_id = hex(fields.next(), 32)
            .filter(|id| *id != 0)
            .ok_or("the trace id must be 32 lower-case hex digits, not all zero")?;
        let span_id = hex(fields.next(), 16)
            .filter(|id| *id != 0)
            .ok_or("the span id must be 16 lower-case hex digits, not all zero")?;
        let flags = hex(fields.next(), 2).ok_or("the flags must be 2 lower-case hex digits")?;
        // Later versions may add fields.
        if version == 0 && fields.next().is_some() {
            return Err("nothing may follow the flags");
        }
        let (trace_id, span_id) = (trace_id.to_be_bytes(), (span_id as u64).to_be_bytes());
        Ok(Self { trace_id, span_id, sampled: flags & 1 != 0, state: String::new() })
    }
}

/// The number in a field of exactly `digits` lower-case hex digits.
pub(crate) fn hex(field: Option<&str>, digits: usize) -> Option<u128> {
    let is_valid =
        |it: &&str| it.len() == digits && it.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    u128::from_str_radix(field.filter(is_valid)?, 16).ok()
}
