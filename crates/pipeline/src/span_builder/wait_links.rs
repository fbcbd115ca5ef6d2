//! Links the span of a synchronisation to what it waited for: the last exported work on each stream that it covers.

use rocm_otel_model::{Arguments, Awaited, Call, Export, Link, Repair, SECOND, SpanRef, Stream, oldest};
use rustc_hash::FxHashMap;

use crate::ids::Ids;
use crate::metrics::Metrics;

/// Work that nothing has waited for in this long is over, and was waited for by a call that was skipped.
const STALE: u64 = 60 * SECOND;
const MAX_EVENTS: usize = 16_384;
const MAX_LINKS: usize = 16;
const MAX_THREADS: usize = 16;

/// Work, and the time of its launch.
type Launched = (SpanRef, u64);

#[derive(Default)]
pub(crate) struct WaitLinks {
    /// The last work of each thread on each stream. Another thread's later launch may be read before a wait.
    streams: FxHashMap<Stream, Vec<(u32, Launched)>>,
    events: FxHashMap<u64, Launched>,
}

impl WaitLinks {
    /// Notes the work that an exported call has queued. The last of an open-ended call's operations is not known in
    /// time, so the call's own `span` stands for it.
    pub(crate) fn queued(&mut self, call: &Call, span: SpanRef, is_open_ended: bool, ids: &Ids) {
        let Call { stream: Some(stream), thread, start: time, .. } = *call else { return };
        let work = if is_open_ended { span } else { SpanRef { span_id: ids.of_work(call.id), ..span } };
        let threads = self.streams.entry(stream).or_default();
        threads.retain(|(other, _)| *other != thread);
        threads.drain(..threads.len().saturating_sub(MAX_THREADS - 1));
        threads.push((thread, (work, time)));
    }

    /// Forgets the events of the oldest work if there are too many, and returns how many it forgot.
    fn make_room_for_event(&mut self) -> usize {
        if self.events.len() < MAX_EVENTS {
            return 0;
        }
        let ranked = self.events.iter().map(|(event, (_, time))| ((*time, *event), *event));
        oldest(ranked, MAX_EVENTS / 4).iter().for_each(|event| _ = self.events.remove(event));
        MAX_EVENTS / 4
    }

    /// Follows an exported call, and gives the links of its span.
    pub(crate) fn links(&mut self, call: &Call, metrics: &mut Metrics) -> Vec<Link> {
        let earlier = |(_, launched): &Launched| *launched <= call.start;
        // A held span is seldom exported, and then nothing is missing.
        let mut overflow = |links: usize| {
            metrics
                .repaired(Repair::LinkOverflow, if call.export == Export::Held { 0 } else { links as u64 });
        };
        match call.arguments {
            Arguments::RecordEvent(event) => {
                self.events.remove(&event);
                let threads = call.stream.and_then(|stream| self.streams.get(&stream)).into_iter().flatten();
                let last =
                    threads.map(|(_, last)| *last).filter(earlier).max_by_key(|(_, launched)| *launched);
                if let Some(last) = last {
                    overflow(self.make_room_for_event());
                    self.events.insert(event, last);
                }
                Vec::new()
            }
            Arguments::Synchronize(Awaited::Event(event)) => {
                Vec::from_iter(self.events.get(&event).copied().filter(earlier).map(|(work, _)| work.link()))
            }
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
                overflow(done.len().saturating_sub(MAX_LINKS));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_wait_links_to_the_last_work_however_many_threads_share_its_stream() {
        let (mut links, mut out, threads) = (WaitLinks::default(), output(), 10 * MAX_THREADS);
        for it in 1..=threads {
            let call = Call { thread: it as u32, start: it as u64, ..launch(it) };
            links.queued(&call, context(it).span, true, &out.traces.ids);
        }
        assert_eq!(links.streams[&STREAM].len(), MAX_THREADS);
        let wait = Call { arguments: Arguments::Synchronize(Awaited::Stream), ..launch(1_000) };
        assert_eq!(links.links(&wait, &mut out.metrics), [context(threads).span.link()]);
        assert_eq!(links.links(&wait, &mut out.metrics), []);
    }
}
