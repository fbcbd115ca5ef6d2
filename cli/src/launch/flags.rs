//! The flags of `run` and `env`. Each only sets a variable, whose value is checked with the other settings.

use std::ffi::OsString;

use rocm_otel_config::var;

use crate::overrides::Overrides;

#[derive(clap::Args)]
pub struct Flags {
    /// Send to this OTLP receiver, such as http://localhost:4318 [ROCM_OTEL_ENDPOINT]
    #[arg(long, value_name = "URL")]
    endpoint: Option<OsString>,
    /// grpc, http/protobuf or http/json; port 4317 implies grpc [ROCM_OTEL_PROTOCOL]
    #[arg(long)]
    protocol: Option<OsString>,
    /// Write OTLP JSON lines into this folder [ROCM_OTEL_OUTPUT]
    #[arg(long, value_name = "DIR")]
    output: Option<OsString>,
    /// auto (the default), tail, all, metrics or off [ROCM_OTEL_DETAIL]
    #[arg(long, value_name = "LEVEL")]
    detail: Option<OsString>,
    /// Which frames tell where a launch was made: auto (the default), python, native or off [ROCM_OTEL_STACKS]
    #[arg(long, value_name = "KIND")]
    stacks: Option<OsString>,
    /// The share of wall time that timing everything may take under auto, and stacks too; 1% by default [ROCM_OTEL_OVERHEAD]
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true)]
    overhead: Option<OsString>,
    /// auto (the default), hip, or sdk for rocprofiler-sdk [ROCM_OTEL_SOURCE]
    #[arg(long)]
    source: Option<OsString>,
    /// Also trace calls of the HSA runtime, under the HIP calls that make them [ROCM_OTEL_HSA_CALLS]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    hsa_calls: Option<OsString>,
    /// Read these hardware counters for each GPU, as A,B [ROCM_OTEL_COUNTERS]
    #[arg(long, value_name = "NAMES")]
    counters: Option<OsString>,
    /// Read these for each kernel, which serialises all kernels [ROCM_OTEL_KERNEL_COUNTERS]
    #[arg(long, value_name = "NAMES")]
    kernel_counters: Option<OsString>,
    /// Count only kernels whose symbol has one of these texts, as A,B [ROCM_OTEL_KERNEL_FILTER]
    #[arg(long, value_name = "TEXTS")]
    kernel_filter: Option<OsString>,
    /// Spans a second for each process under auto; 200 by default [ROCM_OTEL_SPAN_BUDGET]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    span_budget: Option<OsString>,
    /// Series for each metric; by default 2000, and fewer of kernels to an endpoint [ROCM_OTEL_SERIES_LIMIT]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    series_limit: Option<OsString>,
    /// After a slow call, export everything for 1s or DURATION [ROCM_OTEL_CAPTURE_ON_SLOW]
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "1s")]
    capture_on_slow: Option<OsString>,
    /// Report a wait that lasts this long as a hang; 60s by default, or off [ROCM_OTEL_HANG_TIMEOUT]
    #[arg(long, value_name = "DURATION")]
    hang_timeout: Option<OsString>,
    /// Watch this file for detail and capture lines [ROCM_OTEL_CONTROL_FILE]
    #[arg(long, value_name = "FILE")]
    control_file: Option<OsString>,
}

impl Flags {
    pub fn overrides(&self) -> Overrides {
        Overrides::new([
            (var::ENDPOINT, &self.endpoint),
            (var::PROTOCOL, &self.protocol),
            (var::OUTPUT, &self.output),
            (var::DETAIL, &self.detail),
            (var::STACKS, &self.stacks),
            (var::OVERHEAD, &self.overhead),
            (var::SOURCE, &self.source),
            (var::HSA_CALLS, &self.hsa_calls),
            (var::COUNTERS, &self.counters),
            (var::KERNEL_COUNTERS, &self.kernel_counters),
            (var::KERNEL_FILTER, &self.kernel_filter),
            (var::SPAN_BUDGET, &self.span_budget),
            (var::SERIES_LIMIT, &self.series_limit),
            (var::CAPTURE_ON_SLOW, &self.capture_on_slow),
            (var::HANG_TIMEOUT, &self.hang_timeout),
            (var::CONTROL_FILE, &self.control_file),
        ])
    }
}
