//! Buffers, in which the SDK gathers records until they fill or are flushed. It has no timer.

use std::ffi::c_void;

use crate::layout::{AllocationRecord, CopyRecord, Dispatch, DispatchRecord, Header, Reading, Timed, array};
use crate::library::Any;
use crate::{Context, Error, Generation, Sdk};

/// The other policy, which discards, throws into the application or loses records uncounted.
const LOSSLESS: u32 = 2;
const TRACING: u32 = 1;
const COUNTERS: u32 = 3;
const COUNTER_VALUE: u32 = 2;

/// A buffer of some [`Sdk`].
#[derive(Clone, Copy, Debug)]
pub struct Buffer(pub(crate) u64);

/// A record. `tag` is what [`OnRequest`](crate::OnRequest) gave, and times are of `CLOCK_BOOTTIME`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Buffered<'a> {
    Kernel {
        tag: u64,
        thread: u32,
        start: u64,
        end: u64,
        dispatch: &'a Dispatch,
    },
    Copy {
        tag: u64,
        thread: u32,
        start: u64,
        end: u64,
        to: u64,
        from: u64,
        bytes: u64,
    },
    Allocated {
        agent: u64,
        address: u64,
        bytes: u64,
        end: u64,
    },
    Freed {
        address: u64,
        start: u64,
    },
    /// One hardware instance's value.
    Reading {
        counter: u64,
        value: f64,
    },
}

/// Takes a buffer's records, on a thread of the SDK's. It must not unwind, flush or take long: a full buffer
/// stops the threads that write to it.
pub trait OnRecords: Sync {
    /// The records last only as long as this call.
    fn on(&self, records: Records<'_>);
}

/// What a buffer's callback needs to read its records.
struct Reader {
    sdk: &'static Sdk,
    kernels: Option<u32>,
    copies: Option<u32>,
    allocations: Option<u32>,
    handler: &'static dyn OnRecords,
}

/// The records of one delivery that are of a known kind.
pub struct Records<'a> {
    reader: &'a Reader,
    headers: std::slice::Iter<'a, Option<&'a Header>>,
}

impl<'a> Iterator for Records<'a> {
    type Item = Buffered<'a>;

    #[inline]
    fn next(&mut self) -> Option<Buffered<'a>> {
        // SAFETY: the SDK's callback that these came from is still running.
        self.headers.find_map(|header| unsafe { self.reader.read((*header)?) })
    }
}

impl Reader {
    /// # Safety
    /// `header` must be from a delivery that is under way.
    #[inline]
    unsafe fn read<'a>(&self, header: &'a Header) -> Option<Buffered<'a>> {
        let (kind, payload) = (Some(header.kind), Some(header.payload).filter(|it| !it.is_null())?);
        // SAFETY: the header says what its payload is.
        unsafe {
            match header.category {
                TRACING if kind == self.kernels => {
                    let &DispatchRecord { ids: [_, tag], thread, start, end, ref body, .. } = whole(payload)?;
                    Some(Buffered::Kernel { tag, thread: thread as u32, start, end, dispatch: body })
                }
                TRACING if kind == self.copies => {
                    let &CopyRecord { ids: [_, tag], thread, start, end, body: [to, from, bytes], .. } =
                        whole(payload)?;
                    Some(Buffered::Copy { tag, thread: thread as u32, start, end, to, from, bytes })
                }
                TRACING if kind == self.allocations && self.sdk.generation() == Generation::V1 => {
                    allocation::<3>(whole(payload)?)
                }
                TRACING if kind == self.allocations => allocation::<2>(whole(payload)?),
                COUNTERS if header.kind == COUNTER_VALUE => {
                    let Reading::<2> { id, value, .. } = payload.cast::<Reading<2>>().read_unaligned();
                    Some(Buffered::Reading { counter: self.sdk.counter_of(id), value })
                }
                _ => None,
            }
        }
    }
}

/// The record, unless it says that it is shorter than what would be read.
///
/// # Safety
/// `payload` must be a record that begins with its size, and last for `'a`.
#[inline]
unsafe fn whole<'a, const IDS: usize, Body>(payload: *const c_void) -> Option<&'a Timed<IDS, Body>> {
    // SAFETY: the caller's promise, and the size vouches for the rest.
    unsafe { (payload.cast::<usize>().read() >= size_of::<Timed<IDS, Body>>()).then(|| &*payload.cast()) }
}

fn allocation<const IDS: usize>(record: &AllocationRecord<IDS>) -> Option<Buffered<'static>> {
    let &Timed { operation, start, end, body: [agent, address, bytes], .. } = record;
    match operation {
        1 | 2 => Some(Buffered::Allocated { agent, address, bytes, end }),
        3 | 4 => Some(Buffered::Freed { address, start }),
        _ => None,
    }
}

impl Sdk {
    /// Makes a lossless buffer of two halves of `bytes`, which takes 34 times that in all. It is delivered
    /// on a thread of its own, so that another tool's callback can't hold it up.
    pub fn create_buffer(
        &'static self,
        context: Context,
        bytes: usize,
        handler: &'static dyn OnRecords,
    ) -> Result<Buffer, Error> {
        unsafe extern "C" fn deliver(
            _: u64,
            _: u64,
            first: *const Option<&Header>,
            count: usize,
            reader: &Reader,
            _: u64,
        ) {
            // SAFETY: the SDK passes that many headers.
            reader.handler.on(Records { reader, headers: unsafe { array(first, count) }.iter() });
        }
        let [kernels, copies, allocations] = ["KERNEL_DISPATCH", "MEMORY_COPY", "MEMORY_ALLOCATION"]
            .map(|name| Self::kind_named(self.call.buffer_kind, name));
        let reader =
            Box::into_raw(Box::new(Reader { sdk: self, kernels, copies, allocations, handler })).cast();
        let (mut buffer, mut thread) = (0, 0);
        // SAFETY: the callback has the type that the SDK expects, its data is never freed, and the ids begin
        // as zero.
        unsafe {
            let create = self.call.create_buffer;
            self.check(create(
                context.0,
                bytes,
                bytes / 8 * 7,
                LOSSLESS,
                deliver as Any,
                reader,
                &mut buffer,
            ))?;
            self.check((self.call.create_thread)(&mut thread))?;
            self.check((self.call.assign_thread)(buffer, thread))?;
        }
        Ok(Buffer(buffer))
    }

    /// Whether this SDK has the kind of record with a name such as `KERNEL_DISPATCH`.
    pub fn has_records(&self, kind: &str) -> bool {
        Self::kind_named(self.call.buffer_kind, kind).is_some()
    }

    /// Has every record of such a kind put in `buffer`.
    pub fn trace_into(&self, context: Context, kind: &str, buffer: Buffer) -> Result<(), Error> {
        let kind = Self::kind_named(self.call.buffer_kind, kind).ok_or_else(|| Error::lacks(kind))?;
        // SAFETY: the SDK checks the ids.
        self.check(unsafe { (self.call.trace_into)(context.0, kind, std::ptr::null(), 0, buffer.0) })
    }

    /// Delivers what the buffer holds, and waits for that. From its own callback, this would wait for ever.
    pub fn flush(&self, buffer: Buffer) -> Result<(), Error> {
        // SAFETY: the SDK checks the id.
        self.check(unsafe { (self.call.flush)(buffer.0) })
    }
}
