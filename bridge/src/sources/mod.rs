//! Where records come from. A source knows its runtime and the bus, and nothing of OTLP.

pub mod hip;
pub mod hsa;
pub mod rccl;
pub mod roctx;
pub mod sdk;
