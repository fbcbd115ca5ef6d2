//! The SDK's structures, as far as they are read. Each is checked against the offsets that the SDK's
//! headers give on x86-64.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;

macro_rules! assert_layout {
    ($type:ty, $size:literal: $($field:ident $offset:literal),*) => {
        const _: () = assert!(size_of::<$type>() == $size $(&& offset_of!($type, $field) == $offset)*);
    };
}

/// # Safety
/// `text` must be null, or a C string that lasts for `'a`.
pub(crate) unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { bytes(text) }).into_owned()
}

/// # Safety
/// `first` must be null, or point to `count` items that last for `'a`.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// What `rocprofiler_configure` returns.
#[repr(C)]
pub struct Tool {
    size: usize,
    initialize: extern "C" fn(finalize_early: *const c_void, data: usize) -> c_int,
    finalize: extern "C" fn(data: usize),
    data: usize,
}
assert_layout!(Tool, 32: initialize 8, finalize 16, data 24);

impl Tool {
    /// Contexts can be made only in `initialize`, and buffers be flushed until `finalize` returns.
    pub const fn new(
        initialize: extern "C" fn(*const c_void, usize) -> c_int,
        finalize: extern "C" fn(usize),
    ) -> Self {
        Self { size: size_of::<Self>(), initialize, finalize, data: 0 }
    }
}

/// Passed by value, so each size needs a callback of its own. 1.0 adds an ancestor to the ids.
#[repr(C)]
pub(crate) struct CallbackRecord<const IDS: usize> {
    context: u64,
    thread: u64,
    pub ids: [u64; IDS],
    kind: u32,
    pub operation: u32,
    pub phase: u32,
    pub payload: *const c_void,
}
assert_layout!(CallbackRecord<2>, 56: ids 16, kind 32, operation 36, phase 40, payload 48);
assert_layout!(CallbackRecord<3>, 64: ids 16, kind 40, operation 44, phase 48, payload 56);

/// The payload of a call whose arguments take `WORDS` words.
#[repr(C)]
pub(crate) struct CallData<const WORDS: usize> {
    pub size: usize,
    pub arguments: [u64; WORDS],
    pub result: u64,
}
pub(crate) type MarkerData = CallData<2>;
assert_layout!(MarkerData, 32: arguments 8, result 24);

/// A code object that is being loaded or unloaded.
#[repr(C)]
pub struct LoadedCode {
    size: u64,
    id: u64,
    /// The agent that it is for.
    pub agent: u64,
}
assert_layout!(LoadedCode, 24: agent 16);

/// A kernel of such a code object.
#[repr(C)]
pub struct KernelSymbol {
    size: u64,
    /// What dispatches call it.
    pub id: u64,
    code_object: u64,
    name: *const c_char,
}
assert_layout!(KernelSymbol, 32: id 8, name 24);

impl KernelSymbol {
    /// Its mangled name, without the suffix of its descriptor.
    pub fn name(&self) -> &[u8] {
        // SAFETY: only the SDK makes these, and the name lasts as long as the callback that has one.
        let name = unsafe { bytes(self.name) };
        name.strip_suffix(b".kd").unwrap_or(name)
    }
}

/// A change to a queue's scratch memory. Unlike the buffer's record, this has never changed.
#[repr(C)]
pub struct Scratch {
    size: u64,
    /// The GPU.
    pub agent: u64,
    /// ROCr's number for the queue.
    pub queue: u64,
    /// ROCr's flags: 1 is for one use, and 2 for the alternate block.
    pub flags: u32,
    event: u32,
    dispatch: u64,
    /// Set only as an allocation ends.
    pub bytes: u64,
    slots: u64,
}
assert_layout!(Scratch, 56: agent 8, queue 16, flags 24, bytes 40);

/// One execution of a kernel.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Dispatch {
    size: u64,
    pub agent: u64,
    pub queue: u64,
    pub kernel: u64,
    pub id: u64,
    pub private_bytes: u32,
    pub shared_bytes: u32,
    pub workgroup: [u32; 3],
    /// In work-items.
    pub grid: [u32; 3],
    reserved: [u8; 56],
}
assert_layout!(Dispatch, 128: agent 8, queue 16, kernel 24, id 32, private_bytes 40, shared_bytes 44, workgroup 48, grid 60);

#[repr(C)]
pub(crate) struct Header {
    pub category: u32,
    pub kind: u32,
    pub payload: *const c_void,
}
assert_layout!(Header, 16: kind 4, payload 8);

/// A buffer's record of something that took time.
#[repr(C)]
pub(crate) struct Timed<const IDS: usize, Body> {
    pub size: usize,
    kind: u32,
    pub operation: u32,
    pub ids: [u64; IDS],
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub body: Body,
}
pub(crate) type DispatchRecord = Timed<2, Dispatch>;
/// The agents that it goes to and comes from, and the bytes.
pub(crate) type CopyRecord = Timed<2, [u64; 3]>;
/// The agent, the address and the bytes.
pub(crate) type AllocationRecord<const IDS: usize> = Timed<IDS, [u64; 3]>;
assert_layout!(DispatchRecord, 184: operation 12, ids 16, thread 32, start 40, end 48, body 56);
assert_layout!(CopyRecord, 80: operation 12, ids 16, thread 32, start 40, end 48, body 56);
assert_layout!(AllocationRecord<2>, 80: start 40, body 56);
assert_layout!(AllocationRecord<3>, 88: start 48, body 64);

/// The part of an agent that every generation has, and from 0.6 its visibility.
#[repr(C)]
pub(crate) struct RawAgent {
    size: u64,
    pub id: u64,
    pub kind: u32,
    topology: [u32; 57],
    pub name: *const c_char,
    vendor: *const c_char,
    pub product: *const c_char,
    model: *const c_char,
    node: u32,
    pub logical_node: i32,
    index: i32,
    pub visibility: u32,
}
assert_layout!(RawAgent, 296: id 8, kind 16, name 248, product 264, logical_node 284, visibility 292);

#[repr(C)]
pub(crate) struct CounterInfo {
    pub id: u64,
    pub name: *const c_char,
    pub description: *const c_char,
    pub block: *const c_char,
    pub expression: *const c_char,
    pub flags: u8,
}
assert_layout!(CounterInfo, 48: name 8, description 16, block 24, expression 32, flags 40);

/// One hardware instance's value. 0.5 adds a word, and there is no size to tell by.
#[repr(C)]
pub(crate) struct Reading<const WORDS: usize> {
    pub id: u64,
    pub value: f64,
    rest: [u64; WORDS],
}
assert_layout!(Reading<2>, 32: value 8);
assert_layout!(Reading<3>, 40: value 8);

/// Passed by value. 0.5 puts two timestamps after the ids.
#[repr(C)]
pub(crate) struct CountedDispatch<const WORDS: usize> {
    size: u64,
    ids_and_times: [u64; WORDS],
    pub dispatch: Dispatch,
}
assert_layout!(CountedDispatch<2>, 152: dispatch 24);
assert_layout!(CountedDispatch<4>, 168: dispatch 40);
