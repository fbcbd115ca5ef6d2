//! The exporter's interface: it hands batches, snapshots and profiles to each destination.

use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_where::derive_where;
use rocm_otel_config::ExportSettings;
use rocm_otel_model::{ForEndpoint, Profile, Snapshot, SpanBatch, SpanData};

use crate::destination::{Destination, SizedProfile};
use crate::{SpanCounts, Status};

/// What the exporter's caller chooses, and the user's settings do not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The part of the files' names that no other process has.
    pub file_stem: String,
    /// The most spans that wait for each destination, unless the settings give a queue size.
    pub queue_capacity: usize,
}

/// Why an exporter could not start: an endpoint's URL or header is malformed.
pub type Error = rocm_otel_config::Invalid;

/// Sends spans, metrics and profiles from threads of its own.
///
/// The child of a `fork` has none of those threads. It may drop its copy, and must not use it.
pub struct Exporter<S: SpanData> {
    handle: Handle<S>,
    process: u32,
}

/// Lets another thread look at an [`Exporter`] and flush it.
#[derive_where(Clone)]
pub struct Handle<S> {
    destinations: Vec<Arc<Destination<S>>>,
}

impl<S: SpanData> Handle<S> {
    /// The state of each destination.
    pub fn status(&self) -> Status {
        Status { destinations: self.destinations.iter().map(|destination| destination.status()).collect() }
    }

    /// Waits until the spans, the snapshot and the profiles given so far have gone, or until `deadline`.
    /// Says whether they all went, with no span or sample lost since the previous flush.
    pub fn flush(&self, deadline: Instant) -> bool {
        let marks: Vec<_> = self.destinations.iter().map(|destination| destination.begin_flush()).collect();
        let mut is_complete = true;
        for (destination, mark) in self.destinations.iter().zip(marks) {
            is_complete &= destination.finish_flush(mark, deadline);
        }
        is_complete
    }
}

impl<S: SpanData> Exporter<S> {
    /// Starts the threads. Connections and files are opened when there is something to send, and a
    /// thread that can't be started now is tried again then.
    pub fn start(settings: &ExportSettings, options: Options) -> Result<Self, Error> {
        let destinations = Destination::start_all(settings, &options)?;
        Ok(Self { handle: Handle { destinations }, process: std::process::id() })
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle<S> {
        self.handle.clone()
    }

    /// See [`Handle::status`].
    pub fn status(&self) -> Status {
        self.handle.status()
    }

    /// See [`Handle::flush`].
    pub fn flush(&self, deadline: Instant) -> bool {
        self.handle.flush(deadline)
    }

    /// How many spans fit in the emptiest queue, so that a caller who waits for room is not held up
    /// by one stalled destination.
    pub fn room(&self) -> usize {
        self.destinations().filter_map(|destination| destination.room()).max().unwrap_or(usize::MAX)
    }

    /// Queues spans without blocking. Each destination counts as lost those that it has no room for.
    pub fn spans(&self, mut batch: SpanBatch<S>) {
        // Cutting the batch where each queue is full means that none holds more memory than its share.
        while !batch.is_empty() {
            let rooms = self.destinations().filter_map(|destination| destination.room());
            let rest = split_off(&mut batch, rooms.filter(|&room| room > 0).min().unwrap_or(usize::MAX));
            let counts = SpanCounts::of(&batch);
            let shared = Arc::new(batch);
            self.destinations().for_each(|destination| destination.offer(&shared, counts));
            batch = rest;
        }
    }

    /// Queues spans, waiting for every destination to have room. If one makes none for as long as
    /// `timeout`, the rest are queued as by [`Exporter::spans`], and the result is `false`.
    pub fn spans_waiting(&self, mut batch: SpanBatch<S>, timeout: Duration) -> bool {
        while !batch.is_empty() {
            let rooms = self.destinations().filter_map(|destination| destination.wait_for_room(timeout));
            let room = rooms.min().unwrap_or(usize::MAX);
            if room == 0 {
                self.spans(batch);
                return false;
            }
            let rest = split_off(&mut batch, room);
            self.spans(batch);
            batch = rest;
        }
        true
    }

    /// Queues a snapshot without blocking, in place of any that still waits.
    pub fn metrics(&self, snapshot: Snapshot) {
        self.post(snapshot, None);
    }

    /// Whether profiles go anywhere. If not, there is no need to make them.
    pub fn takes_profiles(&self) -> bool {
        self.destinations().any(|destination| destination.takes_profiles())
    }

    /// Queues a profile without blocking, after any that still wait. A destination that has no room for it counts
    /// its samples as lost. A profile without samples is passed over.
    pub fn profile(&self, profile: Profile) {
        if self.takes_profiles() && !profile.samples.is_empty() {
            let profile = SizedProfile::new(profile);
            self.destinations().for_each(|destination| destination.offer_profile(&profile));
        }
    }

    /// Sends the queued spans and profiles, counts those left as lost, and sends `last` with the final counts.
    /// Returns by `deadline` whatever the network or the disk does, and warns once of any loss.
    pub fn shutdown(self, last: Snapshot, deadline: Instant) -> Status {
        // Waking up takes time too.
        let deadline = deadline.checked_sub(Duration::from_millis(5)).unwrap_or(deadline);
        self.post(last, Some(deadline));
        let losses: Vec<_> =
            self.destinations().filter_map(|destination| destination.finish(deadline)).collect();
        if !losses.is_empty() {
            tracing::warn!("{}", losses.join("; "));
        }
        self.status()
    }

    fn post(&self, mut snapshot: Snapshot, deadline: Option<Instant>) {
        let for_endpoint = std::mem::replace(&mut snapshot.for_endpoint, ForEndpoint::Same);
        let for_files = Arc::new(snapshot);
        let for_endpoint = match for_endpoint {
            ForEndpoint::Nothing if deadline.is_none() => None,
            ForEndpoint::Nothing | ForEndpoint::Same => Some(Arc::clone(&for_files)),
            ForEndpoint::Instead(metrics) => {
                let resource = Arc::clone(&for_files.resource);
                Some(Arc::new(Snapshot { resource, metrics, for_endpoint: ForEndpoint::Same, ..*for_files }))
            }
        };
        for destination in self.destinations() {
            match if destination.is_folder { Some(&for_files) } else { for_endpoint.as_ref() } {
                Some(snapshot) => destination.post(snapshot, deadline),
                None => destination.set_pipeline_records(for_files.record_counts),
            }
        }
    }

    fn destinations(&self) -> impl Iterator<Item = &Arc<Destination<S>>> {
        self.handle.destinations.iter()
    }
}

impl<S: SpanData> Drop for Exporter<S> {
    fn drop(&mut self) {
        // After a fork, a lock may belong to a thread that was not copied.
        if self.process == std::process::id() {
            self.destinations().for_each(|destination| destination.close());
        }
    }
}

/// Leaves the first `kept` spans in `batch`, and returns the rest.
fn split_off<S>(batch: &mut SpanBatch<S>, mut kept: usize) -> SpanBatch<S> {
    let mut rest = SpanBatch { groups: Vec::new() };
    for (resource, spans) in &mut batch.groups {
        if spans.len() > kept {
            rest.groups.push((resource.clone(), spans.split_off(kept)));
        }
        // Spare capacity is memory that the queue's bound does not see.
        if spans.capacity() > 2 * spans.len() {
            spans.shrink_to_fit();
        }
        kept -= spans.len();
    }
    rest
}
