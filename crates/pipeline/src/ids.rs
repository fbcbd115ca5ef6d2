//! Trace and span ids, from a seed that the process drew from the kernel.

use std::num::NonZeroU64;

use rocm_otel_model::{CorrelationId, SpanId, SpanRef, TraceId, mix};

const RANDOMNESS: u64 = 1 << 56;
/// The upper half of the trace ids of held spans. It is an arbitrary number.
const MARK: u64 = 0x8f3a_5c71_e2d9_46b0;

/// Names a unit of held spans. Later units have greater ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HeldId(pub(crate) u64);

impl HeldId {
    #[inline(always)]
    pub(crate) fn of(trace_id: TraceId) -> Option<Self> {
        let number = u128::from_be_bytes(trace_id.0);
        ((number >> 64) as u64 == MARK).then_some(Self(number as u64))
    }

    pub(crate) fn trace_id(self) -> TraceId {
        TraceId((u128::from(MARK) << 64 | u128::from(self.0)).to_be_bytes())
    }
}

/// Whether an exemplar or a profile may lead to `span`.
#[inline(always)]
pub(crate) fn is_exported(span: &SpanRef) -> bool {
    HeldId::of(span.trace_id).is_none()
}

pub(crate) struct Ids {
    seed: [u64; 3],
    issued: u64,
}

impl Ids {
    pub(crate) fn new(seed: [u64; 3]) -> Self {
        Self { seed, issued: 0 }
    }

    /// A call's span id follows from its correlation id, so a child can name it before it has ended.
    pub(crate) fn of_call(&self, call: CorrelationId) -> SpanId {
        self.span_id(call.get() << 2)
    }

    /// So does that of the last operation that it queued.
    pub(crate) fn of_work(&self, call: CorrelationId) -> SpanId {
        self.span_id(call.get() << 2 | 2)
    }

    /// A step's ids follow from its serial number, since its work may be read before it is.
    pub(crate) fn of_step(&self, serial: u32) -> SpanRef {
        let number = 1 << 63 | u64::from(serial) << 2;
        SpanRef { trace_id: self.trace_id(number, 0), span_id: self.span_id(number) }
    }

    pub(crate) fn span(&mut self) -> SpanId {
        self.issued += 1;
        self.span_id(self.issued << 1 | 1)
    }

    /// An id whose randomness is spread evenly over the values that a sampling `threshold` keeps.
    pub(crate) fn trace(&mut self, threshold: u64) -> TraceId {
        self.issued += 1;
        self.trace_id(self.issued, threshold)
    }

    fn trace_id(&self, number: u64, threshold: u64) -> TraceId {
        let [_, high, low] = self.seed.map(|seed| mix(seed.wrapping_add(number)));
        let threshold = threshold.min(RANDOMNESS - 1);
        let low = low & !(RANDOMNESS - 1) | (threshold + low % (RANDOMNESS - threshold));
        TraceId((u128::from(high.max(1)) << 64 | u128::from(low)).to_be_bytes())
    }

    fn span_id(&self, number: u64) -> SpanId {
        SpanId(NonZeroU64::new(mix(self.seed[0].wrapping_add(number))).unwrap_or(NonZeroU64::MAX))
    }
}
