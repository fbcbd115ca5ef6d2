//! Parses the profilers' names and numbers, which releases and writers spell in several ways.

use rocm_otel_model::{Direction, Domain, Geometry, Pattern, ScratchEvent};

use crate::error::{Result, parse_error, quoted};
use crate::limits;

/// The most bytes of a marker's text, which becomes a span's name.
const MARKER_BYTES: usize = 1_024;

/// What a timed region of a thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Call(Domain),
    /// ROCTx, and whatever else a profiler has timed on the host.
    Marker,
    /// A region that repeats GPU work, which has a record of its own.
    DuplicateGpuWork,
}

/// `text` in lower case, with only its letters and digits.
pub fn normalise(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// Parses `HIP_RUNTIME_API_EXT`, `rocm_hip_api` and the like.
pub fn category(name: &str) -> Category {
    let name = normalise(name);
    let name = name.strip_prefix("rocm").unwrap_or(&name);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match () {
        () if starts(&["hipapi", "hipruntime", "hipcompiler"]) || name == "hip" => {
            Category::Call(Domain::Hip)
        }
        () if starts(&["hsa"]) => Category::Call(Domain::Hsa),
        () if starts(&["rccl"]) => Category::Call(Domain::Rccl),
        () if starts(&["rocdecode"]) => Category::Call(Domain::RocDecode),
        () if starts(&["rocjpeg"]) => Category::Call(Domain::RocJpeg),
        () if starts(&["kerneldispatch", "memorycopy", "memoryallocat", "scratchmemory"]) => {
            Category::DuplicateGpuWork
        }
        () if name.contains("api") && !is_roctx(name) => Category::Call(Domain::Other),
        () => Category::Marker,
    }
}

/// Whether a category is that of the application's own markers.
pub fn is_roctx(category: &str) -> bool {
    let category = normalise(category);
    category.contains("marker") || category.contains("roctx")
}

/// Whether a ROCTx operation is that of `roctxRangeStart`.
pub fn is_started_range(operation: &str) -> bool {
    operation.starts_with("roctxProcessRange") || operation.starts_with("roctxRangeStart")
}

pub fn marker_text(text: &str) -> String {
    let kept = (0..=text.len().min(MARKER_BYTES)).rev().find_map(|end| text.get(..end));
    kept.filter(|kept| !kept.is_empty()).unwrap_or("unnamed").to_owned()
}

/// The kind of collective that an RCCL function is, or `None` for a query.
pub fn pattern(function: &str) -> Option<Pattern> {
    match function.strip_prefix("nccl")? {
        "AllReduceWithBias" => Some(Pattern::AllReduce),
        "Bcast" => Some(Pattern::Broadcast),
        "GroupEnd" => Some(Pattern::Group),
        "CommSplit" | "CommShrink" => Some(Pattern::Split),
        "CommDestroy" => Some(Pattern::Destroy),
        "CommAbort" => Some(Pattern::Abort),
        name if name.starts_with("CommInit") => Some(Pattern::Create),
        name => {
            let name = normalise(name);
            Pattern::ALL.into_iter().find(|it| it.is_transfer() && normalise(it.as_str()) == name)
        }
    }
}

/// Parses `MEMORY_COPY_HOST_TO_DEVICE`, `hipMemcpyHostToDevice` and the like.
pub fn direction(name: &str) -> Option<Direction> {
    let name = normalise(name);
    let directions = [
        ("hosttohost", Direction::HostToHost),
        ("hosttodevice", Direction::HostToDevice),
        ("devicetohost", Direction::DeviceToHost),
        ("devicetodevice", Direction::DeviceToDevice),
    ];
    directions.into_iter().find_map(|(word, direction)| name.contains(word).then_some(direction))
}

/// Parses `SCRATCH_MEMORY_ALLOC`, `MEMORY_ALLOCATION_VMEM_FREE`, `RECLAIM` and the like.
pub fn memory_event(operation: &str) -> Result<ScratchEvent> {
    let name = normalise(operation);
    match name.strip_prefix("memoryallocation").unwrap_or(&name) {
        name if name.ends_with("free") => Ok(ScratchEvent::Free),
        name if name.ends_with("reclaim") => Ok(ScratchEvent::Reclaim),
        name if name.contains("alloc") => Ok(ScratchEvent::Allocate),
        _ => Err(parse_error!("{} is no operation on memory", quoted(operation))),
    }
}

pub fn timestamp(nanoseconds: u64) -> Result<u64> {
    if nanoseconds > limits::TIMESTAMP {
        return Err(parse_error!("the timestamp {nanoseconds} is over a century after the boot"));
    }
    Ok(nanoseconds)
}

/// Narrows the id of a thread, a queue or the like. Those of real captures always fit.
pub fn to_u32(number: u64) -> u32 {
    u32::try_from(number).unwrap_or((number % u64::from(u32::MAX)) as u32)
}

/// Takes sizes in work-items. A file that has only the product of the dimensions gives it as the first.
pub fn geometry(grid: [u64; 3], workgroup: [u64; 3], shared_bytes: u64) -> Option<Geometry> {
    fn narrow<T: TryFrom<u64>>([x, y, z]: [u64; 3]) -> Option<[T; 3]> {
        Some([x.try_into().ok()?, y.max(1).try_into().ok()?, z.max(1).try_into().ok()?])
    }
    let (grid, workgroup) = (narrow(grid)?, narrow(workgroup)?);
    (grid[0] != 0).then_some(Geometry { grid, workgroup, shared_bytes: to_u32(shared_bytes) })
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// AMD SMI reports a missing sensor with all bits set, and rocprofiler-systems stores that as a reading.
pub fn is_placeholder(name: &str, value: f64) -> bool {
    let is_all_ones = [f64::from(u16::MAX), f64::from(u32::MAX)].contains(&value);
    !value.is_finite() || is_all_ones && name.starts_with("device_") && name != "device_memory_usage"
}
