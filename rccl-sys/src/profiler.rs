//! Versions 3 and 4 of the profiler plugin. No package has their headers, so these are written out, and
//! their layouts are asserted against measurements of NCCL 2.27.7's.

#![allow(missing_docs)]

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use crate::Status;

/// The kinds of event, which are also the bits of the mask.
pub const GROUP: u8 = 1;
pub const COLLECTIVE: u8 = 2;
pub const POINT_TO_POINT: u8 = 4;
pub const PROXY_CONTROL: u8 = 32;

pub type Context = *mut c_void;
pub type Event = *mut c_void;

pub type InitV3 = unsafe extern "C" fn(context: *mut Context, mask: *mut c_int) -> Status;
pub type InitV4 = unsafe extern "C" fn(
    context: *mut Context,
    mask: *mut c_int,
    name: *const c_char,
    hash: u64,
    nodes: c_int,
    ranks: c_int,
    rank: c_int,
    log: *const c_void,
) -> Status;

/// `ncclProfiler_vN`.
#[repr(C)]
pub struct Profiler<Init, Details> {
    pub name: *const c_char,
    pub init: Init,
    pub start_event: unsafe extern "C" fn(Context, *mut Event, *mut Descriptor<Details>) -> Status,
    pub stop_event: unsafe extern "C" fn(Event) -> Status,
    pub record_event_state: unsafe extern "C" fn(Event, c_int, *mut c_void) -> Status,
    pub finalize: unsafe extern "C" fn(Context) -> Status,
}

// SAFETY: it is a table of constants.
unsafe impl<Init, Details> Sync for Profiler<Init, Details> {}

pub type ProfilerV3 = Profiler<InitV3, DetailsV3>;
pub type ProfilerV4 = Profiler<InitV4, DetailsV4>;

/// `ncclProfilerEventDescr_vN_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Descriptor<Details> {
    pub kind: u8,
    pub parent: Event,
    pub rank: c_int,
    pub details: Details,
}

/// What version 3 puts ahead of a collective or a point-to-point operation.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Named<T> {
    pub name: *const c_char,
    pub hash: u64,
    pub task: T,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union DetailsV3 {
    pub collective: Named<Collective>,
    pub point_to_point: Named<PointToPoint>,
    /// The other kinds begin as they do in version 4.
    pub other: DetailsV4,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union DetailsV4 {
    pub collective: Collective,
    pub point_to_point: PointToPoint,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Collective {
    pub sequence: u64,
    pub function: *const c_char,
    pub send: *const c_void,
    pub receive: *mut c_void,
    pub count: usize,
    pub root: c_int,
    pub data_type: *const c_char,
    pub channels: u8,
    pub warps: u8,
    pub algorithm: *const c_char,
    pub protocol: *const c_char,
}

/// Version 4 has a number of channels in what is padding here.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PointToPoint {
    pub function: *const c_char,
    pub buffer: *mut c_void,
    pub data_type: *const c_char,
    pub count: usize,
    pub peer: c_int,
}

/// `ncclProfilerEventStateArgs_v3_t`, of which version 4 can fill in only the first number.
#[derive(Default)]
#[repr(C)]
pub struct StateV3 {
    pub number: u64,
    pub steps: c_int,
}

/// The states of proxy steps, and of the proxy's control, that both versions have.
pub const STEP_STATES: std::ops::RangeInclusive<c_int> = 8..=12;
pub const CONTROL_STATES: std::ops::RangeInclusive<c_int> = 13..=18;

const _: () = {
    assert!(size_of::<ProfilerV3>() == 48 && size_of::<ProfilerV4>() == 48);
    assert!(size_of::<Descriptor<DetailsV3>>() == 120 && size_of::<Descriptor<DetailsV4>>() == 104);
    assert!(
        offset_of!(Descriptor<DetailsV4>, rank) == 16 && offset_of!(Descriptor<DetailsV4>, details) == 24
    );
    assert!(offset_of!(Named<Collective>, hash) == 32 - 24 && offset_of!(Named<Collective>, task) == 40 - 24);
    assert!(offset_of!(Collective, count) == 56 - 24 && offset_of!(Collective, root) == 64 - 24);
    assert!(offset_of!(Collective, data_type) == 72 - 24 && offset_of!(Collective, algorithm) == 88 - 24);
    assert!(offset_of!(PointToPoint, data_type) == 40 - 24 && offset_of!(PointToPoint, peer) == 56 - 24);
};
