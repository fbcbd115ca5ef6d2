//! The state of a thread from which hangs are detected: its current call, the work that it queued last, and whether
//! it polls. It is written regardless of sampling, and the worker reads it without a lock.

use std::num::NonZeroU64;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rocm_otel_last_launches::PackedCall;
use rocm_otel_model::{Blocked, CollectiveKey, CounterKey, ProgressEvent, Record, Stream, Symbol};

use super::Counter;
use crate::os::sync::{AtomicBool, AtomicU64, AtomicUsize};

const LAST_WORK: usize = 32;

/// Packs a stream and the counter of a function or a kernel, which stands for its name, into one word.
#[inline(always)]
pub fn pack(counter: Counter, stream: Option<Stream>) -> PackedCall {
    counter.pack(pack_stream(stream))
}

/// A stream alone, for [`Counter::pack`].
#[inline(always)]
pub fn pack_stream(stream: Option<Stream>) -> PackedCall {
    PackedCall::on(stream.map(|stream| (stream.device, stream.id)))
}

fn stream_of(packed: PackedCall) -> Option<Stream> {
    packed.stream().map(|(device, id)| Stream { device, id })
}

fn name_of(packed: PackedCall, keys: &[CounterKey]) -> Option<Symbol> {
    match keys.get(packed.name() as usize)? {
        CounterKey::Calls(name) | CounterKey::Launches(name, _) => Some(*name),
        _ => None,
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Heartbeat {
    /// When the current call began, or 0 outside a call, and which call it is.
    since: AtomicU64,
    call: AtomicU64,
    queued: AtomicUsize,
    polled: AtomicBool,
    work: [AtomicU64; LAST_WORK],
    /// The same for an RCCL call, which may enclose a HIP call. The mutex is only used with `try_lock`.
    collective_since: AtomicU64,
    collective: Mutex<Option<(Symbol, CollectiveKey)>>,
}

impl Heartbeat {
    #[inline(always)]
    pub fn enter(&self, call: PackedCall, now: u64) {
        self.call.store(call.0, Relaxed);
        self.since.store(now, Release);
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.since.store(0, Relaxed);
    }

    pub fn enter_collective(&self, function: Symbol, position: CollectiveKey, now: u64) {
        if let Ok(mut collective) = self.collective.try_lock() {
            *collective = Some((function, position));
            self.collective_since.store(now, Release);
        }
    }

    pub fn leave_collective(&self) {
        self.collective_since.store(0, Relaxed);
    }

    #[inline(always)]
    pub fn queue(&self, work: PackedCall) {
        let queued = self.queued.load(Relaxed);
        if let Some(slot) = self.work.get(queued % LAST_WORK) {
            slot.store(work.0, Relaxed);
        }
        self.queued.store(queued.wrapping_add(1), Release);
    }

    #[inline]
    pub fn poll(&self) {
        self.polled.store(true, Relaxed);
    }
}

/// What the worker saw in its previous read.
#[derive(Default)]
pub struct HeartbeatReader {
    since: Option<NonZeroU64>,
    queued: usize,
}

impl HeartbeatReader {
    /// `keys` is called after the packed calls have been read, so that the keys it returns include their names.
    pub fn read<'a>(
        &mut self,
        (heartbeat, thread): (&Heartbeat, u32),
        keys: impl FnOnce() -> &'a [CounterKey],
        take: &mut impl FnMut(Record),
    ) {
        if heartbeat.polled.load(Relaxed) {
            heartbeat.polled.store(false, Relaxed);
            take(Record::Progress(ProgressEvent::Polled));
        }
        let (queued, outer) =
            (heartbeat.queued.load(Acquire), NonZeroU64::new(heartbeat.collective_since.load(Acquire)));
        let fresh = queued.wrapping_sub(std::mem::replace(&mut self.queued, queued)).min(LAST_WORK);
        let since = outer.or(NonZeroU64::new(heartbeat.since.load(Acquire)));
        let blocked = since.filter(|_| self.since == since).map(NonZeroU64::get);
        self.since = since;
        if fresh == 0 && blocked.is_none() {
            return;
        }
        let (call, keys) = (PackedCall(heartbeat.call.load(Relaxed)), keys());
        for slot in
            (1..=fresh).rev().filter_map(|back| heartbeat.work.get(queued.wrapping_sub(back) % LAST_WORK))
        {
            let work = PackedCall(slot.load(Relaxed));
            if let Some(stream) = stream_of(work) {
                take(Record::Progress(ProgressEvent::Queued { thread, stream, kernel: name_of(work, keys) }));
            }
        }
        let blocked = blocked.and_then(|since| match outer {
            Some(_) => {
                let (function, position) = (*heartbeat.collective.try_lock().ok()?)?;
                Some(Blocked { thread, function, since, stream: None, collective: Some(position) })
            }
            None => {
                let function = name_of(call, keys)?;
                Some(Blocked { thread, function, since, stream: stream_of(call), collective: None })
            }
        });
        if let Some(blocked) = blocked {
            take(Record::Progress(ProgressEvent::Blocked(Box::new(blocked))));
        }
    }
}
