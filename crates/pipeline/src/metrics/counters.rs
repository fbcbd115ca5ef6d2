//! One metric for each hardware counter, with a series for each kernel and for each whole device.

use std::hash::{Hash, Hasher};

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::names::metric;
use rocm_otel_model::{Data, Metric, Number, Symbol};
use rustc_hash::FxHashMap;

use super::series::{Series, describe_kernel};
use crate::gpus::{Gpu, Gpus};

/// A kernel's hardware counters, by the names of their attributes.
pub(crate) type CounterValues = Box<[(&'static str, f64)]>;

/// A GPU offers under a thousand, and measures a few dozen at once.
const MAX_COUNTERS: usize = 2_048;
/// What an attribute takes on the wire besides its key.
const ATTRIBUTE_BYTES: u32 = 18;

#[derive(Clone, Copy)]
struct Kernel(&'static KernelName);

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

struct Counter {
    /// The name of its metric, and of its attribute.
    key: &'static str,
    adds_up: bool,
    /// The sum of the values, and their number.
    series: Series<Option<Kernel>, (f64, u64)>,
}

pub(crate) struct Counters {
    limit: usize,
    counters: FxHashMap<Symbol, Counter>,
    descriptions: FxHashMap<Symbol, String>,
    /// At most how many bytes the counters that have been measured add to a kernel's span.
    pub(super) span_bytes: u32,
}

impl Counters {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, counters: FxHashMap::default(), descriptions: FxHashMap::default(), span_bytes: 0 }
    }

    pub(crate) fn define(&mut self, name: Symbol, description: String) {
        if self.descriptions.len() < MAX_COUNTERS {
            self.descriptions.insert(name, description);
        }
    }

    /// Records `values`, and gives them as attributes, with the number of those that were of no use.
    pub(super) fn record(
        &mut self,
        at: (&Gpus, u64),
        kernel: Option<&'static KernelName>,
        gpu: Gpu,
        values: Vec<(Symbol, f64)>,
    ) -> (CounterValues, u64) {
        let mut sums: Vec<(Symbol, f64)> = Vec::new();
        for (name, value) in values {
            match sums.iter_mut().rfind(|(known, _)| *known == name) {
                Some((_, sum)) => *sum += value,
                None => sums.push((name, value)),
            }
        }
        let keyed = |&(name, value): &(Symbol, f64)| {
            let counter = self.counter(name).filter(|_| value.is_finite())?;
            let (sum, count) = counter.series.entry(at, Some(gpu), kernel.map(Kernel));
            (*sum, *count) = match (counter.adds_up, kernel) {
                (false, None) => (value, 1),
                (true, _) => (*sum + value.max(0.0), *count + 1),
                (false, Some(_)) => (*sum + value, *count + 1),
            };
            Some((counter.key, value))
        };
        let kept: CounterValues = sums.iter().filter_map(keyed).collect();
        let unused = sums.len() - kept.len();
        (kept, unused as u64)
    }

    fn counter(&mut self, name: Symbol) -> Option<&mut Counter> {
        if name != Symbol::overflow()
            && !self.counters.contains_key(&name)
            && self.counters.len() < MAX_COUNTERS
        {
            let key = key(name.as_str())?;
            // Two spellings of one key would be two metrics of one name.
            if self.counters.values().any(|known| known.key == key) {
                return self.counters.values_mut().find(|known| known.key == key);
            }
            self.span_bytes += key.len() as u32 + ATTRIBUTE_BYTES;
            let series = Series::new(self.limit, (0.0, 0), |point, kernel: Option<Kernel>| {
                kernel.inspect(|kernel| describe_kernel(point, kernel.0));
            });
            self.counters.insert(name, Counter { key, adds_up: adds_up(name.as_str()), series });
        }
        self.counters.get_mut(&name)
    }

    pub(super) fn collect(&mut self, gpus: &Gpus) -> impl Iterator<Item = Metric> {
        self.counters.iter_mut().map(|(name, Counter { key, adds_up, series })| {
            let data = if *adds_up {
                Data::Counter(series.points(gpus, |(sum, _)| Some(Number::Float(*sum))))
            } else {
                Data::Gauge(series.points(gpus, |(sum, count)| Some(Number::Float(*sum / *count as f64))))
            };
            let description = self.descriptions.get(name).cloned().unwrap_or_default().into();
            Metric { name: (*key).into(), description, unit: "".into(), data }
        })
    }
}

/// `TCC_HIT[3]` gives `rocm.counter.TCC_HIT_3`: an instrument's name has few marks, and 255 characters.
fn key(name: &str) -> Option<&'static str> {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '_' };
    let name: String = name.trim_end_matches(']').chars().map(plain).take(200).collect();
    let key = Symbol::essential(&format!("{}{name}", metric::COUNTER_PREFIX));
    (key != Symbol::overflow()).then(|| key.as_str())
}

/// Whether a counter counts events. The others are ratios, means and extremes, whose sum means nothing.
///
/// It goes by the name, which is all that some sources know, so that a metric has one kind from all of
/// them. AMD names events in capitals, and most of what it derives from them in mixed case.
fn adds_up(name: &str) -> bool {
    const TOTALS: [&str; 7] =
        ["AggSysCycles", "FetchSize", "MemWrites", "MfmaFlops", "ValuIops", "Wavefronts", "WriteSize"];
    const LEVELS: [&str; 7] = [
        "_UTIL",
        "_UTILIZATION",
        "_NUM",
        "_PER_SIMDCYCLE",
        "BANDWIDTH_EA",
        "WAVE_DEP_WAIT",
        "WAVE_ISSUE_WAIT",
    ];
    let name = name.trim_end_matches("_sum");
    TOTALS.iter().any(|total| name.starts_with(total))
        || !(name.contains(char::is_lowercase) || LEVELS.iter().any(|level| name.ends_with(level)))
}
