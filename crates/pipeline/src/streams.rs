//! Which streams owe records, so that a source whose runtime holds records back can ask for them.

use rocm_otel_model::Stream;
use rustc_hash::FxHashMap;

/// A stream that owes records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingRecords {
    /// The stream.
    pub stream: Stream,
    /// When it last gave a record, or else began to owe one.
    pub since: u64,
}

#[derive(Default)]
pub(crate) struct PendingStreams(FxHashMap<Stream, (u32, u64)>);

impl PendingStreams {
    pub(crate) fn add(&mut self, stream: Stream, now: u64) {
        let (calls, since) = self.0.entry(stream).or_default();
        if *calls == 0 {
            *since = now;
        }
        *calls += 1;
    }

    pub(crate) fn remove(&mut self, stream: Stream, now: u64) {
        if let Some((calls, since)) = self.0.get_mut(&stream) {
            (*calls, *since) = (calls.saturating_sub(1), now);
        }
    }

    pub(crate) fn pending_records(&mut self) -> Vec<PendingRecords> {
        self.0.retain(|_, (calls, _)| *calls > 0);
        self.0.iter().map(|(&stream, &(_, since))| PendingRecords { stream, since }).collect()
    }
}
