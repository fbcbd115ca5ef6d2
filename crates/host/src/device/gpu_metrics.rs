//! Decodes `gpu_metrics`, the driver's binary table. Its revisions reorder fields, so only a table whose
//! version and size are both known is read. Layouts follow Linux's `kgd_pp_interface.h`.

pub const XGMI_LINKS: usize = 8;

/// A table's readings. The driver fills a field that the chip lacks with ones, and that is `None` here.
#[derive(Debug, Default)]
pub struct Table {
    /// Edge, junction and memory.
    pub celsius: [Option<u64>; 3],
    pub watts: Option<u64>,
    pub busy_percent: Option<u64>,
    pub memory_busy_percent: Option<u64>,
    /// In 2⁻¹⁶ J.
    pub energy: Option<u64>,
    /// Shader and memory clocks.
    pub megahertz: [Option<u64>; 2],
    /// The throttlers that are active now, in the driver's chip-independent bits.
    pub throttlers: Option<u64>,
    pub ticks: Option<u64>,
    /// Ticks throttled by PROCHOT, power, and the temperatures of socket, regulator and memory.
    pub throttled_ticks: [Option<u64>; 5],
    /// Read, then written, for each link.
    pub xgmi_kibibytes: [[Option<u64>; XGMI_LINKS]; 2],
}

/// Where the fields are that move between the MI300's revisions.
struct Layout {
    energy: usize,
    /// The count of ticks, which the five counts of throttled ones follow.
    ticks: Option<usize>,
    xgmi: usize,
    shader_clock: usize,
}

/// An error says why the table is skipped.
pub fn decode(bytes: &[u8]) -> Result<Table, String> {
    let length = bytes.len();
    let &[low, high, format, content] =
        bytes.first_chunk().ok_or_else(|| format!("it has only {length} bytes"))?;
    let size = usize::from(u16::from_le_bytes([low, high]));
    let bytes = bytes.get(..size).ok_or_else(|| format!("it has only {length} of its {size} bytes"))?;
    let unknown = || format!("version {format}.{content} in {size} bytes is not known");
    let layout = match (size, format, content) {
        (120, 1, 3) => return Ok(version_1_3(bytes)),
        (288, 1, 4) => Layout { energy: 24, ticks: None, xgmi: 104, shader_clock: 240 },
        (360, 1, 5) => Layout { energy: 88, ticks: None, xgmi: 176, shader_clock: 312 },
        (1664, 1, 6) => Layout { energy: 16, ticks: Some(32), xgmi: 128, shader_clock: 264 },
        (2208, 1, 7) | (3872, 1, 8) => Layout { energy: 24, ticks: Some(40), xgmi: 136, shader_clock: 296 },
        (_, 1, 9) => return version_1_9(bytes).ok_or_else(unknown),
        _ => return Err(unknown()),
    };
    Ok(versions_1_4_to_1_8(bytes, &layout))
}

/// The little-endian number at `offset`, unless it is all ones.
fn number(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let field = bytes.get(offset..offset + width).filter(|field| field.iter().any(|byte| *byte != 0xff))?;
    Some(field.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn numbers<const N: usize>(bytes: &[u8], offset: usize, width: usize) -> [Option<u64>; N] {
    std::array::from_fn(|index| number(bytes, offset + index * width, width))
}

fn version_1_3(bytes: &[u8]) -> Table {
    Table {
        celsius: numbers(bytes, 4, 2),
        busy_percent: number(bytes, 16, 2),
        memory_busy_percent: number(bytes, 18, 2),
        watts: number(bytes, 22, 2),
        energy: number(bytes, 24, 8),
        megahertz: [number(bytes, 54, 2), number(bytes, 58, 2)],
        throttlers: number(bytes, 112, 8),
        ..Table::default()
    }
}

/// The throttle status of 1.4 and 1.5 is left out, for its bits are the chip's own.
fn versions_1_4_to_1_8(bytes: &[u8], layout: &Layout) -> Table {
    Table {
        celsius: [None, number(bytes, 4, 2), number(bytes, 6, 2)],
        watts: number(bytes, 10, 2),
        busy_percent: number(bytes, 12, 2),
        memory_busy_percent: number(bytes, 14, 2),
        energy: number(bytes, layout.energy, 8),
        // Eight shader clocks and twelve others come before the memory's.
        megahertz: [0, 20].map(|index| number(bytes, layout.shader_clock + 2 * index, 2)),
        throttlers: None,
        ticks: layout.ticks.and_then(|offset| number(bytes, offset, 4)),
        throttled_ticks: layout.ticks.map(|offset| numbers(bytes, offset + 4, 4)).unwrap_or_default(),
        xgmi_kibibytes: [0, XGMI_LINKS].map(|index| numbers(bytes, layout.xgmi + 8 * index, 8)),
    }
}

/// A count, then that many descriptors, each followed by its values with no padding. They must fill the
/// table exactly.
fn version_1_9(bytes: &[u8]) -> Option<Table> {
    let mut table = Table::default();
    let mut rest = bytes.get(8..)?;
    for _ in 0..number(bytes, 4, 4)? {
        let descriptor = usize::try_from(number(rest, 0, 8)?).ok()?;
        let (count, id, kind) = (descriptor & 0x3ff, descriptor >> 10 & 0x3ff, descriptor >> 20 & 0xf);
        // Kinds are u8, s8, u16 and so on to s64.
        let width = *[1, 2, 4, 8].get(kind / 2)?;
        let values;
        (values, rest) = rest.get(8..)?.split_at_checked(count * width)?;
        let is_negative = |value: &u64| kind % 2 == 1 && value >> (8 * width - 1) == 1;
        let first = number(values, 0, width).filter(|value| !is_negative(value));
        match id {
            0 | 1 => *table.celsius.get_mut(id + 1)? = first,
            3 => table.watts = first,
            4 => table.busy_percent = first,
            5 => table.memory_busy_percent = first,
            7 => table.energy = first,
            9 => table.ticks = first,
            10..=14 => *table.throttled_ticks.get_mut(id - 10)? = first,
            29 | 30 => *table.xgmi_kibibytes.get_mut(id - 29)? = numbers(values, 0, width),
            33 => table.megahertz[0] = first,
            37 => table.megahertz[1] = first,
            _ => {}
        }
    }
    rest.is_empty().then_some(table)
}
