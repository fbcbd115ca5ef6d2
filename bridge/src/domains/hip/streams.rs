//! The streams that the application has: their numbers, their devices, and which are being captured.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use hip_sys::{Runtime, STREAM_LEGACY, STREAM_PER_THREAD};
use rocm_otel_model::Stream;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::os::guard::lock;

/// A `hipStream_t` as a number. Zero is a device's default stream.
pub type Handle = usize;

const FLUSH_REQUEST_SLOTS: usize = 256;

pub struct Streams {
    by_handle: Mutex<FxHashMap<Handle, Stream>>,
    last_id: AtomicU32,
    /// Changes when a handle stops being valid, and so may come to mean another stream.
    epoch: AtomicU32,
    /// Where each capture began. A per-thread stream is identified by the thread's id.
    captures: Mutex<FxHashSet<(Handle, u32)>>,
    capture_count: AtomicUsize,
    /// Streams that the application's own thread should flush, indexed by a hash. A collision costs one query.
    flush_requests: [AtomicBool; FLUSH_REQUEST_SLOTS],
}

fn is_special(handle: Handle) -> bool {
    handle <= STREAM_PER_THREAD as Handle
}

impl Streams {
    pub fn new() -> Self {
        Self {
            by_handle: Mutex::default(),
            last_id: AtomicU32::new(0),
            epoch: AtomicU32::new(0),
            captures: Mutex::default(),
            capture_count: AtomicUsize::new(0),
            flush_requests: [const { AtomicBool::new(false) }; FLUSH_REQUEST_SLOTS],
        }
    }

    #[inline(always)]
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Ordering::Acquire)
    }

    fn new_id(&self) -> u32 {
        self.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1)
    }

    /// Forgets the streams for which `gone` is true.
    pub fn forget(&self, gone: impl Fn(Handle, Stream) -> bool) {
        lock(&self.by_handle).retain(|handle, stream| !gone(*handle, *stream));
        self.epoch.fetch_add(1, Ordering::Release);
    }

    /// The handle by which another thread can use `stream`. A per-thread stream has none.
    pub fn handle(&self, stream: Stream) -> Option<Handle> {
        if stream.id == 0 {
            return Some(0);
        }
        lock(&self.by_handle).iter().find_map(|(handle, known)| (*known == stream).then_some(*handle))
    }

    /// The streams that the application has made on `device`.
    pub fn on_device(&self, device: u16) -> Vec<Stream> {
        lock(&self.by_handle).values().filter(|stream| stream.device == device).copied().collect()
    }

    /// Notes that `thread` has begun or ended a capture on the stream.
    pub fn set_capturing(&self, handle: Handle, thread: u32, capturing: bool) {
        let key = if is_special(handle) { (0, thread) } else { (handle, 0) };
        self.change_captures(|captures| {
            _ = if capturing { captures.insert(key) } else { captures.remove(&key) }
        });
    }

    pub fn forget_captures(&self) {
        self.change_captures(FxHashSet::clear);
    }

    fn change_captures(&self, change: impl FnOnce(&mut FxHashSet<(Handle, u32)>)) {
        let mut captures = lock(&self.captures);
        change(&mut captures);
        self.capture_count.store(captures.len(), Ordering::SeqCst);
    }

    /// Whether any stream is being captured. Others can join a capture at any moment, through an event.
    #[inline]
    pub fn any_capturing(&self) -> bool {
        self.capture_count.load(Ordering::SeqCst) > 0
    }

    /// Whether `holds` is true of any stream on which a capture began, among those that `thread` can name. No such
    /// stream is destroyed meanwhile.
    pub fn is_any_capture(&self, thread: u32, holds: impl Fn(Handle) -> bool) -> bool {
        lock(&self.captures).iter().any(|&(handle, owner)| match handle {
            0 => owner == thread && holds(STREAM_PER_THREAD as Handle),
            _ => holds(handle),
        })
    }

    fn flush_request_slot(&self, stream: Stream) -> Option<&AtomicBool> {
        self.flush_requests.get((stream.id as usize + usize::from(stream.device) * 31) % FLUSH_REQUEST_SLOTS)
    }

    /// Asks the next thread that records an event on `stream` to flush it first.
    pub fn request_flush(&self, stream: Stream) {
        if let Some(slot) = self.flush_request_slot(stream) {
            slot.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn take_flush_request(&self, stream: Stream) -> bool {
        self.flush_request_slot(stream)
            .is_some_and(|slot| slot.load(Ordering::Relaxed) && slot.swap(false, Ordering::Relaxed))
    }
}

/// One thread's cache of [`Streams`], which avoids the lock.
#[derive(Default)]
pub struct StreamCache {
    epoch: u32,
    known: FxHashMap<Handle, Stream>,
    /// The last entry that was looked up. One call looks its stream up several times.
    last: Option<(Handle, Stream)>,
    per_thread_id: Option<u32>,
}

impl StreamCache {
    /// The stream that `handle` names. HIP is asked about a new one only if it is known to be `valid`.
    #[inline]
    pub fn resolve(
        &mut self,
        streams: &Streams,
        runtime: &Runtime,
        handle: Handle,
        valid: bool,
    ) -> Option<Stream> {
        if is_special(handle) {
            let device = current_device(runtime)?;
            let own = handle > STREAM_LEGACY as Handle;
            let id = if own { *self.per_thread_id.get_or_insert_with(|| streams.new_id()) } else { 0 };
            return Some(Stream { device, id });
        }
        let epoch = streams.epoch();
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.known.clear();
            self.last = None;
        }
        if let Some((_, stream)) = self.last.filter(|(last, _)| *last == handle) {
            return Some(stream);
        }
        let stream =
            self.known.get(&handle).copied().or_else(|| self.learn(streams, runtime, handle, valid))?;
        self.last = Some((handle, stream));
        Some(stream)
    }

    #[cold]
    fn learn(&mut self, streams: &Streams, runtime: &Runtime, handle: Handle, valid: bool) -> Option<Stream> {
        let known = lock(&streams.by_handle).get(&handle).copied();
        let stream = known.or_else(|| {
            // SAFETY: HIP has just accepted the handle. The function is not traced, and sets no error.
            let device =
                valid.then(|| unsafe { (runtime.get_stream_device_id)(handle as hip_sys::Stream) })?;
            let device = u16::try_from(device).ok()?;
            Some(
                *lock(&streams.by_handle)
                    .entry(handle)
                    .or_insert_with(|| Stream { device, id: streams.new_id() }),
            )
        })?;
        self.known.insert(handle, stream);
        Some(stream)
    }
}

/// The calling thread's device. Unlike `hipGetDevice`, this leaves the last error alone.
#[inline]
pub fn current_device(runtime: &Runtime) -> Option<u16> {
    // SAFETY: null is always a valid stream, and HIP has started.
    u16::try_from(unsafe { (runtime.get_stream_device_id)(std::ptr::null_mut()) }).ok()
}
