//! A hang as a span, as a gauge, and for `ctl status`.

use std::sync::Arc;

use rocm_otel_model::names::{attr, metric};
use rocm_otel_model::{
    Attributes, Data, Device, Export, Metric, Number, OwnedValue, Point, SpanType, Stream,
};

use super::{Cause, Wait};
use crate::spans::{Body, CallInfo, Size, wire_bytes};
use crate::{Pipeline, seconds};

const MAX_COMMUNICATORS: usize = 32;

/// A wait that has outlasted the timeout and goes on.
#[derive(Clone, Debug)]
pub struct Hang {
    /// What is being waited for: a function, or `gpu`.
    pub awaited: &'static str,
    /// How it shows.
    pub cause: Cause,
    /// How long it has lasted.
    pub seconds: f64,
    /// The stream that is stuck.
    pub stream: Option<Stream>,
    /// The sequence number of the oldest collective that has not finished.
    pub sequence: Option<u64>,
    /// The last kernels that were launched on the stream, oldest first.
    pub last_kernels: Vec<String>,
    /// How far each communicator has come.
    pub communicators: Vec<String>,
}

fn texts(lines: Vec<String>) -> OwnedValue {
    OwnedValue::Strs(lines.into_iter().map(Arc::from).collect())
}

impl Pipeline {
    /// The hangs that go on.
    pub fn hangs(&self) -> Vec<Hang> {
        self.hangs.current.values().map(|reported| self.hang(&reported.wait)).collect()
    }

    fn hang(&self, wait: &Wait) -> Hang {
        let kernels =
            wait.stream.and_then(|stream| self.hangs.streams.0.get(&stream)).map(|state| &state.kernels);
        let names =
            kernels.into_iter().flatten().map(|kernel| kernel.kernel(&self.metrics.namer).short.to_string());
        let function = wait.collective.map(|(function, ..)| function).or(wait.call);
        Hang {
            awaited: function.map_or("gpu", |function| function.as_str()),
            cause: wait.cause,
            seconds: seconds(self.clock.now().saturating_sub(wait.since)),
            stream: wait.stream,
            sequence: wait.collective.and_then(|(_, position, _)| position.sequence).map(u64::from),
            last_kernels: names.collect(),
            communicators: self.collectives.communicators.lines(MAX_COMMUNICATORS),
        }
    }

    pub(super) fn export_hang(&mut self, id: u32, wait: &Wait) {
        // The spans of collectives wait for their kernels' times, which may now never come.
        let collectives = &mut self.collectives;
        let flights = collectives.flights.values_mut().chain(&mut collectives.unlaunched);
        for span in flights.filter(|flight| flight.stream == wait.stream).flat_map(|flight| flight.spans()) {
            self.spans.push(None, span);
        }
        let Hang { awaited, cause, last_kernels, communicators, .. } = self.hang(wait);
        let bytes = last_kernels.iter().chain(&communicators).map(|line| line.len() as u32 + 8).sum::<u32>();
        let mut attributes =
            Attributes::default().with(attr::HANG_CAUSE, cause.as_str()).with(attr::HANG_ID, id);
        if let Some((_, position, _)) = wait.collective {
            position.describe(&mut attributes, true);
        }
        if let Some(function) = wait.call {
            attributes.set(attr::API_NAME, function.as_str());
        }
        attributes.set(attr::THREAD_ID, wait.thread);
        if let Some(Stream { device, id }) = wait.stream {
            attributes.set(attr::STREAM_ID, id);
            attributes.set(attr::DEVICE_ORDINAL, u32::from(device));
        }
        for (key, lines) in
            [(attr::HANG_LAST_KERNELS, last_kernels), (attr::HANG_COMMUNICATORS, communicators)]
        {
            if !lines.is_empty() {
                attributes.set(key, texts(lines));
            }
        }
        let (start, end) = (wait.since, self.clock.now().max(wait.since));
        let (offset, export) = (self.clock.offset_at(start), Export::Slow);
        let info = CallInfo { thread: wait.thread, start, end, offset, export, opens_unit: false };
        let placement = self.place_in(wait.scope, &info, Size::one(2 * wire_bytes(None) + bytes));
        let body = Body::described(SpanType::Hang, format!("waiting for {awaited}"), attributes);
        let mut span = placement.place.span(self.ids.span(), info.times(), body.with_error(Some("timeout")));
        span.links.extend(wait.collective.and_then(|(.., span)| span).map(|span| span.link()));
        self.spans.push(None, span);
    }

    /// A series for each hang, which is 0 for a while after its end.
    pub(crate) fn hang_gauge(&mut self) -> Option<Metric> {
        let now = self.clock.now();
        let current =
            self.hangs.current.values().map(|it| (it.wait, seconds(now.saturating_sub(it.wait.since))));
        let waits: Vec<_> = current.chain(self.hangs.ended.iter().map(|(wait, _)| (*wait, 0.0))).collect();
        self.hangs.ended.retain(|(_, ended)| now.saturating_sub(*ended) < self.linger);
        let mut points: Vec<Point<Number>> = Vec::new();
        for (wait, age) in waits {
            let gpus = &mut self.metrics.gpus;
            let gpu = wait.stream.map(|stream| gpus.find(Device::Ordinal(stream.device)));
            let mut attributes = gpu.map(|gpu| gpus.point(gpu)).unwrap_or_default();
            attributes.set(attr::HANG_CAUSE, wait.cause.as_str());
            if let Some(stream) = wait.stream {
                attributes.set(attr::STREAM_ID, stream.id);
            }
            if let Some((_, position, _)) = wait.collective {
                attributes.set(attr::COLLECTIVE_OPERATION, position.pattern.as_str());
                position.communicator.into_iter().for_each(|it| it.describe(&mut attributes));
            }
            match points.iter_mut().find(|point| *point.attributes == attributes) {
                Some(Point { value: Number::Float(longest), .. }) => *longest = longest.max(age),
                _ => points.push(Point::new(attributes, Number::Float(age))),
            }
        }
        let description = "How long a wait that has outlasted the hang timeout has lasted";
        (!points.is_empty())
            .then(|| crate::metrics::named((metric::HANG_DURATION, "s", description, Data::Gauge(points))))
    }
}
