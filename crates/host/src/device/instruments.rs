//! The device metrics, and the gathering of their points.

use rocm_otel_model::names::metric;
use rocm_otel_model::{Attributes, Data, Metric, Number, Point};

/// A metric's name, kind and unit.
pub struct Instrument {
    name: &'static str,
    kind: fn(Vec<Point<Number>>) -> Data,
    unit: &'static str,
    description: &'static str,
}

macro_rules! instruments {
    ($($name:ident: $kind:ident, $unit:literal, $description:literal;)*) => {$(
        #[doc = $description]
        pub const $name: &Instrument =
            &Instrument { name: metric::$name, kind: Data::$kind, unit: $unit, description: $description };
    )*};
}

instruments! {
    HW_GPU_UTILIZATION: Gauge, "1", "Share of the time that the GPU is busy";
    HW_GPU_MEMORY_USAGE: UpDownCounter, "By", "GPU memory in use by all processes";
    HW_GPU_MEMORY_LIMIT: UpDownCounter, "By", "Size of the GPU's memory";
    HW_GPU_MEMORY_UTILIZATION: Gauge, "1", "Share of the GPU's memory in use";
    HW_GPU_IO: Counter, "By", "Data that the GPU has read and written over its links";
    HW_POWER: Gauge, "W", "Power drawn";
    HW_ENERGY: Counter, "J", "Energy used";
    HW_TEMPERATURE: Gauge, "Cel", "Temperature";
    HW_ERRORS: Counter, "{error}", "Errors found by ECC and parity checks";
    GPU_MEMORY_ACTIVITY: Gauge, "1", "Share of the time that the memory controller is busy";
    GPU_GTT_USAGE: UpDownCounter, "By", "System memory that the driver holds for the GPU";
    GPU_GTT_LIMIT: UpDownCounter, "By", "Most system memory that the driver may hold for the GPU";
    GPU_POWER_LIMIT: Gauge, "W", "Power above which the GPU is throttled";
    GPU_CLOCK_FREQUENCY: Gauge, "Hz", "Clock frequency";
    GPU_THROTTLED: Gauge, "1", "Share of the time that the GPU is throttled";
}

/// The points of one collection, by metric.
#[derive(Default)]
pub struct Collection(Vec<(&'static Instrument, Vec<Point<Number>>)>);

impl Collection {
    /// Adds a point.
    pub fn add(&mut self, instrument: &'static Instrument, attributes: Attributes, value: Number) {
        let point = Point::new(attributes, value);
        match self.0.iter_mut().find(|(known, _)| known.name == instrument.name) {
            Some((_, points)) => points.push(point),
            None => self.0.push((instrument, vec![point])),
        }
    }

    /// The metrics that have points.
    pub fn into_metrics(self) -> Vec<Metric> {
        let metrics = self.0.into_iter();
        metrics.map(|(it, points)| Metric::new(it.name, it.unit, it.description, (it.kind)(points))).collect()
    }
}
