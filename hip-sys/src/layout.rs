//! The tracer's part of an API callback's data.

use std::ffi::c_void;
use std::fmt;
use std::mem::offset_of;

use crate::Phase;
use crate::generated::calls::{API_DATA_BYTES, CORRELATION_ID};

/// What follows `hip_api_data_t` in CLR's `hip_api_trace_data_t`, which is in no installed header.
#[repr(C)]
struct Tail {
    user: [u64; 2],
    enter: Option<Phase>,
    exit: Option<Phase>,
}

const _: () = assert!(size_of::<Tail>() == 32 && API_DATA_BYTES.is_multiple_of(align_of::<Tail>()));

/// How to learn the status of the call that is returning. [`Runtime::status`](crate::Runtime::status)
/// does it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusQuery {
    /// Every call overwrites the last error, and `hipExtGetLastError` would clear it.
    PeekAtLastError,
    /// The last error outlives later calls, so `hipPeekAtLastError` would repeat an earlier one.
    ExtGetLastError,
}

/// The ABI of one release.
///
/// # Safety
/// The `data` of each accessor must be what that release passed for a call in
/// [`DOMAIN_API`](crate::DOMAIN_API) that is still running on this thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    api_data_bytes: usize,
    status_query: StatusQuery,
}

impl Layout {
    /// The place of the enter function, counted from the end of `hip_api_data_t`.
    pub(crate) const ENTER: usize = offset_of!(Tail, enter);

    /// None if the tracer's words could be among the arguments of a function that has not been measured.
    pub fn new(api_data_bytes: usize, status_query: StatusQuery) -> Option<Self> {
        const MAX_ARGUMENTS_LEN: usize = 512;
        (api_data_bytes >= MAX_ARGUMENTS_LEN && api_data_bytes.is_multiple_of(align_of::<Tail>()))
            .then_some(Self { api_data_bytes, status_query })
    }

    /// The size of `hip_api_data_t`.
    #[inline]
    pub fn api_data_bytes(self) -> usize {
        self.api_data_bytes
    }

    /// The size of all that a callback is given.
    pub(crate) fn data_bytes(self) -> usize {
        self.api_data_bytes + size_of::<Tail>()
    }

    /// How to read a call's status in this release.
    #[inline]
    pub fn status_query(self) -> StatusQuery {
        self.status_query
    }

    #[inline]
    fn tail(self, data: *mut c_void) -> *mut Tail {
        data.wrapping_byte_add(self.api_data_bytes).cast()
    }

    /// Sets the id that the records of this call's GPU work will carry. HIP reads it when the
    /// [`Callback`](crate::Callback) returns, before the enter function.
    ///
    /// # Safety
    /// See [`Layout`].
    #[inline]
    pub unsafe fn set_correlation_id(self, data: *mut c_void, id: u64) {
        // SAFETY: the field is inside the caller's `data`.
        unsafe { data.byte_add(CORRELATION_ID).cast::<u64>().write(id) }
    }

    /// The id that was set.
    ///
    /// # Safety
    /// See [`Layout`]. It must have been set.
    #[inline]
    pub unsafe fn correlation_id(self, data: *mut c_void) -> u64 {
        // SAFETY: the field is inside the caller's `data`, and initialised.
        unsafe { data.byte_add(CORRELATION_ID).cast::<u64>().read() }
    }

    /// Sets the enter and exit functions, which start out uninitialised. HIP fills in the arguments only
    /// if there is an enter function.
    ///
    /// # Safety
    /// See [`Layout`].
    #[inline]
    pub unsafe fn set_phases(self, data: *mut c_void, enter: Option<Phase>, exit: Option<Phase>) {
        let tail = self.tail(data);
        // SAFETY: the tail is inside the caller's `data`, and these writes read nothing.
        unsafe {
            (&raw mut (*tail).enter).write(enter);
            (&raw mut (*tail).exit).write(exit);
        }
    }

    /// Stores two words that HIP leaves alone until the call ends.
    ///
    /// # Safety
    /// See [`Layout`].
    #[inline]
    pub unsafe fn set_user_words(self, data: *mut c_void, words: [u64; 2]) {
        // SAFETY: the tail is inside the caller's `data`.
        unsafe { (&raw mut (*self.tail(data)).user).write(words) }
    }

    /// The words that were stored.
    ///
    /// # Safety
    /// See [`Layout`]. They must have been stored.
    #[inline]
    pub unsafe fn user_words(self, data: *mut c_void) -> [u64; 2] {
        // SAFETY: the tail is inside the caller's `data`, and the words are initialised.
        unsafe { (&raw const (*self.tail(data)).user).read() }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [enter, exit] = [Self::ENTER, offset_of!(Tail, exit)].map(|offset| self.api_data_bytes + offset);
        write!(f, "enter at {enter}, exit at {exit}, status from hip{:?}", self.status_query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_tracers_own_words_are_written() {
        unsafe extern "C" fn exit(_: u32, _: *mut c_void) {}
        let (layout, exit) =
            (Layout::new(API_DATA_BYTES, StatusQuery::ExtGetLastError).unwrap(), exit as Phase);
        let mut frame = [u64::MAX; 200];
        let data = frame.as_mut_ptr().cast();
        // SAFETY: the frame is larger than HIP's, and the reads follow the writes.
        unsafe {
            layout.set_correlation_id(data, 7);
            layout.set_user_words(data, [8, 9]);
            layout.set_phases(data, None, Some(exit));
            assert_eq!((layout.correlation_id(data), layout.user_words(data)), (7, [8, 9]));
        }
        let written: Vec<_> = (0..).step_by(8).zip(frame).filter(|(_, word)| *word != u64::MAX).collect();
        assert_eq!(written, [(0, 7), (1520, 8), (1528, 9), (1536, 0), (1544, exit as usize as u64)]);
    }
}
