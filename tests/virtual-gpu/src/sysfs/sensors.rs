//! The model of a device's sensors: each rises in a straight line from idle to fully busy.

use crate::clock;
use crate::machine::Device;
use crate::shared::{Pool, Shared};

const IDLE_WATTS: u64 = 40;
pub const CAP_WATTS: u64 = 300;
pub const MEMORY_MHZ: u64 = 1600;
/// From this busy share on, the device reports that its power limit throttles it.
const THROTTLING_SHARE: f64 = 0.9;
/// The energy accumulator counts in 15.259 µJ.
const ENERGY_UNITS_PER_JOULE: u128 = 1 << 16;

/// A device at one moment.
#[derive(Default)]
pub struct Sensors {
    pub now_ns: u64,
    /// The share of the last whole period in which a kernel ran.
    pub kernel_share: f64,
    pub copy_share: f64,
    /// The time since boot in which a kernel ran.
    pub kernel_ns: u64,
    pub copy_ns: u64,
    pub vram_used: u64,
    pub gtt_used: u64,
}

impl Sensors {
    pub fn read(shared: &Shared, device: Device) -> Self {
        let (activity, now_ns) = (shared.activity(device), clock::now_ns());
        Self {
            now_ns,
            kernel_share: activity.kernels.share(now_ns),
            copy_share: activity.copies.share(now_ns),
            kernel_ns: activity.kernels.total_ns(now_ns),
            copy_ns: activity.copies.total_ns(now_ns),
            vram_used: shared.used(device, Pool::Vram),
            gtt_used: shared.used(device, Pool::Gtt),
        }
    }

    fn between(&self, idle: u64, busy: u64) -> u64 {
        idle + ((busy - idle) as f64 * self.kernel_share).round() as u64
    }

    pub fn busy_percent(&self) -> u64 {
        self.between(0, 100)
    }

    pub fn memory_busy_percent(&self) -> u64 {
        (100.0 * self.copy_share).round() as u64
    }

    pub fn watts(&self) -> u64 {
        self.between(IDLE_WATTS, CAP_WATTS)
    }

    pub fn microwatts(&self) -> u64 {
        self.between(IDLE_WATTS * 1_000_000, CAP_WATTS * 1_000_000)
    }

    /// The integral of power since boot, in the accumulator's units.
    pub fn energy(&self) -> u64 {
        let nanojoules = u128::from(IDLE_WATTS) * u128::from(self.now_ns)
            + u128::from(CAP_WATTS - IDLE_WATTS) * u128::from(self.kernel_ns);
        (nanojoules * ENERGY_UNITS_PER_JOULE / 1_000_000_000) as u64
    }

    /// Edge, junction and memory.
    pub fn celsius(&self) -> [u64; 3] {
        [self.between(35, 70), self.between(40, 85), self.between(38, 60)]
    }

    pub fn shader_mhz(&self) -> u64 {
        self.between(800, 1700)
    }

    pub fn is_throttled(&self) -> bool {
        self.kernel_share >= THROTTLING_SHARE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::meter::{Meter, PERIOD_NS};

    #[test]
    fn energy_is_the_integral_of_the_power_shown() {
        let meter = Meter::default();
        let at = |now_ns| Sensors {
            now_ns,
            kernel_share: meter.share(now_ns),
            kernel_ns: meter.total_ns(now_ns),
            ..Sensors::default()
        };
        let before = at(10 * PERIOD_NS).energy();
        let mut integral = 0.0;
        for period in 10..30 {
            let begin = period * PERIOD_NS + 1000;
            meter.book(begin, begin + period % 7 * 7_654_321, begin);
            integral += at((period + 1) * PERIOD_NS).microwatts() as f64 * 1e-6 * 0.1;
        }
        let joules = (at(30 * PERIOD_NS).energy() - before) as f64 * 15.259e-6;
        assert!(integral > 2.0 * 40.0 + 100.0, "{integral}");
        assert!((joules - integral).abs() < 0.01, "{joules} J against {integral} J");
    }
}
