//! Which streams have pending records, so that a source whose runtime holds records back can flush them.

use rocm_otel_model::Stream;
use rustc_hash::FxHashMap;

use super::pending::PendingCall;

/// A stream with records that the runtime has not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingRecords {
    /// The stream.
    pub stream: Stream,
    /// When it last delivered a record, or else when its first pending call returned.
    pub since: u64,
}

#[derive(Default)]
pub(crate) struct PendingStreams {
    /// How many calls are awaited in all.
    pub(crate) calls: u32,
    /// How many are on each stream, and its [`PendingRecords::since`].
    by_stream: FxHashMap<Stream, (u32, u64)>,
}

impl PendingStreams {
    /// Says whether that is a change.
    #[inline(always)]
    pub(super) fn set_awaited<T>(&mut self, call: &mut PendingCall<T>, awaited: bool, now: u64) -> bool {
        if std::mem::replace(&mut call.awaited, awaited) == awaited {
            return false;
        }
        self.calls = self.calls.saturating_add_signed(if awaited { 1 } else { -1 });
        let mut update =
            |stream| if awaited { self.add(stream, call.info.end) } else { self.remove(stream, now) };
        if let Some(stream) = call.stream {
            update(stream);
            call.moved_to().into_iter().for_each(update);
        }
        true
    }

    pub(super) fn move_call<T>(&mut self, call: &mut PendingCall<T>, stream: Stream, now: u64) {
        if let Some(before) = call.stream.replace(stream).filter(|_| call.awaited) {
            self.add(stream, call.info.end);
            self.remove(before, now);
        }
    }

    fn add(&mut self, stream: Stream, time: u64) {
        let (calls, since) = self.by_stream.entry(stream).or_default();
        if *calls == 0 {
            *since = time;
        }
        *calls += 1;
    }

    fn remove(&mut self, stream: Stream, now: u64) {
        if let Some((calls, since)) = self.by_stream.get_mut(&stream) {
            (*calls, *since) = (calls.saturating_sub(1), now);
        }
    }

    pub(crate) fn pending_records(&mut self) -> Vec<PendingRecords> {
        self.by_stream.retain(|_, (calls, _)| *calls > 0);
        self.by_stream.iter().map(|(&stream, &(_, since))| PendingRecords { stream, since }).collect()
    }
}
