//! What a synchronisation waited for: the last exported work on each stream that it covers.

use rocm_otel_model::{Arguments, Awaited, Call, Link, SECOND, SpanRef, Stream};
use rustc_hash::FxHashMap;

/// Work that nothing has waited for in this long is over, and was waited for by a call that was skipped.
const STALE: u64 = 60 * SECOND;
const MAX_EVENTS: usize = 16_384;
const MAX_LINKS: usize = 16;
const MAX_THREADS: usize = 16;

/// Work, and the time of its launch.
type Launched = (SpanRef, u64);

#[derive(Default)]
pub(crate) struct WaitLinks {
    /// Each thread's last. Another thread's later launch may be read first.
    streams: FxHashMap<Stream, Vec<(u32, Launched)>>,
    events: FxHashMap<u64, Launched>,
    /// The links that there was no room for, until they are counted.
    pub(crate) dropped: u64,
}

impl WaitLinks {
    pub(crate) fn queued(&mut self, stream: Stream, thread: u32, work: SpanRef, time: u64) {
        let threads = self.streams.entry(stream).or_default();
        threads.retain(|(other, _)| *other != thread);
        threads.drain(..threads.len().saturating_sub(MAX_THREADS - 1));
        threads.push((thread, (work, time)));
    }

    /// Forgets the events of the oldest work if there are too many, and counts the links that they would give.
    fn make_room_for_event(&mut self) {
        if self.events.len() >= MAX_EVENTS {
            let mut ranks: Vec<_> = self.events.iter().map(|(event, (_, time))| (*time, *event)).collect();
            let (oldest, ..) = ranks.select_nth_unstable(MAX_EVENTS / 4);
            oldest.iter().for_each(|(_, event)| _ = self.events.remove(event));
            self.dropped += oldest.len() as u64;
        }
    }

    /// Follows an exported call, and gives the links of its span.
    pub(crate) fn links(&mut self, call: &Call) -> Vec<Link> {
        let earlier = |(_, launched): &Launched| *launched <= call.start;
        match call.arguments {
            Arguments::RecordEvent(event) => {
                self.events.remove(&event);
                let threads = call.stream.and_then(|stream| self.streams.get(&stream)).into_iter().flatten();
                let last =
                    threads.map(|(_, last)| *last).filter(earlier).max_by_key(|(_, launched)| *launched);
                if let Some(last) = last {
                    self.make_room_for_event();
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
                    .iter_mut()
                    .filter(|(stream, _)| covers(stream))
                    .filter_map(|(_, threads)| {
                        let done = threads.extract_if(.., |(_, last)| earlier(last)).map(|(_, last)| last);
                        done.max_by_key(|(_, launched)| *launched)
                    })
                    .collect();
                done.sort_unstable_by_key(|(_, launched)| std::cmp::Reverse(*launched));
                self.dropped += done.len().saturating_sub(MAX_LINKS) as u64;
                done.into_iter().take(MAX_LINKS).map(|(work, _)| work.link()).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn sweep(&mut self, now: u64) {
        self.streams.retain(|_, threads| {
            threads.retain(|(_, (_, launched))| now.saturating_sub(*launched) < STALE);
            !threads.is_empty()
        });
        self.events.retain(|_, (_, launched)| now.saturating_sub(*launched) < STALE);
    }
}
