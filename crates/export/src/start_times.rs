//! Fills in the start time of each series whose source does not know it.

use std::collections::HashMap;
use std::ops::Range;

use rocm_otel_model::{Data, Metric, Point};

/// A metric's name, and a point's attributes.
pub(crate) type Series = (String, String);

pub(crate) fn series<T>(name: &str, point: &Point<T>) -> Series {
    (name.to_owned(), format!("{:?}", point.attributes))
}

/// Such series are few: those of devices, of kinds of memory and of the exporter itself.
#[derive(Default)]
pub(crate) struct StartTimes {
    known: HashMap<Series, u64>,
    previous_unix_ns: Option<u64>,
}

impl StartTimes {
    /// A series begins at the last snapshot that lacked it. `period` runs from the process's start to this one.
    pub fn fill(&mut self, metrics: &mut [Metric], period: Range<u64>) {
        let since = self.previous_unix_ns.replace(period.end).unwrap_or(period.start);
        for Metric { name, data, .. } in metrics {
            match data {
                Data::Counter(points) | Data::UpDownCounter(points) => self.fill_points(name, points, since),
                Data::Histogram(points) => self.fill_points(name, points, since),
                Data::Gauge(_) => {}
            }
        }
    }

    fn fill_points<T>(&mut self, name: &str, points: &mut [Point<T>], since: u64) {
        for point in points.iter_mut().filter(|point| point.start_unix_ns.is_none()) {
            point.start_unix_ns = Some(*self.known.entry(series(name, point)).or_insert(since));
        }
    }
}
