//! The names of rocm-otel's own variables.

#![allow(missing_docs)]

pub const ENDPOINT: &str = "ROCM_OTEL_ENDPOINT";
pub const PROTOCOL: &str = "ROCM_OTEL_PROTOCOL";
pub const OUTPUT: &str = "ROCM_OTEL_OUTPUT";
pub const OUTPUT_LIMIT: &str = "ROCM_OTEL_OUTPUT_LIMIT";
pub const PROFILES_EXPORTER: &str = "ROCM_OTEL_PROFILES_EXPORTER";
pub const DETAIL: &str = "ROCM_OTEL_DETAIL";
pub const SOURCE: &str = "ROCM_OTEL_SOURCE";
pub const STACKS: &str = "ROCM_OTEL_STACKS";
pub const OVERHEAD: &str = "ROCM_OTEL_OVERHEAD";
pub const TAIL_MEMORY: &str = "ROCM_OTEL_TAIL_MEMORY";
pub const HSA_CALLS: &str = "ROCM_OTEL_HSA_CALLS";
pub const SPAN_BUDGET: &str = "ROCM_OTEL_SPAN_BUDGET";
pub const SPAN_BURST: &str = "ROCM_OTEL_SPAN_BURST";
pub const STEP_RATIO: &str = "ROCM_OTEL_STEP_RATIO";
pub const COLLECTIVE_RATIO: &str = "ROCM_OTEL_COLLECTIVE_RATIO";
pub const RCCL_PLUGIN: &str = "ROCM_OTEL_RCCL_PLUGIN";
pub const HANG_TIMEOUT: &str = "ROCM_OTEL_HANG_TIMEOUT";
pub const SERIES_LIMIT: &str = "ROCM_OTEL_SERIES_LIMIT";
pub const EXIT_TIMEOUT: &str = "ROCM_OTEL_EXIT_TIMEOUT";
pub const SLOW_THRESHOLD: &str = "ROCM_OTEL_SLOW_THRESHOLD";
pub const CAPTURE_ON_SLOW: &str = "ROCM_OTEL_CAPTURE_ON_SLOW";
pub const CONTROL_FILE: &str = "ROCM_OTEL_CONTROL_FILE";
pub const GPU_SERVICE: &str = "ROCM_OTEL_GPU_SERVICE";
pub const KERNEL_CATEGORIES: &str = "ROCM_OTEL_KERNEL_CATEGORIES";
pub const DEVICE_METRICS: &str = "ROCM_OTEL_DEVICE_METRICS";
pub const COUNTERS: &str = "ROCM_OTEL_COUNTERS";
pub const KERNEL_COUNTERS: &str = "ROCM_OTEL_KERNEL_COUNTERS";
pub const KERNEL_FILTER: &str = "ROCM_OTEL_KERNEL_FILTER";
pub const TLS_FOLDER: &str = "ROCM_OTEL_TLS_FOLDER";
pub const WARNED: &str = "ROCM_OTEL_WARNED";

/// Whether only rocm-otel reads the variable `name`. Any other may be meant for the application's own SDK.
pub fn is_own(name: &str) -> bool {
    name.starts_with("ROCM_OTEL_")
}
