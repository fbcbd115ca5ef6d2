//! Names of chips and products.

/// The instruction set for KFD's `gfx_target_version`, whose decimal digits are major, minor and stepping.
pub fn arch(version: u64) -> Option<String> {
    (version != 0).then(|| format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100))
}

/// The product with this PCI device id, for boards that don't state their name.
pub fn name(device_id: u64, arch: Option<&str>) -> String {
    let name = match device_id {
        0x66a1 => "Instinct MI50 / MI60",
        0x738c => "Instinct MI100",
        0x7408 => "Instinct MI250X",
        0x740c => "Instinct MI250X / MI250",
        0x740f => "Instinct MI210",
        0x74a0 => "Instinct MI300A",
        0x74a1 | 0x74a9 | 0x74b5 | 0x74bd => "Instinct MI300X",
        0x74a2 | 0x74a8 | 0x74b6 => "Instinct MI308X",
        0x74a5 => "Instinct MI325X",
        0x75a0 | 0x75b0 => "Instinct MI350X",
        0x75a3 | 0x75b3 => "Instinct MI355X",
        0x73a1 => "Radeon Pro V620",
        0x73a3 => "Radeon Pro W6800",
        0x7448 | 0x744a | 0x744b => "Radeon Pro W7900",
        0x7449 | 0x745e => "Radeon Pro W7800",
        0x744c => "Radeon RX 7900 series",
        0x7460 | 0x7461 => "Radeon Pro V710",
        0x7470 => "Radeon Pro W7700",
        0x747e => "Radeon RX 7700 / 7800 series",
        0x7550 => "Radeon RX 9070 series",
        0x7551 => "Radeon AI PRO R9000 series",
        0x7590 => "Radeon RX 9060 series",
        _ => return format!("AMD {} (device {device_id:#06x})", arch.unwrap_or("GPU")),
    };
    format!("AMD {name}")
}
