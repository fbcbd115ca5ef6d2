//! The RCCL source. Interposed functions see the calls of linked programs with all their arguments, and hooks in
//! RCCL's table see those of any program. The profiler plugin is told of most collectives after their launch.
//! `docs/collectives.md` compares the three.

pub mod interposed;
pub mod plugin;
mod tables;
mod unwinding;

pub use self::tables::take_table;
