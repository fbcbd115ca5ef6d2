//! Finds a CSV file's layout and columns from its header.

use super::rows::{self, Shape};
use crate::error::{FileKind, ParseError, Result, parse_error};
use crate::parse;

macro_rules! columns {
    ($($column:ident = $name:literal $(| $alias:literal)*,)*) => {
        /// The columns that are read.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Column { $($column,)* }

        /// Each one's name as rocprofv3 spells it, and then others' names for it.
        const NAMES: &[&[&str]] = &[$(&[$name $(, $alias)*],)*];
    };
}

columns! {
    Guid = "Guid",
    Process = "Process_Id" | "pid",
    Thread = "Thread_Id" | "tid",
    Correlation = "Correlation_Id",
    Start = "Start_Timestamp" | "BeginNs",
    End = "End_Timestamp" | "EndNs",
    Domain = "Domain",
    Function = "Function",
    AgentId = "Agent_Id",
    GpuId = "Gpu_Id",
    Queue = "Queue_Id",
    Stream = "Stream_Id",
    Dispatch = "Dispatch_Id" | "Index",
    KernelName = "Kernel_Name",
    Shared = "Group_Segment_Size" | "LDS_Block_Size" | "lds" | "LDS_Per_Workgroup",
    GridX = "Grid_Size_X" | "Grid_Size" | "grd",
    GridY = "Grid_Size_Y",
    GridZ = "Grid_Size_Z",
    WorkgroupX = "Workgroup_Size_X" | "Workgroup_Size" | "wgr",
    WorkgroupY = "Workgroup_Size_Y",
    WorkgroupZ = "Workgroup_Size_Z",
    CounterName = "Counter_Name",
    CounterValue = "Counter_Value",
    Direction = "Direction",
    Source = "Source_Agent_Id",
    Destination = "Destination_Agent_Id",
    Bytes = "Allocation_Size" | "Bytes" | "Size",
    Operation = "Operation",
    Address = "Address",
    Flags = "Alloc_Flags",
    Node = "Node_Id",
    LogicalNode = "Logical_Node_Id",
    AgentType = "Agent_Type",
    Name = "Name",
    Product = "Product_Name",
    Location = "Location_Id",
    Device = "Device_Id",
    Version = "Gfx_Target_Version",
    Total = "TotalDurationNs" | "Duration (Nsec)",
    PcSample = "Sample_Timestamp" | "PC_Sample",
    Xcc = "XCC_Index",
    Stop = "Stop_Timestamp",
    RoctxId = "ROCTX_ID",
    Instant = "Timestamp",
    GraphKernels = "Kernel_Dispatch_Count",
    Event = "Event_Handle",
}

/// The columns of rocprof's layout that are not read and are not counters.
const LAUNCH_DETAILS: [&str; 19] = [
    "",
    "queueindex",
    "scr",
    "scratchperworkitem",
    "vgpr",
    "archvgpr",
    "accumvgpr",
    "sgpr",
    "fbar",
    "wavesize",
    "sig",
    "obj",
    "dispatchns",
    "completens",
    "durationns",
    "kernelid",
    "kind",
    "unnamed0",
    "counters",
];

impl Column {
    pub fn name(self) -> &'static str {
        NAMES[self as usize][0]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Agents,
    Calls,
    Kernels,
    /// A row for each dispatch and counter.
    Counters,
    /// rocprof's: a row for each dispatch, and a column for each counter.
    Rocprof,
    Copies,
    Allocations,
    Scratch,
}

pub struct Header {
    pub layout: Layout,
    pub delimiter: u8,
    /// As they are written, up to the last that is not empty.
    pub titles: Vec<String>,
    indices: [Option<usize>; NAMES.len()],
}

impl Header {
    /// Parses `line`, or returns `None` if it is not a header.
    pub fn of(line: &[u8]) -> Result<Option<Self>> {
        b",;\t|".iter().find_map(|&delimiter| Self::with_delimiter(line, delimiter).transpose()).transpose()
    }

    fn with_delimiter(line: &[u8], delimiter: u8) -> Result<Option<Self>> {
        use Column::*;
        let mut cells = Vec::new();
        let shape = rows::split(line, delimiter, &mut cells);
        let mut titles: Vec<_> = cells.iter().map(|cell| cell.text(line).trim().to_owned()).collect();
        titles.truncate(titles.iter().rposition(|title| !title.is_empty()).map_or(0, |last| last + 1));
        let plain: Vec<_> = titles.iter().map(|title| parse::normalise(title)).collect();
        let index = |name: &&str| {
            Some(parse::normalise(name)).and_then(|name| plain.iter().position(|title| *title == name))
        };
        let mut indices = std::array::from_fn(|column| NAMES[column].iter().find_map(index));
        // ROCm 7.0's `rocpd convert` gives the title `Pid` to the column of GUIDs in its file of counters.
        if indices[Guid as usize].is_none() && index(&Process.name()).is_some() {
            indices[Guid as usize] = index(&"Pid");
        }
        let has = |columns: &[Column]| columns.iter().all(|column| indices[*column as usize].is_some());
        if let Some(what) = describe_unsupported(has) {
            return Err(ParseError::new(what).of_kind(FileKind::Foreign));
        }
        let is_rocprof = has(&[GpuId]) || plain.iter().any(|title| title == "beginns");
        let (layout, needed): (_, &[_]) = match () {
            () if has(&[Node, AgentType]) => (Layout::Agents, &[]),
            () if has(&[CounterName, KernelName]) || has(&[CounterValue, KernelName]) => {
                (Layout::Counters, &[CounterName, CounterValue])
            }
            () if has(&[KernelName]) && is_rocprof => (Layout::Rocprof, &[]),
            () if has(&[KernelName]) && (has(&[AgentId]) || has(&[Start])) => {
                (Layout::Kernels, &[Start, End])
            }
            () if has(&[AgentId, Queue, Dispatch]) => (Layout::Kernels, &[KernelName]),
            () if has(&[Direction, Source]) || has(&[Direction, Start]) => (Layout::Copies, &[Start, End]),
            () if has(&[Operation, Address]) => (Layout::Allocations, &[Bytes, Start, End]),
            () if has(&[Operation, Flags]) || has(&[Operation, Queue]) => (Layout::Scratch, &[Start, End]),
            () if has(&[Domain, Function]) || has(&[Function, Start]) => {
                (Layout::Calls, &[Domain, Start, End])
            }
            () if has(&[Domain, Correlation, Start]) => (Layout::Calls, &[Function]),
            () if has(&[GpuId, Dispatch, Process]) => (Layout::Rocprof, &[KernelName]),
            () if has(&[Operation, Bytes, Correlation]) => (Layout::Allocations, &[Address]),
            () => return Ok(None),
        };
        let times = if has(&[Start]) || has(&[End]) { &[Start, End][..] } else { &[] };
        match needed.iter().chain(times).find(|column| !has(&[**column])) {
            _ if shape != Shape::Valid => {
                Err(ParseError::new("the header is truncated or has a stray quote"))
            }
            Some(column) => Err(parse_error!("the header lacks the column {}", column.name())),
            None => Ok(Some(Self { layout, delimiter, titles, indices })),
        }
    }

    pub fn index(&self, column: Column) -> Option<usize> {
        self.indices[column as usize]
    }

    /// The index of the column that holds the application's own text.
    pub fn free_text(&self) -> Option<usize> {
        self.index(Column::Function).or(self.index(Column::KernelName))
    }

    /// The columns and names of the counters in rocprof's layout.
    pub fn counters(&self) -> impl Iterator<Item = (usize, String)> {
        let name = if has_original_titles(&self.titles) { str::to_owned } else { counter_name };
        let indices = (0..self.titles.len()).filter(|index| {
            self.layout == Layout::Rocprof
                && !self.indices.contains(&Some(*index))
                && !LAUNCH_DETAILS.contains(&parse::normalise(&self.titles[*index]).as_str())
        });
        indices.map(move |index| (index, name(&self.titles[index])))
    }
}

/// What a file is, if its columns show that it is a profiler's file that can't be imported.
fn describe_unsupported(has: impl Fn(&[Column]) -> bool) -> Option<String> {
    use Column::*;
    let what = match () {
        () if has(&[Name, Total]) => return Some("this is a summary of a capture, not its records".into()),
        () if has(&[PcSample]) => "these are PC samples",
        () if has(&[Domain, Stop]) || has(&[Domain, RoctxId]) => {
            "this is rocprofv2's trace of GPU work or markers"
        }
        () if has(&[GraphKernels]) || has(&[Event]) => "this is a trace of whole graphs or of events",
        () if has(&[CounterName, Instant]) && !has(&[Start]) => "these are streamed counters",
        () => return None,
    };
    Some(format!("{what}, which rocm-otel does not import"))
}

/// The derived counters that rocprof offers in mixed case. Its others are in capitals.
#[rustfmt::skip]
const MIXED_CASE: [&str; 23] = [
    "ALUStalledByLDS", "FlatLDSInsts", "FlatVMemInsts", "GDSInsts", "GPUBusy", "L2CacheHit",
    "LDSBankConflict", "LDSInsts", "MeanOccupancyPerActiveCU", "MeanOccupancyPerCU", "MemUnitBusy",
    "MemUnitStalled", "MemWrites32B", "SALUBusy", "SALUInsts", "SFetchInsts", "VALUBusy", "VALUInsts",
    "VALUUtilization", "VFetchInsts", "VWriteInsts", "Wavefronts", "WriteUnitStalled",
];
/// Each of these is also a counter in capitals, with an underscore between its words.
const AMBIGUOUS: [&str; 2] = ["FetchSize", "WriteSize"];
const REDUCTIONS: [&str; 4] = ["_sum", "_avr", "_min", "_max"];

/// Whether `titles` are spelled as rocprof or rocprofv2 writes them.
fn has_original_titles(titles: &[String]) -> bool {
    let has = |title: &str| titles.iter().any(|own| own == title);
    has("KernelName") || has("Kernel_Name") && has("GPU_ID")
}

/// A counter's real name, from a title that was edited to another case or to other separators between its words.
fn counter_name(title: &str) -> String {
    let capitals = title.trim().replace([' ', '-'], "_").to_ascii_uppercase();
    let joined = capitals.replace('_', "");
    let is_it =
        |name: &&&str| name.eq_ignore_ascii_case(if AMBIGUOUS.contains(name) { &capitals } else { &joined });
    if let Some(name) = MIXED_CASE.iter().chain(&AMBIGUOUS).find(is_it) {
        return (*name).to_owned();
    }
    let reduced =
        |suffix: &&str| Some(format!("{}{suffix}", capitals.strip_suffix(&suffix.to_ascii_uppercase())?));
    REDUCTIONS.iter().find_map(reduced).unwrap_or(capitals)
}
