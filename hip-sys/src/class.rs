//! Classifies HIP's functions for a tracer. It goes by name, so that a later release's new variants are classified too.

/// What a function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// Trivial and frequent: reads or sets a little state on the host.
    Query,
    /// `hipStreamQuery` and `hipEventQuery`, whose "not ready" is no failure.
    Poll,
    /// Queues a kernel.
    Launch,
    /// `hipGraphLaunch`.
    GraphLaunch,
    /// Copies memory.
    Copy,
    /// Fills memory.
    Fill,
    /// Allocates memory.
    Allocate,
    /// Frees memory.
    Free,
    /// Waits for a stream, an event, an execution context or a device.
    Synchronize,
    /// Has a stream wait for a value in memory, or write one.
    StreamOperation,
    /// Makes a stream.
    StreamCreate,
    /// `hipStreamDestroy`.
    StreamDestroy,
    /// Starts capturing a stream into a graph.
    BeginCapture,
    /// `hipStreamEndCapture`.
    EndCapture,
    /// `hipDeviceReset`, which destroys the current device's streams.
    DeviceReset,
    /// `hipExecutionCtxDestroy`, which detaches streams that it does not name. They last until they are destroyed.
    ExecutionContextDestroy,
    /// Changes the thread's current device; as trivial as a [`Query`](Self::Query). The context functions
    /// do so without naming an ordinal.
    SetDevice,
    /// Makes an executable graph.
    GraphInstantiate,
    /// Changes or destroys an executable graph. If the arguments name none, it can be any.
    GraphExecChange,
    /// Loads code.
    ModuleLoad,
    /// Unloads code, after which its `hipFunction_t`s can be reused.
    ModuleUnload,
    /// Anything else.
    Other,
}

const QUERY_PREFIXES: &[&str] = &[
    "hipGetDevice",
    "hipDeviceGet",
    "hipCtxGet",
    "hipExecutionCtxGet",
    "hipStreamGet",
    "hipFuncGet",
    "hipPointerGet",
    "hipDrvPointerGet",
    "hipHostGet",
    "hipMemRangeGet",
    "hipMemPoolGet",
    "hipKernelGet",
    "hipChooseDevice",
    "hipOccupancy",
    "hipModuleOccupancy",
    "hipGetError",
];

impl Class {
    pub(crate) fn of(name: &str) -> Self {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        match name {
            _ if reports_last_error(name) => Self::Query,
            "__hipPushCallConfiguration"
            | "__hipPopCallConfiguration"
            | "hipConfigureCall"
            | "hipSetupArgument"
            | "hipStreamIsCapturing"
            | "hipThreadExchangeStreamCaptureMode"
            | "hipExtStreamGetCUMask"
            | "hipRuntimeGetVersion"
            | "hipDriverGetVersion"
            | "hipGetProcAddress"
            | "hipGetDriverEntryPoint"
            | "hipDeviceCanAccessPeer"
            | "hipDeviceComputeCapability"
            | "hipDeviceTotalMem"
            | "hipDevicePrimaryCtxGetState"
            | "hipExtGetLinkTypeAndHopCount"
            | "hipEventElapsedTime"
            | "hipFuncSetAttribute"
            | "hipMemGetAddressRange"
            | "hipMemGetAllocationGranularity"
            | "hipMemPtrGetInfo"
            | "hipCreateChannelDesc"
            | "hipGetChannelDesc"
            | "hipGraphExecGetFlags" => Self::Query,
            "hipStreamQuery" | "hipEventQuery" => Self::Poll,
            "hipGraphLaunch" => Self::GraphLaunch,
            "hipDeviceSynchronize"
            | "hipStreamSynchronize"
            | "hipEventSynchronize"
            | "hipCtxSynchronize"
            | "hipExecutionCtxSynchronize" => Self::Synchronize,
            "hipHostMalloc"
            | "hipHostAlloc"
            | "hipExtMallocWithFlags"
            | "hipMemCreate"
            | "hipArrayCreate"
            | "hipArray3DCreate"
            | "hipMipmappedArrayCreate" => Self::Allocate,
            "hipHostFree" | "hipMemRelease" | "hipArrayDestroy" | "hipMipmappedArrayDestroy" => Self::Free,
            "hipStreamDestroy" => Self::StreamDestroy,
            "hipStreamEndCapture" => Self::EndCapture,
            "hipDeviceReset" => Self::DeviceReset,
            "hipExecutionCtxDestroy" => Self::ExecutionContextDestroy,
            "hipSetDevice" | "hipCtxSetCurrent" | "hipCtxPushCurrent" | "hipCtxPopCurrent" => Self::SetDevice,
            // ROCm 6.4 traces hipGraphExecNodeSetParams as hipGraphNodeSetParams.
            "hipGraphNodeSetEnabled" | "hipGraphNodeSetParams" => Self::GraphExecChange,
            "hipModuleUnload" | "hipLibraryUnload" => Self::ModuleUnload,
            "hipLaunchByPtr" | "hipExtLaunchMultiKernelMultiDevice" => Self::Launch,
            _ if name.contains("LaunchKernel") || name.contains("LaunchCooperativeKernel") => Self::Launch,
            _ if starts(QUERY_PREFIXES) => Self::Query,
            _ if starts(&["hipMemcpy", "hipDrvMemcpy", "hipExtMemcpy"]) => Self::Copy,
            _ if starts(&["hipMemset"]) => Self::Fill,
            _ if starts(&["hipMalloc", "hipMemAlloc"]) => Self::Allocate,
            _ if starts(&["hipFree"]) => Self::Free,
            _ if starts(&["hipStreamCreate", "hipExtStreamCreate", "hipExecutionCtxStreamCreate"]) => {
                Self::StreamCreate
            }
            _ if starts(&["hipStreamWaitValue", "hipStreamWriteValue", "hipStreamBatchMemOp"]) => {
                Self::StreamOperation
            }
            _ if starts(&["hipStreamBeginCapture"]) => Self::BeginCapture,
            _ if starts(&["hipGraphInstantiate"]) => Self::GraphInstantiate,
            _ if starts(&["hipGraphExec", "hipDrvGraphExec"]) => Self::GraphExecChange,
            _ if starts(&["hipModuleLoad", "hipLibraryLoad"]) => Self::ModuleLoad,
            _ => Self::Other,
        }
    }
}

/// Whether the function returns an earlier call's status in place of its own.
pub(crate) fn reports_last_error(name: &str) -> bool {
    matches!(name, "hipGetLastError" | "hipPeekAtLastError" | "hipExtGetLastError")
}
