//! A HIP call's arguments and status. Only numbers are kept, so no path or text of the program's can be exported.

use rocm_otel_model::{Direction, Geometry, Symbol};

use crate::parse;

/// Arguments are recognised by their names in HIP's headers. What they mean depends on the function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallArgs {
    pub bytes: Option<u64>,
    pub direction: Option<Direction>,
    /// The application's handle.
    pub stream: Option<u64>,
    /// The profiler's id of the stream. It is 0 for a call that takes no stream.
    pub stream_id: Option<u32>,
    /// An event or an executable graph.
    pub handle: u64,
    pub device: Option<i32>,
    pub status: u32,
    grid: [u32; 3],
    block: [u32; 3],
    /// Whether `grid` counts work-items rather than blocks.
    is_global: bool,
    shared_bytes: u32,
}

impl CallArgs {
    /// Parses one argument, as the profiler prints it.
    pub fn set(&mut self, name: &str, value: &str) {
        let number =
            || if value.contains("null") || value == "(nil)" { Some(0) } else { parse::number(value) };
        let small = || number().and_then(|number| u32::try_from(number).ok());
        match name {
            "size" | "sizeBytes" | "ByteCount" => self.bytes = number(),
            "kind" => self.direction = parse::direction(value),
            "stream" | "hStream" => self.stream = number(),
            "event" | "graphExec" | "hGraphExec" => self.handle = number().unwrap_or(0),
            "deviceId" | "device" => self.device = value.parse().ok(),
            "sharedMemBytes" => self.shared_bytes = small().unwrap_or(0),
            "numBlocks" | "gridDim" => self.grid = dimensions(value),
            "dimBlocks" | "blockDim" => self.block = dimensions(value),
            _ => {
                let split = |(axis, letter)| Some((axis, name.strip_suffix::<char>(letter)?));
                let Some((axis, stem)) = (0..).zip(['X', 'Y', 'Z']).find_map(split) else { return };
                self.is_global |= stem == "globalWorkSize";
                match (stem, small()) {
                    ("gridDim" | "globalWorkSize", Some(size)) => self.grid[axis] = size,
                    ("blockDim" | "localWorkSize", Some(size)) => self.block[axis] = size,
                    // In `hipLaunchCooperativeKernel`, `blockDimX` is the name of the whole `dim3`.
                    ("blockDim", None) => self.block = dimensions(value),
                    _ => {}
                }
            }
        }
    }

    pub fn geometry(&self) -> Option<Geometry> {
        let block = self.block.map(u64::from);
        let items = |axis: usize| u64::from(self.grid[axis]) * if self.is_global { 1 } else { block[axis] };
        parse::geometry([0, 1, 2].map(items), block, self.shared_bytes.into())
    }

    /// HIP's name for the status, if `function` returns one of its own and it is a failure.
    pub fn error(&self, function: &str) -> Option<Symbol> {
        const NOT_READY: u32 = 600;
        const NO_STATUS: [&str; 8] = [
            "__hip",
            "LastError",
            "hipGetError",
            "hipApiName",
            "hipKernelNameRef",
            "hipCreateChannelDesc",
            "hipGetStreamDeviceId",
            "hipGetCmdName",
        ];
        if matches!(self.status, 0 | NOT_READY) || NO_STATUS.iter().any(|part| function.contains(part)) {
            return None;
        }
        let known = STATUSES.iter().find(|(status, _)| *status == self.status);
        let name = known.map_or_else(|| self.status.to_string(), |(_, name)| (*name).to_owned());
        Some(Symbol::essential(&format!("hipError{name}")))
    }
}

/// Parses `{z=1, y=32, x=32}`.
fn dimensions(text: &str) -> [u32; 3] {
    ["x=", "y=", "z="].map(|axis| {
        let size = text.split([',', '{', '}']).find_map(|part| part.trim().strip_prefix(axis));
        size.and_then(|size| size.parse().ok()).unwrap_or(0)
    })
}

/// The names are listed here because HIP may not be installed. Rarer statuses are shown as numbers.
#[rustfmt::skip]
const STATUSES: [(u32, &str); 36] = [
    (1, "InvalidValue"), (2, "OutOfMemory"), (3, "NotInitialized"), (4, "Deinitialized"),
    (9, "InvalidConfiguration"), (12, "InvalidPitchValue"), (13, "InvalidSymbol"), (17, "InvalidDevicePointer"),
    (21, "InvalidMemcpyDirection"), (35, "InsufficientDriver"), (98, "InvalidDeviceFunction"), (100, "NoDevice"),
    (101, "InvalidDevice"), (200, "InvalidImage"), (201, "InvalidContext"), (209, "NoBinaryForGpu"),
    (217, "PeerAccessUnsupported"), (218, "InvalidKernelFile"), (301, "FileNotFound"),
    (303, "SharedObjectInitFailed"), (400, "InvalidHandle"), (401, "IllegalState"), (500, "NotFound"),
    (700, "IllegalAddress"), (701, "LaunchOutOfResources"), (702, "LaunchTimeOut"),
    (704, "PeerAccessAlreadyEnabled"), (705, "PeerAccessNotEnabled"), (709, "ContextIsDestroyed"),
    (712, "HostMemoryAlreadyRegistered"), (713, "HostMemoryNotRegistered"), (719, "LaunchFailure"),
    (801, "NotSupported"), (900, "StreamCaptureUnsupported"), (901, "StreamCaptureInvalidated"), (999, "Unknown"),
];
