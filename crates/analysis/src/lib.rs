//! Finds the steps and requests that are slow among their like, and their causes. The library uses it on each as it
//! ends, and the report on spans. `docs/causes.md` is the reference.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod baselines;
mod cause;
mod unit;

pub use self::baselines::Baselines;
pub use self::unit::{KernelTotal, Slow, Times, Unit};
