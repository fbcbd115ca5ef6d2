//! Every symbol that the library exports. Only code in here starts the bridge.

pub mod c_api;
pub mod libc;
mod sanitizers;
pub mod startup;
