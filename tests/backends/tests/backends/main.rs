//! rocm-otel against the real Jaeger, Collector and Prometheus, and the files that deploy them.

mod collector;
mod compose;
mod jaeger;
mod kubernetes;
mod packages;
mod profiles;
mod prometheus;
mod queries;
mod slurm;
mod stack;
mod support;
mod tempo;
mod tiers;
