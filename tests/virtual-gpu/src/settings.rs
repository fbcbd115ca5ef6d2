//! The `VGPU_*` variables, read when a process first touches the device.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::clock::NS_PER_TICK;
use crate::machine::{MAX_DEVICES, MAX_PARTITIONS, Machine};

const DAY_NS: u64 = 86_400_000_000_000;
/// With this, no grid overflows a kernel's duration.
const MAX_ITEM_PS: u64 = 1_000_000_000;

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub machine: Machine,
    pub timing: Timing,
    pub ledger: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub scratch: bool,
    pub stall_grid: Option<u32>,
    pub fault_grid: Option<u32>,
    pub peers: Option<PathBuf>,
}

/// How long kernels take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    pub kernel_ns: u64,
    pub item_ps: u64,
}

impl Timing {
    /// The duration of a kernel that is `grid_x` work-items wide, rounded up to a whole tick.
    pub fn duration_ns(self, grid_x: u32) -> u64 {
        (self.kernel_ns + u64::from(grid_x) * self.item_ps / 1000).next_multiple_of(NS_PER_TICK)
    }
}

/// The process's settings. If one is malformed, says so once; the machine then has no GPU.
pub fn get() -> Option<&'static Settings> {
    static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
    SETTINGS.get_or_init(|| parse(|name| std::env::var_os(name)).map_err(crate::print_error).ok()).as_ref()
}

fn parse(variable: impl Fn(&str) -> Option<OsString>) -> Result<Settings, String> {
    let text = |name: &str| variable(name).filter(|text| !text.is_empty());
    let number = |name: &str, default: u64, range: RangeInclusive<u64>| {
        let Some(text) = text(name) else { return Ok(default) };
        text.to_str().and_then(|text| text.parse().ok()).filter(|n| range.contains(n)).ok_or_else(|| {
            format!("{name} must be a whole number from {} to {}, not {text:?}", range.start(), range.end())
        })
    };
    let grid = |name| number(name, 0, 0..=u32::MAX.into()).map(|grid| (grid != 0).then_some(grid as u32));
    Ok(Settings {
        machine: Machine {
            devices: number("VGPU_GPUS", 1, 0..=MAX_DEVICES.into())? as u32,
            partitions: number("VGPU_PARTITIONS", 1, 1..=MAX_PARTITIONS.into())? as u32,
        },
        timing: Timing {
            kernel_ns: number("VGPU_KERNEL_NS", 1000, 0..=DAY_NS)?,
            item_ps: number("VGPU_ITEM_PS", 0, 0..=MAX_ITEM_PS)?,
        },
        ledger: text("VGPU_LEDGER").map(PathBuf::from),
        state_dir: text("VGPU_STATE_DIR").map(PathBuf::from),
        scratch: number("VGPU_SCRATCH", 0, 0..=1)? == 1,
        stall_grid: grid("VGPU_STALL_GRID")?,
        fault_grid: grid("VGPU_FAULT_GRID")?,
        peers: text("VGPU_PEERS").map(PathBuf::from),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, String> {
        parse(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn an_unset_or_empty_variable_means_the_default() {
        let defaults = Settings {
            machine: Machine { devices: 1, partitions: 1 },
            timing: Timing { kernel_ns: 1000, item_ps: 0 },
            ledger: None,
            state_dir: None,
            scratch: false,
            stall_grid: None,
            fault_grid: None,
            peers: None,
        };
        assert_eq!(with("VGPU_GPUS", ""), Ok(defaults));
    }

    #[test]
    fn a_malformed_setting_is_named_with_its_value() {
        for (name, value) in [
            ("VGPU_GPUS", "two"),
            ("VGPU_GPUS", "17"),
            ("VGPU_PARTITIONS", "0"),
            ("VGPU_KERNEL_NS", "5us"),
            ("VGPU_ITEM_PS", "-1"),
        ] {
            let message = with(name, value).unwrap_err();
            assert!(message.starts_with(name) && message.ends_with(&format!("{value:?}")), "{message}");
        }
    }

    #[test]
    fn a_kernel_takes_whole_ticks_that_grow_with_its_grid() {
        let timing = Timing { kernel_ns: 1000, item_ps: 500 };
        assert_eq!([0, 2, 20, 4000].map(|grid| timing.duration_ns(grid)), [1000, 1010, 1010, 3000]);
        let longest = Timing { kernel_ns: DAY_NS, item_ps: MAX_ITEM_PS };
        assert!(longest.duration_ns(u32::MAX) < u64::MAX / 2);
    }
}
