//! What is known of each stream's progress, whether or not its work is timed.

use std::collections::VecDeque;

use rocm_otel_model::{SECOND, Stream, Symbol, oldest};
use rustc_hash::FxHashMap;

const LAST_KERNELS: usize = 8;
const MAX_STREAMS: usize = 4_096;
/// A stream is queried after this long without progress, and again at this interval, unless the timeout is short.
const PROBE_INTERVAL: u64 = SECOND;

#[derive(Default)]
pub(super) struct StreamProgress {
    /// What was launched last, oldest first.
    pub(super) kernels: VecDeque<Symbol>,
    /// The thread that last queued work, and when.
    pub(super) thread: u32,
    queued: u64,
    /// When its last timed work ended, or it was last found idle.
    pub(super) progress: u64,
    idle: u64,
    probed: u64,
    /// If it was found busy and has shown no progress since, the time from which it must have been busy.
    pub(super) stalled: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Streams(pub(super) FxHashMap<Stream, StreamProgress>);

impl Streams {
    /// Makes room for `stream`, at the cost of those that have been quiet longest and are not stalled. Gives how many
    /// stalled ones had to go too.
    pub(super) fn make_room(&mut self, stream: Stream) -> usize {
        if self.0.len() < MAX_STREAMS || self.0.contains_key(&stream) {
            return 0;
        }
        let ranked = self
            .0
            .iter()
            .map(|(stream, it)| ((it.stalled.is_some(), it.queued, stream.id, stream.device), *stream));
        oldest(ranked, MAX_STREAMS / 4).iter().filter_map(|stream| self.0.remove(stream)?.stalled).count()
    }

    /// The stream that a thread has most likely been waiting for, if its call does not say.
    pub(super) fn last_of(&self, thread: u32) -> Option<Stream> {
        let own = self.0.iter().filter(|(_, state)| state.thread == thread);
        own.max_by_key(|(_, state)| (state.stalled.is_some(), state.queued)).map(|(stream, _)| *stream)
    }

    pub(super) fn queued(&mut self, stream: Stream, thread: u32, kernel: Option<Symbol>, now: u64) {
        let state = self.0.entry(stream).or_default();
        (state.thread, state.queued) = (thread, now);
        state.kernels.extend(kernel);
        if state.kernels.len() > LAST_KERNELS {
            state.kernels.pop_front();
        }
    }

    #[inline]
    pub(crate) fn progressed(&mut self, stream: Stream, time: u64) {
        if let Some(state) = self.0.get_mut(&stream) {
            (state.progress, state.stalled) = (state.progress.max(time), None);
        }
    }

    pub(super) fn probed(&mut self, stream: Stream, busy: bool, time: u64) {
        let Some(state) = self.0.get_mut(&stream) else { return };
        if busy {
            state.stalled.get_or_insert(state.queued.min(time).max(state.progress));
        } else {
            (state.idle, state.progress, state.stalled) = (time, state.progress.max(time), None);
        }
    }

    pub(super) fn unreachable(&mut self, stream: Stream) {
        self.0.entry(stream).and_modify(|state| state.stalled = None);
    }

    /// The streams to query now: they may have work, have shown no progress lately, and are `awaited`.
    pub(super) fn possibly_hung(
        &mut self,
        now: u64,
        timeout: u64,
        awaited: impl Fn(Stream) -> bool,
    ) -> Vec<Stream> {
        let interval = PROBE_INTERVAL.min(timeout / 4);
        let due = self.0.iter_mut().filter(|(stream, state)| {
            state.queued >= state.idle
                && now.saturating_sub(state.progress.max(state.probed)) >= interval
                && awaited(**stream)
        });
        due.map(|(stream, state)| {
            state.probed = now;
            *stream
        })
        .collect()
    }
}
