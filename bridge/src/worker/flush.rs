//! What the worker does while another thread waits for it: a flush, or the last export of a process.

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use rocm_otel_last_launches::Ending;
use rocm_otel_model::{Metric, SECOND, Snapshot};

use super::Worker;
use super::schedule::Due;
use crate::domains::hip::Hip;
use crate::recorder::steps;
use crate::state::{Cause, REPLY_GRACE};
use crate::{os, sources};

const FLUSH_TICK: u64 = SECOND / 500;
const FLUSH_OVERDUE: u64 = SECOND / 200;
/// How long the exit's last step waits for the records in flight, now that streams can't be flushed.
const LAST_TIMEOUT: u64 = SECOND / 10;
/// How long a signal waits for GPU work. Its sender waits too, and may have others to end.
const SIGNAL_TIMEOUT: u64 = SECOND / 10;
/// If an expected signal has not ended the process after this long, it never will.
const SIGNAL_DELAY: u64 = 5 * SECOND;
/// How long an `exec` or a signal waits for a destination that is failing.
const DELIVERY_TICK: Duration = Duration::from_millis(100);
/// The exit's last step reuses device readings that are younger than this.
const MAX_READINGS_AGE: u64 = SECOND;

fn instant(deadline: u64) -> Instant {
    Instant::now() + Duration::from_nanos(deadline.saturating_sub(os::now()))
}

impl Worker {
    /// Ticks quickly until the calls made so far have all their GPU work, or until `deadline`. Returns whether they
    /// have.
    fn await_work(&mut self, deadline: u64) -> bool {
        let start = os::now();
        loop {
            let records = self.tick(FLUSH_OVERDUE);
            // A replay may have more records than expected, so also wait for a tick without any.
            let is_quiet = records == 0 || os::now() - start >= 2 * FLUSH_TICK;
            let done =
                is_quiet && (!self.pipeline.is_awaiting_before(start) || sources::pause_reason().is_some());
            if done || os::now() >= deadline {
                return done;
            }
            thread::sleep(Duration::from_nanos(FLUSH_TICK));
        }
    }

    pub(super) fn flush(&mut self, deadline: u64, exiting: bool, done: Sender<bool>) {
        sources::before_export(deadline - deadline.saturating_sub(os::now()) * 3 / 4, exiting);
        // Delivery needs its part of the time, whatever the GPU is still doing.
        let complete = self.await_work(deadline - deadline.saturating_sub(os::now()) * 2 / 5);
        self.has_waited_in_vain = exiting && !complete;
        self.pipeline.flush(exiting);
        self.wait_for_symbols(deadline.saturating_sub(os::now()) / 2);
        self.export_profile(false);
        self.export_metrics(Due::Everywhere);
        // The worker must not wait for the network, or the rings would fill meanwhile.
        let (exporter, deadline) = (self.exporter.handle(), instant(deadline));
        let _ = os::spawn("rocm-otel-flush", move || _ = done.try_send(exporter.flush(deadline) && complete));
    }

    /// Does for any other ending what the first step of the exit does, but does not stop using the runtimes. For a
    /// signal, it returns whether the GPUs are known to have finished all the process's work.
    pub(super) fn prepare_for_end(&mut self, cause: Cause, deadline: u64) -> bool {
        steps::record_open(cause);
        if self.bridge.exit.has_begun() {
            return false;
        }
        let (now, left) = (os::now(), deadline.saturating_sub(os::now()));
        let timeout = if cause == Cause::Signal { SIGNAL_TIMEOUT.min(left / 2) } else { left / 2 };
        // This also closes the steps' intervals, which every ending needs.
        let is_probed = Hip::get().is_some_and(Hip::probe_queues);
        sources::before_export(now + timeout / 2, false);
        self.await_work(now + timeout);
        self.has_waited_in_vain = matches!(cause, Cause::Exit | Cause::Failure);
        let Some(hip) = Hip::get().filter(|_| is_probed && cause == Cause::Signal) else { return false };
        while !hip.have_markers_passed() && os::now() < now + timeout {
            thread::sleep(Duration::from_nanos(FLUSH_TICK));
            self.collect_steps();
        }
        hip.have_markers_passed()
    }

    /// Ends and exports all open spans, and returns the metrics, unless nothing was ever recorded.
    fn final_snapshot(&mut self, device_readings: Option<Vec<Metric>>, deadline: u64) -> Option<Snapshot> {
        let mut snapshot = self.has_records.then(|| self.pipeline.finish())?;
        self.finish_snapshot(&mut snapshot, device_readings);
        self.wait_for_symbols(deadline.saturating_sub(os::now()) / 2);
        self.export_profile(true);
        Some(snapshot)
    }

    /// Exports as [`Worker::finish`] does, but lets the worker continue if the process survives.
    pub(super) fn export_all(&mut self, ending: Ending, deadline: u64) {
        self.bridge.channel.last_launches().inspect(|file| file.set_ending(ending));
        self.read_counts();
        if let Some(snapshot) = self.final_snapshot(None, deadline) {
            (self.record_counts, self.has_new_data) = (snapshot.record_counts, false);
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
            thread::sleep(Duration::from_nanos(FLUSH_TICK));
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
        self.survived_at = Some(os::now() + SIGNAL_DELAY);
    }

    pub(super) fn finish(mut self, mut ending: Ending, deadline: u64) {
        self.survived_at = None;
        let timeout = if self.has_waited_in_vain {
            0
        } else {
            LAST_TIMEOUT.min(deadline.saturating_sub(os::now()) / 4)
        };
        self.await_work(os::now() + timeout);
        self.read_counts();
        // The file stays if the deadline passes before it is closed.
        self.bridge.channel.last_launches().inspect(|file| file.set_ending(ending));
        // The exporter skips a snapshot that equals the one of the exit's flush, which new readings would prevent.
        let recent = self.exit_readings.take().filter(|(time, _)| os::now() - time < MAX_READINGS_AGE);
        if let Some(snapshot) = self.final_snapshot(recent.map(|(_, readings)| readings), deadline) {
            self.note_kernels();
            let reserved = if self.last_launches.is_some() { REPLY_GRACE } else { 0 };
            let status = self.exporter.shutdown(snapshot, instant(deadline.saturating_sub(reserved)));
            // With an output folder, that is the last destination.
            if ending == Ending::Orderly && status.destinations.last().is_some_and(|it| !it.is_up_to_date) {
                ending = Ending::Unwritten;
            }
        }
        // Any loss has been logged, so the exit need not warn if closing the file is late.
        self.bridge.end();
        if let Some(file_thread) = self.last_launches {
            file_thread.close(ending, self.pipeline.launched(), instant(deadline));
        }
    }
}
