//! End-to-end tests, a module for each topic. They make one binary, since each binary costs a link.

mod account;
mod collectives;
mod command;
mod context;
mod control;
mod delivery;
mod device_metrics;
mod doctor;
mod example;
mod hangs;
mod harness;
mod host;
mod hsa;
mod import;
mod llama;
mod metrics;
mod python;
mod sampling;
mod sdk;
mod steady_state;
mod trace;
mod traceparent;
mod virtual_gpu;
mod virtual_gpu_waits;
mod workload;
