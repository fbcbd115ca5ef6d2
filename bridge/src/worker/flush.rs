//! The worker while somebody waits for it: for a flush, or for the process's end.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use rocm_otel_last_launches::Ending;
use rocm_otel_model::SECOND;

use super::Worker;
use super::schedule::Due;
use crate::recorder::steps;
use crate::state::{Cause, SLACK};
use crate::{os, sources};

const HURRIED_TICK: u64 = SECOND / 500;
const HURRIED_OVERDUE: u64 = SECOND / 200;
/// How long the exit's last step waits for the records in flight, now that HIP can't be prompted.
const LAST_TIMEOUT: u64 = SECOND / 10;
/// How long a signal waits for GPU work. Its sender waits too, and may have others to end.
const SIGNAL_TIMEOUT: u64 = SECOND / 10;
/// A signal that was announced and has not ended the process after this long never will.
const SIGNAL_DELAY: u64 = 5 * SECOND;
/// How long an `exec` or a signal waits for a destination that is failing.
const DELIVERY_TICK: Duration = Duration::from_millis(100);

fn instant(deadline: u64) -> Instant {
    Instant::now() + Duration::from_nanos(deadline.saturating_sub(os::now()))
}

impl Worker {
    /// Takes quick turns until the calls made so far have all their GPU work, or until `deadline`. Says which.
    fn await_work(&mut self, deadline: u64) -> bool {
        let start = os::now();
        loop {
            let records = self.tick(HURRIED_OVERDUE);
            // A replay may have more records than could be foreseen, so it takes a lull to be sure.
            let lull = records == 0 || os::now() - start >= 2 * HURRIED_TICK;
            let done =
                lull && (!self.pipeline.is_awaiting_before(start) || sources::pause_reason().is_some());
            if done || os::now() >= deadline {
                return done;
            }
            thread::sleep(Duration::from_nanos(HURRIED_TICK));
        }
    }

    pub(super) fn flush(&mut self, deadline: u64, exiting: bool, done: Sender<bool>) {
        sources::before_export(deadline - deadline.saturating_sub(os::now()) * 3 / 4, exiting);
        // Delivery needs its part of the time, whatever the GPU is still doing.
        let complete = self.await_work(deadline - deadline.saturating_sub(os::now()) * 2 / 5);
        self.gave_up_waiting = exiting && !complete;
        self.pipeline.flush(exiting);
        self.export_spans();
        self.export_metrics(Due::Everywhere);
        // The worker must not wait for the network, or the rings would fill meanwhile.
        let (exporter, deadline) = (self.exporter.handle(), instant(deadline));
        let _ = os::spawn("rocm-otel-flush", move || _ = done.try_send(exporter.flush(deadline) && complete));
    }

    /// Does for any other ending what the first step of the exit does. The runtimes stay as they are.
    pub(super) fn gather(&mut self, cause: Cause, deadline: u64) {
        steps::record_open(false);
        if !self.bridge.exit.has_begun() {
            let (now, left) = (os::now(), deadline.saturating_sub(os::now()));
            let timeout = if cause == Cause::Signal { SIGNAL_TIMEOUT.min(left / 2) } else { left / 2 };
            sources::before_export(now + timeout / 2, false);
            self.await_work(now + timeout);
            self.gave_up_waiting = matches!(cause, Cause::Exit | Cause::Failure);
        }
    }

    /// Exports as [`Worker::finish`] does, but can go on if the process does.
    pub(super) fn export_all(&mut self, ending: Ending, deadline: u64) {
        self.bridge.channel.last_launches().inspect(|file| file.set_ending(ending));
        self.read_counts();
        if self.has_records {
            let mut snapshot = self.pipeline.finish();
            self.complete(&mut snapshot);
            self.export_spans();
            (self.record_counts, self.has_news) = (snapshot.record_counts, false);
            self.exporter.metrics(snapshot);
        }
        self.note_kernels();
        let deadline = instant(deadline);
        let destinations = loop {
            self.exporter.flush(deadline.min(Instant::now() + DELIVERY_TICK));
            let destinations = self.exporter.status().destinations;
            if destinations.iter().all(|it| it.is_up_to_date || it.is_failing) || Instant::now() >= deadline {
                break destinations;
            }
            thread::sleep(Duration::from_nanos(HURRIED_TICK));
        };
        for it in destinations.iter().filter(|it| !it.is_up_to_date) {
            tracing::warn!(
                "the process is ending with {} spans and the last metrics still on the way to {}",
                it.queued_spans,
                it.address
            );
        }
        if let Some(file) = self.bridge.channel.last_launches().filter(|file| !file.is_mapped()) {
            let _ = file.copy_out(&mut Vec::new());
        }
        self.outlived_at = Some(os::now() + SIGNAL_DELAY);
    }

    pub(super) fn finish(mut self, mut ending: Ending, deadline: u64) {
        self.outlived_at = None;
        let timeout =
            if self.gave_up_waiting { 0 } else { LAST_TIMEOUT.min(deadline.saturating_sub(os::now()) / 4) };
        self.await_work(os::now() + timeout);
        self.read_counts();
        // The file stays if the deadline passes before it is closed.
        self.bridge.channel.last_launches().inspect(|file| file.set_ending(ending));
        if self.has_records {
            let mut snapshot = self.pipeline.finish();
            self.complete(&mut snapshot);
            self.export_spans();
            self.note_kernels();
            let spared = if self.last_launches.is_some() { SLACK } else { 0 };
            let status = self.exporter.shutdown(snapshot, instant(deadline.saturating_sub(spared)));
            // If there is a file, the last destination is its folder.
            if ending == Ending::Orderly && status.destinations.last().is_some_and(|it| !it.is_up_to_date) {
                ending = Ending::Unwritten;
            }
        }
        // All has been said, so the exit need not warn if the rest is late.
        self.bridge.end();
        if let Some(keeper) = self.last_launches {
            keeper.close(ending, self.pipeline.launched(), instant(deadline));
        }
    }
}
