//! What the SDK carries from the submission of GPU work to its record, as the external correlation id.

use rocm_otel_model::CorrelationId;
use rocprofiler_sys::{OnRequest, Request};

use crate::domains::hip;
use crate::domains::hip::packets::{KernelFingerprint, Tag};
use crate::os::guard::catch;

/// An id of this many bits leaves room for the kernel's fingerprint, and lasts for years at the highest launch rate.
const SHORT_ID_BITS: u32 = 45;

#[inline]
fn pack(tag: Tag) -> u64 {
    match tag {
        Tag::Unwanted => 0,
        Tag::Unclaimed => 4,
        Tag::Launch(call, KernelFingerprint(bytes)) if call.get() >> SHORT_ID_BITS == 0 => {
            (call.get() << 16 | u64::from(u16::from_le_bytes(bytes))) << 3 | 5
        }
        Tag::Launch(call, _) => call.get() << 3 | 1,
        Tag::Graph(call) => call.get() << 3 | 2,
        Tag::Transfer(call) => call.get() << 3 | 3,
    }
}

#[inline]
pub fn unpack(word: u64) -> Tag {
    let (kind, rest) = (word & 7, word >> 3);
    match (kind, CorrelationId::new(if kind == 5 { rest >> 16 } else { rest })) {
        (4, None) => Tag::Unclaimed,
        (5, Some(call)) => Tag::Launch(call, KernelFingerprint((rest as u16).to_le_bytes())),
        (1, Some(call)) => Tag::Launch(call, KernelFingerprint::default()),
        (2, Some(call)) => Tag::Graph(call),
        (3, Some(call)) => Tag::Transfer(call),
        _ => Tag::Unwanted,
    }
}

pub struct Tags;

impl OnRequest for Tags {
    #[inline]
    fn on(request: Request) -> u64 {
        catch(0, || pack(hip::packets::claim_packet(request == Request::Kernel)))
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
                assert_eq!(unpack(pack(tag)), tag);
            }
            let kept = KernelFingerprint(if id >> SHORT_ID_BITS == 0 { [255, 3] } else { [0, 0] });
            assert_eq!(unpack(pack(Tag::Launch(call, KernelFingerprint([255, 3])))), Tag::Launch(call, kept));
        }
        assert_eq!([1, 8, u64::MAX].map(unpack), [Tag::Unwanted; 3]);
    }
}
