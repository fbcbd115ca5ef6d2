//! The part of ROCr's ABI that a tool needs: `hsa_init`, the tools interface, the tables of functions
//! and of scratch events, and queues with their packets and signals. Nothing here links against ROCm or loads it.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod aql;
mod calls;
#[allow(dead_code, missing_docs, non_camel_case_types, clippy::all, clippy::indexing_slicing)]
mod generated {
    #[rustfmt::skip]
    pub mod tables;
    pub mod types;
}
mod async_function;
mod handler_guard;
mod init;
mod rocr;
mod scratch;
mod table;
mod tool;

pub use aql::{KernelDispatch, Packet, PacketType, Queue};
pub use async_function::{RunLater, run_later};
pub use calls::{CallObserver, FUNCTIONS, function_name, returns_status, status_name};
pub use generated::types::{ApiTableVersion, HSA_STATUS_ERROR, HSA_STATUS_SUCCESS};
pub use handler_guard::{Handler, HandlerFilter, Register};
pub use init::{Init, real_hsa_init};
pub use rocr::{Agent, LoadedKernel, Rocr, Signal};
pub use scratch::{Action, Event, ScratchObserver};
pub use table::{ApiTable, Tables};
pub use tool::{OnLoad, ToolPriority};

/// `hsa_status_t`.
pub type Status = generated::types::hsa_status_t;
