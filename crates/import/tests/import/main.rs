//! The readers and the player together, on made-up captures and on those from real GPUs.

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
