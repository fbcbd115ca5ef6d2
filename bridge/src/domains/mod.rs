//! What the calls of each ROCm library mean, whichever source has seen them.
//!
//! A domain may import those before it in this order: `rccl`, `hip`, `hsa`, `roctx`.

pub mod hip;
pub mod hsa;
pub mod rccl;
pub mod roctx;
