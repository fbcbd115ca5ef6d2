//! The bridge's way: its pipeline, which also keeps the metrics and the size of each trace, and its encoder.

use std::sync::Arc;

use rocm_otel_config::Settings;
use rocm_otel_export::encode::{Format, Limits, SpanRequests};
use rocm_otel_model::{Attributes, Record, SECOND};
use rocm_otel_pipeline::{ClockReading, Config, Pipeline};

use crate::Encoder;
use crate::launches::Run;

pub const EPOCH: u64 = 1_800_000_000 * SECOND;

pub struct Bridge {
    pipeline: Pipeline,
    request: Vec<u8>,
}

impl Bridge {
    pub fn new() -> Self {
        let config = Config {
            process: Arc::new(Attributes::default().with("service.name", "bench")),
            identify: Box::new(|_| Attributes::default().with("hw.id", "GPU-1")),
            seed: [1, 2, 3],
            now: ClockReading { steady: SECOND, unix: EPOCH + SECOND },
        };
        Self { pipeline: Pipeline::new(&Settings::read(|_| None).0, config), request: Vec::new() }
    }
}

impl Encoder for Bridge {
    fn encode(&mut self, run: &Run, send: &mut dyn FnMut(&[u8])) {
        self.pipeline.set_time(ClockReading { steady: run.now, unix: EPOCH + run.now });
        run.calls.iter().for_each(|call| self.pipeline.accept(Record::Call(*call)));
        run.kernels.iter().for_each(|kernel| self.pipeline.accept(Record::Operation(*kernel)));
        self.pipeline.expire();
        let batch = self.pipeline.take_spans();
        let groups = batch.groups.iter().map(|(resource, spans)| (resource, &spans[..]));
        let mut requests = SpanRequests::new(groups, Format::Protobuf, Limits::default());
        while requests.next_into(&mut self.request).is_some() {
            send(&self.request);
        }
    }
}
