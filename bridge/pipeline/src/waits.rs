//! What a synchronisation waited for: the last exported work on each stream that it covers.

use rocm_otel_telemetry::Link;
use rustc_hash::FxHashMap;

use crate::{Arguments, Awaited, Call, SECOND, SpanRef, Stream};

/// Work that nothing has waited for in this long is over, and was waited for by a call that was skipped.
const STALE: u64 = 60 * SECOND;
const MOST_EVENTS: usize = 16_384;
const MOST_LINKS: usize = 16;

#[derive(Default)]
pub(crate) struct Waits {
    /// With the time of its launch.
    streams: FxHashMap<Stream, (SpanRef, u64)>,
    events: FxHashMap<u64, (SpanRef, u64)>,
}

impl Waits {
    pub(crate) fn queued(&mut self, stream: Stream, work: SpanRef, time: u64) {
        self.streams.insert(stream, (work, time));
    }

    /// Follows an exported call, and gives the links of its span.
    pub(crate) fn links(&mut self, call: &Call) -> Vec<Link> {
        // Another thread's later launch may have been read first.
        let earlier = |(_, launched): &(SpanRef, u64)| *launched <= call.start;
        match call.arguments {
            Arguments::RecordEvent(event) => {
                self.events.remove(&event);
                let last = call.stream.and_then(|stream| self.streams.get(&stream).copied()).filter(earlier);
                if let Some(last) = last.filter(|_| self.events.len() < MOST_EVENTS) {
                    self.events.insert(event, last);
                }
                Vec::new()
            }
            Arguments::Synchronize(Awaited::Event(event)) => self
                .events
                .get(&event)
                .copied()
                .filter(earlier)
                .map(|(work, _)| work.link())
                .into_iter()
                .collect(),
            Arguments::Synchronize(awaited) => {
                let covers = |stream: &Stream| match awaited {
                    Awaited::Device(device) => stream.device == device,
                    _ => call.stream == Some(*stream),
                };
                let mut done: Vec<_> = self
                    .streams
                    .extract_if(|stream, last| covers(stream) && earlier(last))
                    .map(|(_, last)| last)
                    .collect();
                done.sort_unstable_by_key(|(_, launched)| std::cmp::Reverse(*launched));
                done.into_iter().take(MOST_LINKS).map(|(work, _)| work.link()).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn sweep(&mut self, now: u64) {
        self.streams.retain(|_, (_, launched)| now.saturating_sub(*launched) < STALE);
        self.events.retain(|_, (_, launched)| now.saturating_sub(*launched) < STALE);
    }
}
