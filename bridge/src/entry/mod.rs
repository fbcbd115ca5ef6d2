//! Every symbol that the library exports. Only code in here starts the bridge.

mod attach;
mod c_api;
mod libc;
mod rccl;
mod roctx;
mod sanitizers;
mod startup;
