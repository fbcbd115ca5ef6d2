//! End-to-end tests, a module for each topic. They make one binary, since each binary costs a link.

mod example;
mod harness;
mod llama;
mod steady_state;
mod virtual_gpu;
