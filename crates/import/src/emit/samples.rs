//! Periodic readings of a device, as the metrics that live tracing has for them.

use rocm_otel_host::instruments::{self, Collection};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, CounterRecord, Number, Record, Snapshot};

use super::{Emitter, Sink};
use crate::capture::Sample;

impl<S: Sink> Emitter<'_, S> {
    /// Sends the readings of one instant, if the sample at `index` is the last of them.
    pub fn sample(&mut self, index: usize) -> Result<(), S::Error> {
        let (samples, time) = (&self.process.samples, self.process.samples[index].time);
        self.emitted += 1;
        if samples.get(index + 1).is_some_and(|next| next.time == time) {
            return Ok(());
        }
        let mut collection = Collection::default();
        for &Sample { agent, name, value, .. } in
            samples[..=index].iter().rev().take_while(|it| it.time == time)
        {
            let device = self.devices.find(agent).unwrap_or(self.devices.fallback);
            let point = Attributes::default()
                .with(attr::HW_ID, self.devices.gpu(device).device_id())
                .with(attr::HW_TYPE, "gpu");
            let share = Number::Float(value / 100.0);
            // The units that the files state are unreliable. These are the ones that the writer really uses.
            let (instrument, point, value) = match name.as_str() {
                "device_busy" | "device_busy_gfx" => {
                    (instruments::HW_GPU_UTILIZATION, point.with(attr::HW_GPU_TASK, "general"), share)
                }
                "device_busy_mm" => {
                    (instruments::HW_GPU_UTILIZATION, point.with(attr::HW_GPU_TASK, "multimedia"), share)
                }
                "device_busy_umc" => (instruments::GPU_MEMORY_ACTIVITY, point, share),
                "device_temp" => (instruments::HW_TEMPERATURE, point, Number::Float(value)),
                "device_power" => (instruments::HW_POWER, point, Number::Float(value)),
                "device_memory_usage" => {
                    (instruments::HW_GPU_MEMORY_USAGE, point, Number::Int((value * 1e6).round() as i64))
                }
                _ => {
                    let record = CounterRecord::Device { device, values: vec![(name, value)] };
                    self.sample_pipeline.accept(Record::Counter(record));
                    continue;
                }
            };
            collection.add(instrument, point, value);
        }
        self.sample_pipeline.set_time(self.reading(time));
        let mut snapshot =
            Snapshot { record_counts: self.pipeline.record_counts(), ..self.sample_pipeline.snapshot() };
        snapshot.extend(collection.into_metrics());
        self.sink.metrics(snapshot)
    }
}
