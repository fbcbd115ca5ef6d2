//! The structures of `rocm_otel.h`. One that begins with its size may gain fields at its end.

use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::ptr;

use rocm_otel_config::tracestate::Sampling;
use rocm_otel_model::{Context, Request};

use crate::context;

/// Keeps the sum of the weights finite.
const MAX_WEIGHT: f64 = 1e18;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawLink {
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawContext {
    size: usize,
    trace_id: [u8; 16],
    span_id: [u8; 8],
    flags: u8,
    has_threshold: u8,
    threshold: u64,
    pub links: *const RawLink,
    pub link_count: usize,
    randomness: u64,
    has_randomness: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawRequest {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    flags: u8,
    pub phase: *const c_char,
    weight: f64,
    randomness: u64,
    has_randomness: u8,
    arrival: u64,
    preemptions: u32,
    is_root: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawStep {
    size: usize,
    pub name: *const c_char,
    pub number: u64,
    pub requests: *const RawRequest,
    pub request_count: usize,
    pub request_size: usize,
    pub tokens: [u64; 2],
}

const _: () = {
    assert!(size_of::<RawLink>() == 24 && size_of::<RawStep>() == 64);
    assert!(size_of::<RawContext>() == 80 && offset_of!(RawContext, threshold) == 40);
    assert!(size_of::<RawRequest>() == 80 && offset_of!(RawRequest, phase) == 32);
};

impl RawContext {
    pub const EMPTY: Self = Self {
        size: size_of::<Self>(),
        trace_id: [0; 16],
        span_id: [0; 8],
        flags: 0,
        has_threshold: 0,
        threshold: 0,
        links: ptr::null(),
        link_count: 0,
        randomness: 0,
        has_randomness: 0,
    };

    #[inline]
    pub fn context(&self) -> Option<Context> {
        let sampling = Sampling {
            threshold: (self.has_threshold != 0).then_some(self.threshold),
            randomness: (self.has_randomness != 0).then_some(self.randomness),
        };
        context::context(self.trace_id, self.span_id, self.flags, sampling)
    }
}

impl RawRequest {
    /// Its size in the first release.
    pub const FIRST_SIZE: usize = offset_of!(Self, randomness);

    /// Its weight, unless that is invalid.
    pub fn weight(&self) -> Option<f64> {
        (self.weight >= 0.0).then_some(if self.weight == 0.0 { 1.0 } else { self.weight.min(MAX_WEIGHT) })
    }

    /// Whether it has any id. One that has none counts only towards its step's tokens.
    pub fn is_traced(&self) -> bool {
        self.trace_id != [0; 16] || self.span_id != [0; 8]
    }

    /// The request without its phase, unless its ids or its weight are invalid. It has no sampling threshold, because
    /// a request's summary spans have their own budget.
    pub fn request(&self) -> Option<Request> {
        let sampling =
            Sampling { threshold: None, randomness: (self.has_randomness != 0).then_some(self.randomness) };
        Some(Request {
            context: context::context(self.trace_id, self.span_id, self.flags, sampling)?,
            phase: None,
            weight: self.weight()?,
            arrival: self.arrival.try_into().ok(),
            preemptions: self.preemptions,
            is_root: self.is_root != 0,
        })
    }
}

/// Reads a structure whose size in the caller's release is `size`. Missing fields are zero, and extra ones are ignored.
///
/// # Safety
/// `raw` must point at `size` bytes, and any bit pattern must be a valid `T`.
#[inline]
pub unsafe fn read_prefix<T: Copy>(raw: *const T, size: usize) -> T {
    // SAFETY: guaranteed by the caller.
    unsafe {
        if size >= size_of::<T>() {
            return raw.read_unaligned();
        }
        let mut whole: T = std::mem::zeroed();
        (&raw mut whole).cast::<u8>().copy_from_nonoverlapping(raw.cast(), size);
        whole
    }
}

/// A structure that begins with its size.
///
/// # Safety
/// Any bit pattern must be a valid value.
pub unsafe trait Versioned: Copy {
    /// Its size in the first release that had it.
    const FIRST_SIZE: usize;

    /// Reads one of any release. The fields that it lacks are zero.
    ///
    /// # Safety
    /// `raw` must be null, or point at as many bytes as its first field says.
    #[inline]
    unsafe fn read(raw: *const Self) -> Result<Self, c_int> {
        // SAFETY: guaranteed by the caller and the implementer.
        unsafe {
            let size = raw.cast::<usize>().as_ref().filter(|size| **size >= Self::FIRST_SIZE);
            size.map(|size| read_prefix(raw, *size)).ok_or(libc::EINVAL)
        }
    }
}

// SAFETY: it has only numbers and raw pointers.
unsafe impl Versioned for RawContext {
    const FIRST_SIZE: usize = offset_of!(Self, randomness);
}

// SAFETY: it has only numbers and raw pointers.
unsafe impl Versioned for RawStep {
    const FIRST_SIZE: usize = 48;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step of a later release.
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct LongerStep(RawStep, u64);

    // SAFETY: it has only numbers and raw pointers.
    unsafe impl Versioned for LongerStep {
        const FIRST_SIZE: usize = RawStep::FIRST_SIZE;
    }

    #[test]
    fn a_structure_of_its_first_size_is_extended_with_zeros_and_a_shorter_one_is_refused() {
        // SAFETY: the words are at least as many bytes as the first says.
        let read = |size: u64| unsafe { LongerStep::read([size, 0, 7, 0, 0, 0, 0, 0, 9, 1].as_ptr().cast()) };
        let fields =
            [40, 48, 72, 80].map(|size| read(size).map(|LongerStep(step, added)| (step.number, added)));
        assert_eq!(fields, [Err(libc::EINVAL), Ok((7, 0)), Ok((7, 9)), Ok((7, 9))]);
    }
}
