//! Follows OpenTelemetry's current context.
//!
//! The bridge asks at each HIP call, on the calling thread. There is no copy to go stale when a runtime
//! moves a task, and nothing to pay for spans that launch no GPU work.

use std::ffi::c_int;
use std::panic;

use opentelemetry::trace::{SpanContext, TraceContextExt};

use crate::Context;
use crate::abi::{self, BRIDGE};

/// Makes the span of `opentelemetry::Context::current()` the parent of GPU work, on every thread.
///
/// The layer and the span processor call this, and also tell the bridge when spans end. Without them, call
/// [`Context::end`].
pub fn follow_opentelemetry() {
    if let Some(add) = BRIDGE.add_context_provider {
        is_context_alive();
        // SAFETY: `provide` does not unwind, and adding it again is harmless.
        unsafe { add(provide) };
    }
}

impl From<&SpanContext> for Context {
    fn from(span: &SpanContext) -> Self {
        Self {
            trace_id: span.trace_id().to_bytes(),
            span_id: span.span_id().to_bytes(),
            flags: span.trace_flags().to_u8(),
            threshold: span.trace_state().get("ot").and_then(threshold),
            randomness: span.trace_state().get("ot").and_then(randomness),
        }
    }
}

fn threshold(member: &str) -> Option<u64> {
    field(member, "th:", 1)
}

fn randomness(member: &str) -> Option<u64> {
    field(member, "rv:", 14)
}

/// Reads a field of the `ot` member of a tracestate: `min_digits` to 14 hex digits, padded on the right.
fn field(member: &str, prefix: &str, min_digits: usize) -> Option<u64> {
    let digits = member.split(';').find_map(|field| field.strip_prefix(prefix))?;
    let well_formed = (min_digits..=14).contains(&digits.len())
        && digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    let value = u64::from_str_radix(digits, 16).ok().filter(|_| well_formed)?;
    Some(value << (4 * (14 - digits.len())))
}

pub(crate) fn span_of(context: &opentelemetry::Context) -> Option<Context> {
    let span = context.span();
    span.span_context().is_valid().then(|| span.span_context().into())
}

struct ExitSentinel;

impl ExitSentinel {
    fn new() -> Self {
        opentelemetry::Context::map_current(|_| Self)
    }
}

impl Drop for ExitSentinel {
    fn drop(&mut self) {}
}

thread_local! {
    /// OpenTelemetry panics if asked after its thread-local is destroyed, and destructors and `atexit`
    /// handlers call HIP that late. This is made after that thread-local, and so destroyed before it.
    static SENTINEL: ExitSentinel = ExitSentinel::new();
}

/// Returns whether OpenTelemetry's context can still be read on this thread.
pub(crate) fn is_context_alive() -> bool {
    SENTINEL.try_with(|_| ()).is_ok()
}

pub(crate) fn current_span() -> Option<Context> {
    is_context_alive().then(|| opentelemetry::Context::map_current(span_of))?
}

/// # Safety
/// `out` must be writable for as many bytes as its first field says.
unsafe extern "C" fn provide(out: *mut abi::Context) -> c_int {
    let find = || {
        let current = current_span();
        #[cfg(feature = "tracing")]
        let current = crate::layer::innermost(current);
        current
    };
    let Ok(Some(found)) = panic::catch_unwind(find) else { return libc::ENOENT };
    // SAFETY: the caller's promise. Versions of the struct differ only in the fields at its end.
    unsafe {
        let size = out.cast::<usize>().read();
        let context = abi::Context { size, ..found.to_abi(&[]) };
        out.cast::<u8>()
            .copy_from_nonoverlapping((&raw const context).cast(), size.min(size_of_val(&context)));
    }
    0
}

#[cfg(test)]
mod tests {
    use super::{randomness, threshold};

    #[test]
    fn randomness_has_all_its_digits_or_is_absent() {
        assert_eq!(randomness("th:c;rv:0123456789abcd"), Some(0x01_2345_6789_abcd));
        assert_eq!(["th:c", "rv:c", "rv:0123456789abcde"].map(randomness), [None; 3]);
    }

    #[test]
    fn a_threshold_is_padded_to_56_bits_and_a_malformed_one_is_absent() {
        assert_eq!(threshold("th:0"), Some(0));
        assert_eq!(threshold("rv:0123456789abcd;th:c"), Some(0xc0_0000_0000_0000));
        assert_eq!(threshold("th:ffffffffffffff"), Some((1 << 56) - 1));
        for malformed in ["", "th:", "th:+8", "th:C", "th:g", "th:fffffffffffffff", "xth:8"] {
            assert_eq!(threshold(malformed), None, "{malformed}");
        }
    }
}
