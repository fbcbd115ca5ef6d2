//! Makes HIP deliver the records that it holds back.
//!
//! HIP reports finished work only when a stream's batch of commands is retired. That never happens in a program that
//! waits on events, or goes idle. So a thread of the bridge flushes each stream that has pending records, by the least
//! intrusive means that works:
//!
//! 1. `hipStreamQuery`. It is enough when a kernel or a copy is the stream's last command.
//! 2. On a busy stream, the same from the application's thread, just before its next event.
//! 3. On an idle stream, an empty host function, unless a graph has lately been destroyed.
//! 4. On an idle device, `hipDeviceSynchronize`. Only that reaches a thread's own stream, and the
//!    streams on which HIP runs the branches of a graph.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::Receiver;
use hip_sys::{CAPTURE_MODE_RELAXED, ERROR_NOT_READY, EVENT_DISABLE_TIMING, SUCCESS};
use rocm_otel_model::{ProgressEvent, Record, SECOND, Stream};
use rocm_otel_pipeline::PendingRecords;
use rustc_hash::FxHashMap;

use super::flush_lock::{FlushKind, POLL_TIMEOUT};
use super::streams::Handle;
use super::{Hip, thread};
use crate::channel::Producer;
use crate::os::now;

/// `hipStreamNonBlocking`.
const NON_BLOCKING: u32 = 1;
/// How long records may take to arrive after a marker, and after a device's synchronisation.
const MARKER_DELAY: u64 = SECOND / 20;
const SYNCHRONIZE_DELAY: u64 = SECOND / 5;

/// One request from the worker to the flusher.
pub struct FlushRound {
    /// The streams whose records are overdue.
    pub pending_records: Vec<PendingRecords>,
    /// The streams that may be stuck.
    pub possibly_hung: Vec<Stream>,
    /// Whether the application has made no recorded call lately.
    pub quiet: bool,
    /// Whether tracing is off and no records are pending, so that the source can detach.
    pub leave: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Fresh,
    Queried,
    MarkerQueued(u64),
    Synchronized(u64),
}

struct Flusher {
    hip: &'static Hip,
    producer: Producer,
    stages: FxHashMap<Stream, (u64, Stage)>,
}

pub fn run(hip: &'static Hip, rounds: &Receiver<FlushRound>) {
    thread::suppressed(|| {
        let mut flusher =
            Flusher { hip, producer: Producer::new(&hip.bridge.channel), stages: FxHashMap::default() };
        for round in rounds {
            if round.leave {
                hip.sources.calls.detach();
            } else if crate::os::memory::is_available() && hip.is_tracing() {
                // If another profiler had the tracer slot, a stream could be destroyed without our knowing.
                flusher.run_round(&round);
            }
        }
    });
}

impl Flusher {
    fn run_round(&mut self, round: &FlushRound) {
        for &stream in &round.possibly_hung {
            let time = now();
            if let Some(idle) = self.is_idle(stream) {
                self.producer.send(Record::Progress(ProgressEvent::Probed { stream, busy: !idle, time }));
            } else if self.hip.streams.handle(stream).is_none() {
                self.producer.send(Record::Progress(ProgressEvent::Unreachable(stream)));
            }
        }
        self.stages.retain(|stream, (since, _)| {
            round.pending_records.contains(&PendingRecords { stream: *stream, since: *since })
        });
        for &PendingRecords { stream, since } in &round.pending_records {
            // Those records went to another profiler or to nobody, and a capture may have begun during the pause.
            let resumed = self.hip.resumed_at.load(Relaxed);
            if since < resumed {
                self.producer.send(Record::Drained(stream, resumed));
                continue;
            }
            let stage = self.stages.get(&stream).map_or(Stage::Fresh, |(_, stage)| *stage);
            let next = self.advance(stream, stage, round.quiet).unwrap_or(stage);
            self.stages.insert(stream, (since, next));
        }
    }

    fn advance(&mut self, stream: Stream, stage: Stage, quiet: bool) -> Option<Stage> {
        let (streams, started) = (&self.hip.streams, now());
        let reachable = streams.handle(stream).is_some();
        match stage {
            // rocprofiler-sdk holds nothing back, but gives no record of a kernel whose times it can't read.
            Stage::Fresh if !self.hip.reports_work() => {
                self.is_idle(stream)?.then_some(Stage::Synchronized(started))
            }
            Stage::Fresh | Stage::Queried if !reachable => {
                streams.request_flush(stream);
                Some(Stage::MarkerQueued(started))
            }
            Stage::Fresh => self.is_idle(stream).map(|_| Stage::Queried),
            Stage::Queried => {
                if self.is_idle(stream) == Some(true) {
                    return self.queue_marker(stream).map(|()| Stage::MarkerQueued(started));
                }
                streams.request_flush(stream);
                None
            }
            Stage::MarkerQueued(at) if started - at >= MARKER_DELAY => {
                // Synchronising spins for as long as the device is busy.
                let others = streams.on_device(stream.device).into_iter().chain(reachable.then_some(stream));
                let idle = (reachable || quiet)
                    && others.fold(true, |idle, other| idle & (self.is_idle(other) == Some(true)));
                if !idle {
                    streams.request_flush(stream);
                    return None;
                }
                self.synchronize(stream.device).map(|()| Stage::Synchronized(started))
            }
            Stage::Synchronized(at) if started - at >= SYNCHRONIZE_DELAY => {
                self.producer.send(Record::Drained(stream, at));
                Some(Stage::Fresh)
            }
            Stage::MarkerQueued(_) | Stage::Synchronized(_) => None,
        }
    }

    /// Runs `flush` on the stream, provided that it exists and that nothing is being captured.
    fn with_stream<T>(
        &self,
        stream: Stream,
        kind: FlushKind,
        flush: impl FnOnce(hip_sys::Stream) -> Option<T>,
    ) -> Option<T> {
        let Hip { runtime, streams, flush_lock, .. } = self.hip;
        let handle: Handle = streams.handle(stream)?;
        flush_lock.flush(handle, kind, || {
            if streams.any_capturing() || streams.handle(stream) != Some(handle) {
                return None;
            }
            let (raw, mut mode) = (handle as hip_sys::Stream, CAPTURE_MODE_RELAXED);
            // SAFETY: the flush lock keeps the stream alive, and the pointer is valid. HIP is asked too,
            // since a capture may have begun while tracing was off.
            let safe = unsafe {
                (runtime.thread_exchange_stream_capture_mode)(&mut mode) == SUCCESS
                    && (runtime.set_device)(stream.device.into()) == SUCCESS
                    && runtime.is_outside_capture(raw)
            };
            safe.then(|| flush(raw)).flatten()
        })
    }

    /// Queries the stream, which also flushes it.
    fn is_idle(&self, stream: Stream) -> Option<bool> {
        let runtime = &self.hip.runtime;
        // A query of the default stream makes it wait for the blocking streams, and their later work for
        // it. While one of them is busy, that would add an order that the application did not ask for.
        if stream.id == 0 {
            for other in self.hip.streams.on_device(stream.device) {
                let mut flags = 0;
                self.with_stream(other, FlushKind::Query, |raw| {
                    // SAFETY: `with_stream` keeps the stream alive, and the pointer is valid.
                    Some(unsafe { (runtime.stream_get_flags)(raw, &mut flags) })
                })?;
                if flags & NON_BLOCKING == 0 && !self.is_idle(other)? {
                    return None;
                }
            }
        }
        // SAFETY: `with_stream` keeps the stream alive.
        let status =
            self.with_stream(stream, FlushKind::Query, |raw| Some(unsafe { (runtime.stream_query)(raw) }))?;
        // The statuses of the application's own polls are not read.
        if hip_sys::is_gpu_fault(status) {
            self.hip.bridge.channel.last_launches().map(|file| file.note_fault());
        }
        Some(status == SUCCESS)
    }

    /// Queues a host function, and keeps polls out until it is done. An event tells when that is: the
    /// stream itself may by then be busy with new work of the application's.
    fn queue_marker(&self, stream: Stream) -> Option<()> {
        extern "C" fn nothing(_: *mut c_void) {}
        let runtime = &self.hip.runtime;
        // SAFETY: `with_stream` keeps the stream alive, the event lives from its creation to its destruction, and
        // the library that holds `nothing` is never unloaded.
        self.with_stream(stream, FlushKind::Marker, |raw| unsafe {
            let (mut event, began) = (std::ptr::null_mut(), now());
            if self.hip.replays.may_free_graph(began) {
                return Some(());
            }
            ((runtime.event_create_with_flags)(&mut event, EVENT_DISABLE_TIMING) == SUCCESS).then_some(())?;
            // Behind new work, the marker would keep polls waiting for as long as that work takes.
            let marked = (runtime.stream_query)(raw) == SUCCESS
                && (runtime.launch_host_func)(raw, nothing, std::ptr::null_mut()) == SUCCESS;
            if marked && (runtime.event_record)(event, raw) == SUCCESS {
                while (runtime.event_query)(event) == ERROR_NOT_READY && now() - began < POLL_TIMEOUT {
                    std::thread::sleep(Duration::from_micros(20));
                }
            }
            (runtime.event_destroy)(event);
            marked.then_some(())
        })
    }

    fn synchronize(&self, device: u16) -> Option<()> {
        self.with_stream(Stream { device, id: 0 }, FlushKind::Synchronize, |_| {
            // SAFETY: it takes no arguments, and HIP holds on to the streams that it waits for.
            unsafe { (self.hip.runtime.device_synchronize)() };
            Some(())
        })
    }
}
