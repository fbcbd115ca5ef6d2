//! The `gpu_metrics` table, version 1.3, with the fields that Linux fills for an MI210.

use super::sensors::{MEMORY_MHZ, Sensors};
use crate::clock::NS_PER_TICK;

const TABLE_BYTES: u64 = 120;
const UNSUPPORTED: u64 = u64::MAX;
const SOC_MHZ: u64 = 1090;
const PCIE_LANES: u64 = 16;
/// In 0.1 GT/s.
const PCIE_SPEED: u64 = 160;
/// The activity accumulators gain the busy percentage each millisecond.
const NS_PER_ACTIVITY_UNIT: u64 = 10_000;

pub fn table(sensors: &Sensors) -> Vec<u8> {
    let [edge, junction, memory] = sensors.celsius();
    let shader_mhz = sensors.shader_mhz();
    // Bit 0 is the first power limit, in the chip's own status and in the chip-independent one.
    let throttlers = u64::from(sensors.is_throttled());

    let mut table = Vec::new();
    let mut put = |width: usize, values: &[u64]| {
        values.iter().for_each(|value| table.extend_from_slice(&value.to_le_bytes()[..width]));
    };
    put(2, &[TABLE_BYTES]);
    put(1, &[1, 3]);
    // The last three are the voltage regulators'.
    put(2, &[edge, junction, memory, edge, edge, edge]);
    // Shaders, memory and video, then power.
    put(2, &[sensors.busy_percent(), sensors.memory_busy_percent(), 0, sensors.watts()]);
    put(8, &[sensors.energy(), sensors.now_ns]);
    // Average clocks, then current ones. The chip has only the first of two pairs for video.
    for _ in 0..2 {
        put(2, &[shader_mhz, SOC_MHZ, MEMORY_MHZ, 0, 0, UNSUPPORTED, UNSUPPORTED]);
    }
    put(4, &[throttlers]);
    // The fan, the link, and padding.
    put(2, &[0, PCIE_LANES, PCIE_SPEED, UNSUPPORTED]);
    put(4, &[sensors.kernel_ns / NS_PER_ACTIVITY_UNIT, sensors.copy_ns / NS_PER_ACTIVITY_UNIT]);
    // Each stack of memory.
    put(2, &[memory; 4]);
    // The firmware's clock.
    put(8, &[sensors.now_ns / NS_PER_TICK]);
    // Three voltages, and padding.
    put(2, &[UNSUPPORTED; 4]);
    put(8, &[throttlers]);
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_lie_at_the_offsets_of_version_1_3() {
        let second = 1_000_000_000;
        let busy = Sensors { now_ns: second, kernel_share: 1.0, kernel_ns: second, ..Sensors::default() };
        let table = table(&busy);
        assert_eq!((table.len(), &table[..4]), (120, &[120, 0, 1, 3][..]));
        for (field, offset, width, expected) in [
            ("temperature_hotspot", 6, 2, 85),
            ("average_gfx_activity", 16, 2, 100),
            ("average_socket_power", 22, 2, 300),
            ("energy_accumulator", 24, 8, 300 << 16),
            ("system_clock_counter", 32, 8, second),
            ("current_gfxclk", 54, 2, 1700),
            ("current_vclk1", 64, 2, 0xffff),
            ("throttle_status", 68, 4, 1),
            ("pcie_link_width", 74, 2, 16),
            ("temperature_hbm", 88, 2, 60),
            ("voltage_gfx", 106, 2, 0xffff),
            ("indep_throttle_status", 112, 8, 1),
        ] {
            assert_eq!(table[offset..offset + width], u64::to_le_bytes(expected)[..width], "{field}");
        }
    }
}
