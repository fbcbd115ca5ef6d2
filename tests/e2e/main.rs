//! End-to-end tests, a module for each topic. They make one binary, since each binary costs a link.

mod account;
mod control;
mod device_metrics;
mod example;
mod harness;
mod llama;
mod steady_state;
mod metrics;
mod sampling;
mod virtual_gpu;
mod workload;
