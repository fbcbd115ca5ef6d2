//! Public names. Users' queries depend on them, so none may change; `docs/` says what each means.

#![allow(missing_docs)]

/// Attributes of spans, data points and resources.
pub mod attr {
    pub const SPAN_TYPE: &str = "rocm.span.type";
    pub const CORRELATION_ID: &str = "rocm.correlation_id";
    pub const THREAD_ID: &str = "thread.id";
    pub const ERROR_TYPE: &str = "error.type";
    pub const API_NAME: &str = "rocm.api.name";
    pub const DEVICE_ORDINAL: &str = "rocm.device.ordinal";
    pub const STREAM_ID: &str = "rocm.stream.id";
    pub const QUEUE_ID: &str = "rocm.queue.id";
    pub const QUEUE_DELAY: &str = "rocm.queue.delay";
    pub const KERNEL_NAME: &str = "rocm.kernel.name";
    pub const KERNEL_SHORT_NAME: &str = "rocm.kernel.short_name";
    pub const KERNEL_ID: &str = "rocm.kernel.id";
    pub const KERNEL_CATEGORY: &str = "rocm.kernel.category";
    pub const KERNEL_GRID_SIZE: &str = "rocm.kernel.grid_size";
    pub const KERNEL_WORKGROUP_SIZE: &str = "rocm.kernel.workgroup_size";
    pub const COPY_BYTES: &str = "rocm.copy.bytes";
    pub const COPY_DIRECTION: &str = "rocm.copy.direction";
    pub const FILL_BYTES: &str = "rocm.fill.bytes";
    pub const KERNEL_GRID_SHAPE: &str = "rocm.kernel.grid_shape";
    pub const KERNEL_WORKGROUP_SHAPE: &str = "rocm.kernel.workgroup_shape";
    pub const KERNEL_SHARED_MEMORY: &str = "rocm.kernel.shared_memory";
    pub const GRAPH_ID: &str = "rocm.graph.id";
    pub const EVENT_ID: &str = "rocm.event.id";
    pub const MEMORY_BYTES: &str = "rocm.memory.bytes";
    pub const MEMORY_TYPE: &str = "rocm.memory.type";
    pub const SUMMARY_COUNT: &str = "rocm.summary.count";
    pub const SUMMARY_TIME: &str = "rocm.summary.time";
    pub const SUMMARY_TOP_KERNELS: &str = "rocm.summary.top_kernels";
    pub const SAMPLING_REASON: &str = "rocm.sampling.reason";
    pub const REPAIR: &str = "rocm.otel.repair";
    pub const SAMPLING_WEIGHT: &str = "rocm.sampling.weight";
    pub const OUTCOME: &str = "rocm.otel.outcome";
    pub const METRIC_OVERFLOW: &str = "otel.metric.overflow";
    pub const SERVICE_NAME: &str = "service.name";
    pub const SERVICE_INSTANCE_ID: &str = "service.instance.id";
    pub const HOST_NAME: &str = "host.name";
    pub const PROCESS_PID: &str = "process.pid";
    pub const INHERITED_INSTANCE_ID: &str = "rocm.inherited_instance.id";
    pub const HOST_ID: &str = "host.id";
    pub const HOST_ARCH: &str = "host.arch";
    pub const OS_TYPE: &str = "os.type";
    pub const PROCESS_EXECUTABLE_NAME: &str = "process.executable.name";
    pub const SDK_NAME: &str = "telemetry.sdk.name";
    pub const SDK_LANGUAGE: &str = "telemetry.sdk.language";
    pub const SDK_VERSION: &str = "telemetry.sdk.version";
    pub const DISTRO_NAME: &str = "telemetry.distro.name";
    pub const DISTRO_VERSION: &str = "telemetry.distro.version";
    pub const CONTAINER_ID: &str = "container.id";
    pub const K8S_POD_NAME: &str = "k8s.pod.name";
    pub const K8S_POD_UID: &str = "k8s.pod.uid";
    pub const K8S_NAMESPACE_NAME: &str = "k8s.namespace.name";
    pub const K8S_NODE_NAME: &str = "k8s.node.name";
    pub const SLURM_JOB_ID: &str = "slurm.job.id";
    pub const SLURM_JOB_NAME: &str = "slurm.job.name";
    pub const SLURM_STEP_ID: &str = "slurm.step.id";
    pub const SLURM_CLUSTER_NAME: &str = "slurm.cluster.name";
    pub const JOB_ID: &str = "rocm.job.id";
    pub const RANK: &str = "rocm.rank";
    pub const LOCAL_RANK: &str = "rocm.local_rank";
    pub const WORLD_SIZE: &str = "rocm.world_size";
    pub const HW_ID: &str = "hw.id";
    pub const HW_PARENT: &str = "hw.parent";
    pub const HW_TYPE: &str = "hw.type";
    pub const HW_VENDOR: &str = "hw.vendor";
    pub const HW_MODEL: &str = "hw.model";
    pub const HW_GPU_TASK: &str = "hw.gpu.task";
    pub const HW_SENSOR_LOCATION: &str = "hw.sensor_location";
    pub const NETWORK_IO_DIRECTION: &str = "network.io.direction";
    pub const GPU_BLOCK: &str = "rocm.gpu.block";
    pub const GPU_CLOCK: &str = "rocm.gpu.clock.name";
    pub const GPU_INTERCONNECT: &str = "rocm.gpu.interconnect";
    pub const GPU_THROTTLE_REASON: &str = "rocm.gpu.throttle.reason";
    pub const GPU_ARCH: &str = "rocm.gpu.arch";
    pub const GPU_PCI_ADDRESS: &str = "rocm.gpu.pci_address";
    pub const GPU_INDEX: &str = "rocm.gpu.index";
}

/// Metrics.
pub mod metric {
    pub const API_CALLS: &str = "rocm.api.calls";
    pub const API_ERRORS: &str = "rocm.api.errors";
    pub const KERNEL_LAUNCHES: &str = "rocm.kernel.launches";
    pub const KERNEL_TIME: &str = "rocm.kernel.time";
    pub const KERNEL_DURATION: &str = "rocm.kernel.duration";
    pub const GRAPH_LAUNCHES: &str = "rocm.graph.launches";
    pub const QUEUE_DELAY: &str = "rocm.queue.delay";
    pub const COPY_IO: &str = "rocm.copy.io";
    pub const COPY_DURATION: &str = "rocm.copy.duration";
    pub const SYNC_DURATION: &str = "rocm.sync.duration";
    pub const REPAIRS: &str = "rocm.otel.repairs";
    pub const MEMORY_USAGE: &str = "rocm.memory.usage";
    pub const HW_GPU_UTILIZATION: &str = "hw.gpu.utilization";
    pub const HW_GPU_MEMORY_USAGE: &str = "hw.gpu.memory.usage";
    pub const HW_GPU_MEMORY_LIMIT: &str = "hw.gpu.memory.limit";
    pub const HW_GPU_MEMORY_UTILIZATION: &str = "hw.gpu.memory.utilization";
    pub const HW_GPU_IO: &str = "hw.gpu.io";
    pub const HW_POWER: &str = "hw.power";
    pub const HW_ENERGY: &str = "hw.energy";
    pub const HW_TEMPERATURE: &str = "hw.temperature";
    pub const HW_ERRORS: &str = "hw.errors";
    pub const GPU_MEMORY_ACTIVITY: &str = "rocm.gpu.memory.activity";
    pub const GPU_GTT_USAGE: &str = "rocm.gpu.gtt.usage";
    pub const GPU_GTT_LIMIT: &str = "rocm.gpu.gtt.limit";
    pub const GPU_POWER_LIMIT: &str = "rocm.gpu.power.limit";
    pub const GPU_CLOCK_FREQUENCY: &str = "rocm.gpu.clock.frequency";
    pub const GPU_THROTTLED: &str = "rocm.gpu.throttled";
    pub const RECORDS: &str = "rocm.otel.records";
}
