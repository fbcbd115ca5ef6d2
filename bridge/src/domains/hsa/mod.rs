//! The HSA source, on ROCr's tools interface: scratch memory, and on request ROCr's calls. See `docs/hsa.md`.
//!
//! `calls`, `queues` and `scratch` record what any source tells them, and `tool` is what tells them here.

pub mod calls;
mod queues;
pub mod scratch;

pub use self::queues::Queues;
pub use crate::sources::hsa_tool::{attach, is_attached};
