//! The part of ROCr's ABI that tells a tool that the runtime is starting: `hsa_init` and the tools
//! interface. Nothing here links against ROCm or loads it.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

#[allow(dead_code, missing_docs, non_camel_case_types, clippy::all, clippy::indexing_slicing)]
mod generated;
mod init;
pub mod loaded;
mod tool;

pub use generated::{
    HSA_STATUS_ERROR, HSA_STATUS_ERROR_NOT_INITIALIZED, HSA_STATUS_ERROR_OUT_OF_RESOURCES, HSA_STATUS_SUCCESS,
};
pub use init::{Init, real_hsa_init};
pub use tool::{ApiTable, ApiTableVersion, OnLoad, OnUnload, TOOL_PRIORITY_SYMBOL, ToolPriority};

/// `hsa_status_t`.
pub type Status = generated::hsa_status_t;
