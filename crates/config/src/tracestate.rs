//! The W3C `tracestate` header, and the sampling values in its `ot` member.

use crate::Invalid;
use crate::traceparent::hex;

const MAX_MEMBERS: usize = 32;
const MAX_LENGTH: usize = 256;
const DIGITS: usize = 14;
const MAX_THRESHOLD: u64 = (1 << 56) - 1;

/// The 56-bit values of consistent sampling. A malformed one counts as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampling {
    /// `th`: a span is kept when its randomness is at least this.
    pub threshold: Option<u64>,
    /// `rv`, which stands in for the trace id's low 56 bits.
    pub randomness: Option<u64>,
}

/// Checks a header, and returns it without its optional spaces and empty members.
pub fn parse(header: &str) -> Result<String, Invalid> {
    let mut keys = Vec::new();
    for member in members(header) {
        let key = match member.split_once('=') {
            Some((key, value)) if is_key(key) && is_value(value) => key,
            _ => return Err(Invalid::value(member, "is not a W3C tracestate member, key=value")),
        };
        if keys.contains(&key) {
            return Err(Invalid::value(key, "is the key of two members"));
        }
        if keys.len() == MAX_MEMBERS {
            return Err(Invalid::new(format!("it has more than {MAX_MEMBERS} members")));
        }
        keys.push(key);
    }
    Ok(members(header).collect::<Vec<_>>().join(","))
}

/// Reads `th` and `rv`, without allocating.
pub fn sampling(state: &str) -> Sampling {
    let field = |prefix| ot_fields(state).find_map(|field| field.strip_prefix(prefix));
    Sampling {
        threshold: field("th:").and_then(padded),
        randomness: field("rv:").filter(|digits| digits.len() == DIGITS).and_then(padded),
    }
}

/// `state` with `th` set to a 56-bit `threshold`, or erased. A changed `ot` member moves to the front,
/// as W3C asks. Where the member has no room for `th`, it goes without.
pub fn with_threshold(state: &str, threshold: Option<u64>) -> String {
    let mut fields: Vec<&str> = ot_fields(state).filter(|field| !field.starts_with("th:")).collect();
    let used: usize = fields.iter().map(|field| field.len() + 1).sum();
    let th = threshold.map(|threshold| {
        let digits = format!("{:0DIGITS$x}", threshold.min(MAX_THRESHOLD));
        format!("th:{:0<1}", digits.trim_end_matches('0'))
    });
    fields.splice(..0, th.as_deref().filter(|th| used + th.len() <= MAX_LENGTH));
    if fields.iter().copied().eq(ot_fields(state)) {
        return state.to_owned();
    }
    let ot = (!fields.is_empty()).then(|| format!("ot={}", fields.join(";").trim_end()));
    let others = members(state).filter(|member| !member.starts_with("ot="));
    ot.as_deref().into_iter().chain(others).take(MAX_MEMBERS).collect::<Vec<_>>().join(",")
}

fn members(state: &str) -> impl Iterator<Item = &str> {
    state.split(',').map(|member| member.trim_matches([' ', '\t'])).filter(|member| !member.is_empty())
}

fn ot_fields(state: &str) -> impl Iterator<Item = &str> {
    let ot = members(state).find_map(|member| member.strip_prefix("ot="));
    ot.unwrap_or_default().split(';').filter(|field| !field.trim().is_empty())
}

/// 1 to 14 hex digits, padded on the right.
fn padded(digits: &str) -> Option<u64> {
    let missing = DIGITS.checked_sub(digits.len())?;
    Some((hex(Some(digits), digits.len())? as u64) << (4 * missing))
}

fn is_key(key: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    key.len() <= MAX_LENGTH && key.starts_with(plain) && key.chars().all(|c| plain(c) || "_-*/@".contains(c))
}

fn is_value(value: &str) -> bool {
    (1..=MAX_LENGTH).contains(&value.len()) && value.bytes().all(|b| matches!(b, b' '..=b'~') && b != b'=')
}
