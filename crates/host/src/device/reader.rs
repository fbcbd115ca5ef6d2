//! Reads one device's files into points. A reading that is absent or unsupported makes no point.
//!
//! Files are opened by name and never by listing a folder blindly: reading `xgmi_error` clears it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Number};

use super::counter::{self, Counter};
use super::gpu_metrics::{self, Table, XGMI_LINKS};
use super::instruments::{self as metric, Collection, Instrument};
use crate::{Gpu, files};

const ENERGY_UNITS_PER_JOULE: f64 = 65_536.0;
const SENSORS: [&str; 3] = ["edge", "junction", "mem"];
/// The driver has about twenty.
const MAX_RAS_BLOCKS: usize = 64;
const ERROR_TYPES: [(&str, &str); 3] = [("ce", "corrected"), ("ue", "uncorrected"), ("de", "deferred")];

/// Each reason with its bits in [`Table::throttlers`], in the order of [`Table::throttled_ticks`].
const THROTTLE_REASONS: [(&str, u64); 6] = [
    ("prochot", 0xc000 << 32),
    ("power", 0xff),
    ("temperature", 0x0c3b << 32),
    ("regulator_temperature", 0x33c0 << 32),
    ("memory_temperature", 0x0004 << 32),
    ("current", 0xff << 16),
];

/// A device that counts its throttled time is throttled with this share of it.
const MIN_THROTTLED_SHARE: f64 = 0.05;

/// The share of the time between two tables for which each reason held, or else whether it holds in the second.
fn throttled_shares(previous: &Table, table: &Table) -> impl Iterator<Item = (&'static str, Option<f64>)> {
    THROTTLE_REASONS.into_iter().enumerate().map(|(index, (reason, bits))| {
        let ticks = |table: &Table| table.ticks.zip(*table.throttled_ticks.get(index)?);
        let counted =
            || ticks(previous).zip(ticks(table)).and_then(|(before, now)| counter::share(before, now));
        (reason, table.throttlers.map(|active| f64::from(active & bits != 0)).or_else(counted))
    })
}

#[derive(Debug)]
pub struct Reader {
    folder: PathBuf,
    attributes: Attributes,
    /// Radeon firmware leaves the energy field empty or fills it with no known unit.
    counts_energy: bool,
    energy: Counter,
    xgmi: [[Counter; XGMI_LINKS]; 2],
    errors: BTreeMap<String, [Counter; 3]>,
    previous: Table,
    /// The table of the last check for throttling.
    last_checked: Table,
    warned: bool,
    warned_of_blocks: bool,
}

/// Where one device's points go.
struct Points<'a> {
    device: &'a Attributes,
    collection: &'a mut Collection,
}

type Labels<'a> = &'a [(&'static str, &'a str)];

impl Points<'_> {
    fn add(&mut self, instrument: &'static Instrument, labels: Labels, value: Option<Number>) {
        let Some(value) = value else { return };
        let attributes = labels.iter().fold(self.device.clone(), |all, &(key, label)| all.with(key, label));
        self.collection.add(instrument, attributes, value);
    }
}

fn int(value: Option<u64>) -> Option<Number> {
    i64::try_from(value?).ok().map(Number::Int)
}

fn ratio(value: Option<u64>, unit: f64) -> Option<Number> {
    Some(Number::Float(value? as f64 / unit))
}

/// A chip without the sensor gives zero for power, energy and temperature.
fn nonzero(value: Option<u64>) -> Option<u64> {
    value.filter(|value| *value != 0)
}

fn number(folder: &Path, name: &str) -> Option<u64> {
    let value = files::text(&folder.join(name))?.parse().ok()?;
    (value != u64::from(u32::MAX) && value != u64::MAX).then_some(value)
}

impl Reader {
    pub fn new(gpu: &Gpu, folder: PathBuf) -> Self {
        let is_radeon =
            |arch: &str| ["gfx10", "gfx11", "gfx120"].iter().any(|family| arch.starts_with(family));
        Self {
            folder,
            attributes: Attributes::default().with(attr::HW_ID, gpu.device_id()).with(attr::HW_TYPE, "gpu"),
            counts_energy: !gpu.arch.as_deref().is_some_and(is_radeon),
            energy: Counter::default(),
            xgmi: Default::default(),
            errors: BTreeMap::new(),
            previous: Table::default(),
            last_checked: Table::default(),
            warned: false,
            warned_of_blocks: false,
        }
    }

    /// Leaves out what the device counts up to the next reading, which another process may report.
    pub fn pause(&mut self) {
        let others = self.xgmi.iter_mut().flatten().chain(self.errors.values_mut().flatten());
        others.chain([&mut self.energy]).for_each(Counter::pause);
    }

    pub fn read(&mut self, collection: &mut Collection) {
        let device = self.attributes.clone();
        let points = &mut Points { device: &device, collection };
        self.memory(points);
        let is_awake = self.is_awake();
        let table = if is_awake { self.table() } else { Table::default() };
        if is_awake {
            self.activity(&table, points);
            self.sensors(&table, points);
            self.throttling(&table, points);
            self.count_errors();
        }
        self.totals(&table, points);
        self.previous = table;
    }

    fn table(&mut self) -> Table {
        // The file is absent on old chips, and fails while a chip is being reset.
        let Ok(bytes) = files::bytes(&self.folder.join("gpu_metrics")) else { return Table::default() };
        gpu_metrics::decode(&bytes).unwrap_or_else(|reason| {
            if !std::mem::replace(&mut self.warned, true) {
                let folder = self.folder.display();
                tracing::warn!("skipping {folder}/gpu_metrics, and so energy, throttling and XGMI: {reason}");
            }
            Table::default()
        })
    }

    fn memory(&self, points: &mut Points) {
        let pool = |name| {
            let total = nonzero(number(&self.folder, &format!("mem_info_{name}_total")));
            (number(&self.folder, &format!("mem_info_{name}_used")), total)
        };
        let (used, total) = pool("vram");
        points.add(metric::HW_GPU_MEMORY_USAGE, &[], int(used));
        points.add(metric::HW_GPU_MEMORY_LIMIT, &[], int(total));
        points.add(metric::HW_GPU_MEMORY_UTILIZATION, &[], total.and_then(|total| ratio(used, total as f64)));
        let (used, total) = pool("gtt");
        points.add(metric::GPU_GTT_USAGE, &[], int(used));
        points.add(metric::GPU_GTT_LIMIT, &[], int(total));
    }

    fn activity(&self, table: &Table, points: &mut Points) {
        let share = |file, in_table| {
            ratio(
                [number(&self.folder, file), in_table].into_iter().flatten().find(|busy| *busy <= 100),
                100.0,
            )
        };
        let general = [(attr::HW_GPU_TASK, "general")];
        points.add(metric::HW_GPU_UTILIZATION, &general, share("gpu_busy_percent", table.busy_percent));
        points.add(metric::GPU_MEMORY_ACTIVITY, &[], share("mem_busy_percent", table.memory_busy_percent));
    }

    /// hwmon's readings are finer than the table's, and there on chips whose table is not known.
    fn sensors(&self, table: &Table, points: &mut Points) {
        let monitors = self.folder.join("hwmon");
        let hwmon = files::names(&monitors).unwrap_or_default().first().map(|name| monitors.join(name));
        let read = |name: &str| number(hwmon.as_ref()?, name);
        // The driver passes on a 16-bit field of ones as if it were a reading.
        let valid_reading = |name: &str, unit: u64| read(name).filter(|value| *value != 0xffff * unit);

        let microwatts = nonzero(valid_reading("power1_average", 1_000_000));
        let microwatts = microwatts.or_else(|| nonzero(valid_reading("power1_input", 1_000_000)));
        points.add(metric::HW_POWER, &[], ratio(microwatts, 1e6).or(ratio(nonzero(table.watts), 1.0)));
        points.add(metric::GPU_POWER_LIMIT, &[], ratio(nonzero(valid_reading("power1_cap", 1_000_000)), 1e6));

        for ((channel, sensor), in_table) in (1..).zip(SENSORS).zip(table.celsius) {
            let millidegrees = nonzero(valid_reading(&format!("temp{channel}_input"), 1000));
            let celsius = ratio(millidegrees, 1e3).or(ratio(nonzero(in_table), 1.0));
            points.add(metric::HW_TEMPERATURE, &[(attr::HW_SENSOR_LOCATION, sensor)], celsius);
        }
        for ((channel, clock), in_table) in (1..).zip(["shader", "memory"]).zip(table.megahertz) {
            let hertz = valid_reading(&format!("freq{channel}_input"), 1_000_000);
            let hertz = hertz.or(in_table.and_then(|megahertz| megahertz.checked_mul(1_000_000)));
            points.add(metric::GPU_CLOCK_FREQUENCY, &[(attr::GPU_CLOCK, clock)], int(hertz));
        }
    }

    fn throttling(&self, table: &Table, points: &mut Points) {
        for (reason, share) in throttled_shares(&self.previous, table) {
            points.add(
                metric::GPU_THROTTLED,
                &[(attr::GPU_THROTTLE_REASON, reason)],
                share.map(Number::Float),
            );
        }
    }

    /// The main reason for which the device is throttled now, or has been since this was last asked.
    pub fn throttle_reason(&mut self) -> Option<&'static str> {
        let table = if self.is_awake() { self.table() } else { Table::default() };
        let shares =
            throttled_shares(&self.last_checked, &table).filter_map(|(reason, share)| Some((reason, share?)));
        let main = shares
            .filter(|(_, share)| *share >= MIN_THROTTLED_SHARE)
            .max_by(|one, other| one.1.total_cmp(&other.1));
        self.last_checked = table;
        main.map(|(reason, _)| reason)
    }

    /// All but the memory's files ask the chip, which would wake it.
    fn is_awake(&self) -> bool {
        !matches!(
            files::text(&self.folder.join("power/runtime_status")).as_deref(),
            Some("suspended" | "suspending")
        )
    }

    fn count_errors(&mut self) {
        let folder = self.folder.join("ras");
        for file in files::names(&folder).unwrap_or_default() {
            let Some(block) = file.strip_suffix("_err_count").map(files::label) else { continue };
            let Some(counts) = files::text(&folder.join(&file)) else { continue };
            if self.errors.len() < MAX_RAS_BLOCKS || self.errors.contains_key(&block) {
                for (counter, (key, _)) in self.errors.entry(block).or_default().iter_mut().zip(ERROR_TYPES) {
                    counter.advance(files::field(&counts, key).filter(|count| *count != u64::MAX));
                }
            } else if !std::mem::replace(&mut self.warned_of_blocks, true) {
                tracing::warn!(
                    "{} has over {MAX_RAS_BLOCKS} blocks; hw.errors leaves out the rest",
                    folder.display()
                );
            }
        }
    }

    /// A total that has begun is reported also while it can't be read, so that its series has no gap.
    fn totals(&mut self, table: &Table, points: &mut Points) {
        let energy = self.energy.advance(nonzero(table.energy).filter(|_| self.counts_energy));
        points.add(metric::HW_ENERGY, &[], ratio(energy, ENERGY_UNITS_PER_JOULE));

        let directions = ["receive", "transmit"].into_iter().zip(&mut self.xgmi).zip(table.xgmi_kibibytes);
        for ((direction, links), readings) in directions {
            let totals = links.iter_mut().zip(readings).filter_map(|(link, reading)| link.advance(reading));
            let bytes = totals.reduce(u64::saturating_add).map(|kibibytes| kibibytes.saturating_mul(1024));
            let labels = [(attr::NETWORK_IO_DIRECTION, direction), (attr::GPU_INTERCONNECT, "xgmi")];
            points.add(metric::HW_GPU_IO, &labels, int(bytes));
        }

        for (block, counters) in &mut self.errors {
            for (counter, (_, error_type)) in counters.iter_mut().zip(ERROR_TYPES) {
                let labels = [(attr::ERROR_TYPE, error_type), (attr::GPU_BLOCK, block.as_str())];
                points.add(metric::HW_ERRORS, &labels, int(counter.advance(None)));
            }
        }
    }
}
