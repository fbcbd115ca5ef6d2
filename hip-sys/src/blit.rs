//! The kernels with which HIP copies, and what their arguments say. CLR defines them in `blitcl.cpp`.

use crate::shapes::product;
use crate::{End, Memcpy, Size};

/// One of those kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyKernel {
    /// It copies one range.
    Linear,
    /// It copies rows and slices.
    Rectangle,
}

impl CopyKernel {
    /// The kernel with this name, if it is one.
    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("__amd_rocclr_copyBuffer")? {
            "" => Some(Self::Linear),
            "Rect" | "RectAligned" => Some(Self::Rectangle),
            _ => None,
        }
    }

    /// The copy that a dispatch makes. Returns `None` if the arguments are inconsistent, as they would be in a release
    /// that has changed them.
    ///
    /// # Safety
    /// `arguments` must be those of a dispatch of this kernel that HIP has written, and still be mapped.
    pub unsafe fn read(self, arguments: *const u64) -> Option<Memcpy> {
        (!arguments.is_null() && arguments.is_aligned()).then_some(())?;
        // SAFETY: the caller's promise. They may be in the device's memory, which the CPU has written too.
        let word = |index: usize| unsafe { arguments.add(index).read_volatile() };
        let (from, to) = (word(0), word(1));
        let bytes = match self {
            Self::Linear => {
                // It copies whole words up to `end`, and then the remainder.
                let (bytes, remainder, end) = (word(2), word(3) & u64::from(u32::MAX), word(4));
                (to.checked_add(bytes)? == end.checked_add(remainder)?).then_some(bytes)?
            }
            Self::Rectangle => {
                // The fourth word is the size in bytes of the unit that the width counts.
                let size @ [.., unit] = [12, 13, 14, 15].map(|index| word(index) as usize);
                matches!(unit, 1 | 4 | 16).then(|| product(size) as u64)?
            }
        };
        let [to, from] = [to, from].map(|address| End::Address(address as *mut _));
        Some(Memcpy { to, from, size: Size::Bytes(bytes), kind: None, is_linear: self == Self::Linear })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_believed_only_if_they_agree() {
        // SAFETY: each list is as long as that kernel's arguments.
        let size =
            |kernel: CopyKernel, words: &[u64]| unsafe { kernel.read(words.as_ptr()) }.map(|it| it.size);
        assert_eq!(size(CopyKernel::Linear, &[500, 1_000, 35, 3 | 16 << 32, 1_032]), Some(Size::Bytes(35)));
        assert_eq!(size(CopyKernel::Linear, &[500, 1_000, 0, 0, 35]), None);
        let rectangle = |unit| [&[500, 1_000][..], &[0; 10], &[5, 3, 2, unit]].concat();
        assert_eq!(size(CopyKernel::Rectangle, &rectangle(4)), Some(Size::Bytes(120)));
        assert_eq!(size(CopyKernel::Rectangle, &rectangle(7)), None);
    }
}
