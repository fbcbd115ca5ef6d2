//! The readers and the emitter together, on synthetic captures and on those from real GPUs.

mod bounds;
mod captures;
mod damage;
mod folders;
mod properties;
mod records;
mod releases;
mod spreadsheets;
mod support;
mod synthetic;
mod writers;
