//! What the SDK carries from the submission of GPU work to its record, as the external correlation id.

use rocm_otel_model::CorrelationId;
use rocprofiler_sys::{OnRequest, Request};

use super::unmatched::KernelFingerprint;
use crate::domains::hip;
use crate::os::guard::catch;

/// A launch's id leaves room for its kernel's likeness for years of launching flat out.
const SHORT_ID_BITS: u32 = 45;

/// Whose some GPU work is. The call's id leads to the call's span, and to its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// It was submitted in a call that is not being timed, or that has its kernel already.
    Unwanted,
    /// It was submitted outside any traced call.
    Unclaimed,
    Launch(CorrelationId, KernelFingerprint),
    /// Of a graph, or of a launch on several GPUs.
    Graph(CorrelationId),
    /// A piece of a copy or a fill.
    Transfer(CorrelationId),
}

impl Tag {
    #[inline]
    fn pack(self) -> u64 {
        match self {
            Self::Unwanted => 0,
            Self::Unclaimed => 4,
            Self::Launch(call, KernelFingerprint(bytes)) if call.get() >> SHORT_ID_BITS == 0 => {
                (call.get() << 16 | u64::from(u16::from_le_bytes(bytes))) << 3 | 5
            }
            Self::Launch(call, _) => call.get() << 3 | 1,
            Self::Graph(call) => call.get() << 3 | 2,
            Self::Transfer(call) => call.get() << 3 | 3,
        }
    }

    #[inline]
    pub fn unpack(word: u64) -> Self {
        let (kind, rest) = (word & 7, word >> 3);
        match (kind, CorrelationId::new(if kind == 5 { rest >> 16 } else { rest })) {
            (4, None) => Self::Unclaimed,
            (5, Some(call)) => Self::Launch(call, KernelFingerprint((rest as u16).to_le_bytes())),
            (1, Some(call)) => Self::Launch(call, KernelFingerprint::default()),
            (2, Some(call)) => Self::Graph(call),
            (3, Some(call)) => Self::Transfer(call),
            _ => Self::Unwanted,
        }
    }
}

impl OnRequest for Tag {
    #[inline]
    fn on(request: Request) -> u64 {
        catch(0, || hip::claim_packet(request == Request::Kernel).pack())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_survives_the_sdk_and_an_id_that_is_not_one_is_unwanted() {
        for id in [1, (1 << SHORT_ID_BITS) - 1, 1 << SHORT_ID_BITS, (1 << 61) - 1] {
            let call = CorrelationId::new(id).unwrap();
            for tag in [Tag::Unwanted, Tag::Unclaimed, Tag::Graph(call), Tag::Transfer(call)] {
                assert_eq!(Tag::unpack(tag.pack()), tag);
            }
            let kept = KernelFingerprint(if id >> SHORT_ID_BITS == 0 { [255, 3] } else { [0, 0] });
            assert_eq!(
                Tag::unpack(Tag::Launch(call, KernelFingerprint([255, 3])).pack()),
                Tag::Launch(call, kept)
            );
        }
        assert_eq!([1, 8, u64::MAX].map(Tag::unpack), [Tag::Unwanted; 3]);
    }
}
