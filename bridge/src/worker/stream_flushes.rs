//! When to flush the streams whose records HIP holds back, and when to detach from HIP after tracing is switched off.

use rocm_otel_config::Detail;
use rocm_otel_model::{SECOND, Stream};
use rocm_otel_pipeline::Pipeline;

use super::TICK;
use crate::domains::hip::{FlushRound, Hip};

/// How long switching off waits for the records in flight.
const OFF_TIMEOUT: u64 = 10 * SECOND;

pub struct StreamFlushes {
    last_record: u64,
    last_round: u64,
    /// The streams to ask about in the next round.
    possibly_hung: Vec<Stream>,
    off_since: Option<u64>,
}

impl StreamFlushes {
    pub fn new(now: u64) -> Self {
        Self { last_record: now, last_round: 0, possibly_hung: Vec::new(), off_since: None }
    }

    pub fn note_records(&mut self, now: u64) {
        self.last_record = now;
    }

    /// Notes streams that may be stuck.
    pub fn suspect(&mut self, streams: Vec<Stream>) {
        self.possibly_hung.retain(|stream| !streams.contains(stream));
        self.possibly_hung.extend(streams);
    }

    /// Begins a round if one is due, for the streams that have had pending records for `overdue`.
    pub fn tick(&mut self, pipeline: &mut Pipeline, detail: Detail, now: u64, overdue: u64) {
        self.off_since = (detail == Detail::Off).then(|| self.off_since.unwrap_or(now));
        let Some(hip) = Hip::get().filter(|hip| hip.is_tracing()) else { return };
        let mut pending_records = pipeline.pending_records();
        pending_records.retain(|pending| now.saturating_sub(pending.since) >= overdue);
        // Calls that began before tracing was switched off need a moment to end.
        let timeout = if pipeline.is_awaiting() { OFF_TIMEOUT } else { TICK };
        let leave = self.off_since.is_some_and(|since| now - since >= timeout);
        let is_urgent = leave || !pending_records.is_empty() || !self.possibly_hung.is_empty();
        if is_urgent && now - self.last_round >= overdue / 2 {
            self.last_round = now;
            let possibly_hung = std::mem::take(&mut self.possibly_hung);
            let quiet = now - self.last_record >= overdue;
            hip.flush(FlushRound { pending_records, possibly_hung, quiet, leave });
        }
    }
}
