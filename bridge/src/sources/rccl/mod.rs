//! The RCCL source. Interposed functions see the calls of linked programs with all their arguments, and hooks in
//! RCCL's table those of any program. The profiler plugin hears of most after their launch.
//! `docs/collectives.md` compares them.

pub mod interposed;
pub mod plugin;
mod tables;
mod unwinding;

pub use self::tables::take_table;
