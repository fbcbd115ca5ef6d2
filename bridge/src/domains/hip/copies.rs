//! The size, direction and GPU of a copy. HIP decides these from the addresses, whatever kind the caller has declared
//! and whichever device is current. Its record often has neither the size nor the direction.

use hip_sys::{Direction, End, Location, Memcpy, Size};

use super::Hip;

/// One copy, or the total of a call's copies.
#[derive(Clone, Copy)]
pub struct Copied {
    pub bytes: Option<u64>,
    /// None if it is unknown, or differs between the copies.
    pub direction: Option<Direction>,
    /// The ordinal of the GPU that makes it.
    pub gpu: u16,
    /// False for a copy that HIP makes with `memcpy`, or not at all.
    pub is_queued: bool,
    /// Whether either end is pageable memory, for which HIP blocks even in an asynchronous call.
    pub is_pageable: bool,
}

/// A copy whose ends have been looked up. Which GPU makes it also depends on its stream.
#[derive(Clone, Copy, Default)]
pub struct LocatedCopy {
    /// The source and the destination.
    pub ends: [Option<Location>; 2],
    /// 0 for an array or a variable.
    pub addresses: [usize; 2],
    pub bytes: Option<u64>,
    pub kind: Option<Direction>,
    pub is_linear: bool,
}

impl LocatedCopy {
    /// Looks up the ends of a copy, which are likely to be on `device`.
    ///
    /// # Safety
    /// The thread's calls must be suppressed, and it must be in a call that has accepted the copy.
    #[inline]
    pub unsafe fn of(hip: &Hip, Memcpy { to, from, size, kind, is_linear }: Memcpy, device: u16) -> Self {
        let bytes = match size {
            Size::Bytes(bytes) => Some(bytes),
            Size::Elements(0, _) => Some(0),
            Size::Elements(count, array) => {
                // SAFETY: the caller's promise.
                unsafe { hip.runtime.element_bytes(array) }.map(|bytes| bytes.saturating_mul(count))
            }
        };
        // SAFETY: the caller's promise. HIP does not check the ends of an empty copy.
        let ends = [from, to].map(|end| (bytes != Some(0)).then(|| unsafe { hip.locate(end, device) })?);
        let addresses =
            [from, to].map(|end| if let End::Address(address) = end { address.addr() } else { 0 });
        Self { ends, addresses, bytes, kind, is_linear }
    }

    /// HIP skips a copy onto itself, unless that has a kind.
    pub fn may_be_skipped(&self) -> bool {
        matches!(self.addresses, [from, to] if from == to && from != 0) && self.kind.is_none()
    }

    /// What the copy does when it is queued on a stream of `device`.
    #[inline]
    pub fn on(self, hip: &Hip, device: u16) -> Copied {
        use Direction::*;
        let Self { ends: ends @ [from, to], bytes, kind, is_linear, .. } = self;
        let from_host = is_on_host(from, kind.map(|it| matches!(it, HostToHost | HostToDevice)));
        let to_host = is_on_host(to, kind.map(|it| matches!(it, HostToHost | DeviceToHost)));
        let is_between_pageable_and_managed = matches!(
            ends,
            [Some(Location::Pageable), Some(Location::Managed(_))]
                | [Some(Location::Managed(_)), Some(Location::Pageable)]
        );
        // Up to 6.3 HIP moves only linear copies to another GPU. 6.4 and 7.2 also move 2D and 3D copies, except those
        // between pageable and managed memory.
        let can_move = is_linear || (hip.quirks().moves_pitched_copies && !is_between_pageable_and_managed);
        Copied {
            bytes,
            direction: from_host.zip(to_host).map(|(from, to)| Direction::between(from, to)),
            gpu: from.zip(to).filter(|_| can_move).map_or(device, |(from, to)| gpu(from, to, device)),
            is_queued: bytes != Some(0) && ends != [Some(Location::Pageable); 2],
            is_pageable: ends.contains(&Some(Location::Pageable)),
        }
    }
}

impl Copied {
    /// The total of two copies. Its GPU is one other than `device` if either copy's is.
    #[inline]
    pub fn and(self, other: Self, device: u16) -> Self {
        Self {
            bytes: self.bytes.zip(other.bytes).map(|(one, other)| one.saturating_add(other)),
            direction: self.direction.filter(|_| self.direction == other.direction),
            gpu: if self.gpu == device { other.gpu } else { self.gpu },
            is_queued: self.is_queued || other.is_queued,
            is_pageable: self.is_pageable || other.is_pageable,
        }
    }
}

/// Managed memory counts as being on the side that the caller has declared.
#[inline]
fn is_on_host(location: Option<Location>, declared: Option<bool>) -> Option<bool> {
    match location {
        Some(Location::Pageable | Location::Pinned(_)) => Some(true),
        Some(Location::Device(_) | Location::SharedDevice(_)) => Some(false),
        Some(Location::Managed(_)) => declared.or(Some(false)),
        None => declared,
    }
}

/// HIP moves a copy from a stream of `device` to the default stream of the GPU that the memory belongs to. One between
/// two GPUs stays where it is.
#[inline]
fn gpu(from: Location, to: Location, device: u16) -> u16 {
    let owner = |location| match location {
        Location::Pageable => None,
        Location::Device(gpu) => Some((gpu, false)),
        Location::Pinned(gpu) | Location::Managed(gpu) | Location::SharedDevice(gpu) => Some((gpu, true)),
    };
    match (owner(from), owner(to)) {
        (Some((from, _)), Some((to, is_shared))) if from == to || (is_shared && from != device) => from,
        (Some((_, true)), Some((gpu, _))) | (Some((gpu, _)), None) | (None, Some((gpu, _))) => gpu,
        _ => device,
    }
}
