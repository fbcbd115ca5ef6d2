//! Callbacks, which the SDK makes on the thread where the event happens.

use std::ffi::{c_char, c_int, c_void};

use crate::layout::{CallData, CallbackRecord, KernelSymbol, LoadedCode, MarkerData, Scratch, string};
use crate::library::Any;
use crate::{Context, Error, Generation, Sdk};

/// A kind of callback, by the number that one copy of the SDK gives it.
#[derive(Clone, Copy, Debug)]
pub struct Kind(u32);

/// Whether something begins or ends. For code, that is its loading and unloading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Phase {
    Enter,
    Exit,
}

/// One callback. Each reader of its payload is only for the kind that it names.
#[derive(Clone, Copy)]
pub struct Callback {
    /// As [`Sdk::operations`] numbers it.
    pub operation: u32,
    /// Which of its two callbacks this is.
    pub phase: Phase,
    /// The SDK's correlation id, which counts all that it has made.
    pub serial: u64,
    payload: *const c_void,
}

/// Takes the callbacks of a kind. It must not unwind.
pub trait OnCallback {
    /// `word` is 0 as an operation begins, and is kept until it ends. `data` is what [`Sdk::trace`] was given.
    ///
    /// # Safety
    /// `callback` must be running, and be of a kind that this type was given for.
    unsafe fn on(callback: Callback, word: &mut u64, data: usize);
}

/// What is about to be queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Request {
    // These are the same in every generation, and older ones can't be asked for their names.
    Copy = 10,
    Kernel = 11,
}

/// Gives GPU work the external correlation id that its record will have. It must not unwind.
pub trait OnRequest {
    /// Runs on the thread that queues the work.
    fn on(request: Request) -> u64;
}

impl Callback {
    /// The structure of a call's parameters.
    #[inline]
    pub fn parameters(self) -> *const c_void {
        self.payload.wrapping_byte_add(std::mem::offset_of!(MarkerData, arguments))
    }

    /// What a call returns, if that is a status. It follows the largest arguments that the SDK's headers
    /// knew of, so it is found from the payload's end, where it takes `result_bytes`.
    #[inline]
    unsafe fn status(self, result_bytes: usize) -> u32 {
        // SAFETY: the caller's promise; a call's payload begins with its size.
        unsafe {
            let size = (&raw const (*self.payload.cast::<CallData<0>>()).size).read();
            self.payload.byte_add(size - result_bytes).cast::<u32>().read()
        }
    }

    /// # Safety
    /// Only as a call of `HIP_RUNTIME_API` ends that returns a `hipError_t`.
    #[inline]
    pub unsafe fn hip_status(self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.status(24) }
    }

    /// # Safety
    /// Only as a call of HSA or RCCL ends that returns its status.
    #[inline]
    pub unsafe fn plain_status(self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.status(8) }
    }

    /// A marker's message or range, and from its end the range that it has started.
    ///
    /// # Safety
    /// Only for `MARKER_CORE_API`. The first is a pointer only for the calls that have a message.
    pub unsafe fn marker(self) -> (u64, u64) {
        // SAFETY: the caller's promise; the SDK zeroes the whole payload.
        let MarkerData { arguments: [first, _], result, .. } =
            unsafe { self.payload.cast::<MarkerData>().read() };
        (first, result)
    }

    /// # Safety
    /// Only for the loading of a `CODE_OBJECT`, and during the callback.
    pub unsafe fn code<'a>(self) -> &'a LoadedCode {
        // SAFETY: the caller's promise.
        unsafe { &*self.payload.cast() }
    }

    /// # Safety
    /// Only for a `CODE_OBJECT`'s kernel symbol, and during the callback.
    pub unsafe fn kernel<'a>(self) -> &'a KernelSymbol {
        // SAFETY: the caller's promise.
        unsafe { &*self.payload.cast() }
    }

    /// # Safety
    /// Only for `SCRATCH_MEMORY`, and during the callback.
    pub unsafe fn scratch<'a>(self) -> &'a Scratch {
        // SAFETY: the caller's promise.
        unsafe { &*self.payload.cast() }
    }
}

unsafe extern "C" fn trampoline<const IDS: usize, H: OnCallback>(
    record: CallbackRecord<IDS>,
    word: *mut u64,
    data: usize,
) {
    let phase = match record.phase {
        1 => Phase::Enter,
        2 => Phase::Exit,
        _ => return,
    };
    let serial = record.ids.first().copied().unwrap_or(0);
    if !record.payload.is_null() {
        let callback = Callback { operation: record.operation, phase, serial, payload: record.payload };
        // SAFETY: the SDK is calling for the kind that `H` was given for, with null or a valid word.
        unsafe { H::on(callback, word.as_mut().unwrap_or(&mut 0), data) }
    }
}

impl Sdk {
    /// The kind of callback with a name such as `HIP_RUNTIME_API`.
    pub fn kind(&self, name: &str) -> Result<Kind, Error> {
        Self::kind_named(self.call.callback_kind, name).map(Kind).ok_or_else(|| Error::lacks(name))
    }

    /// The numbers and names of a kind's operations.
    pub fn operations(&self, kind: Kind) -> Vec<(u32, String)> {
        extern "C" fn visit(_: u32, operation: u32, found: &mut Vec<u32>) -> c_int {
            found.push(operation);
            0
        }
        let mut found: Vec<u32> = Vec::new();
        // SAFETY: the callback has the type that the SDK expects, and runs before this returns.
        unsafe { (self.call.operations)(kind.0, visit as Any, (&raw mut found).cast()) };
        let named = |operation| {
            let mut name: *const c_char = std::ptr::null();
            // SAFETY: it gives a literal for an operation that it knows.
            unsafe {
                ((self.call.operation)(kind.0, operation, &mut name, &mut 0) == 0)
                    .then(|| (operation, string(name)))
            }
        };
        found.into_iter().filter_map(named).collect()
    }

    /// Gives `H` the callbacks of some operations. With none, it does nothing: the SDK would take all.
    ///
    /// # Safety
    /// `H` must be one for `kind` and those operations.
    pub unsafe fn trace<H: OnCallback>(
        &self,
        context: Context,
        kind: Kind,
        operations: &[u32],
        data: usize,
    ) -> Result<(), Error> {
        if operations.is_empty() {
            Ok(())
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.trace_list::<H>(context, kind, operations, data) }
        }
    }

    /// Gives `H` every callback of a kind.
    ///
    /// # Safety
    /// `H` must be one for `kind`.
    pub unsafe fn trace_all<H: OnCallback>(&self, context: Context, kind: Kind) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.trace_list::<H>(context, kind, &[], 0) }
    }

    unsafe fn trace_list<H: OnCallback>(
        &self,
        context: Context,
        kind: Kind,
        operations: &[u32],
        data: usize,
    ) -> Result<(), Error> {
        let first = operations.first().map_or(std::ptr::null(), std::ptr::from_ref);
        let trampoline = if self.generation() == Generation::V1 {
            trampoline::<3, H> as Any
        } else {
            trampoline::<2, H> as Any
        };
        // SAFETY: the callback takes this generation's record, and the SDK copies the list.
        self.check(unsafe {
            (self.call.trace_callbacks)(context.0, kind.0, first, operations.len(), trampoline, data)
        })
    }

    /// Makes the SDK ask `H` for the id of each kernel and copy. The SDK's stack of ids would lend a thread that has
    /// pushed none those of the main thread.
    pub fn request_ids<H: OnRequest>(&self, context: Context) -> Result<(), Error> {
        extern "C" fn ask<H: OnRequest>(
            _: u64,
            _: u64,
            kind: u32,
            _: u32,
            _: u64,
            id: &mut u64,
            _: usize,
        ) -> c_int {
            *id = H::on(if kind == Request::Copy as u32 { Request::Copy } else { Request::Kernel });
            0
        }
        let kinds = [Request::Copy as u32, Request::Kernel as u32];
        // SAFETY: the callback has the type that the SDK expects, and the SDK copies the list.
        self.check(unsafe {
            (self.call.request_ids)(context.0, kinds.as_ptr(), kinds.len(), ask::<H> as Any, 0)
        })
    }
}
