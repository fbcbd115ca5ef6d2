//! The records of hardware counters.

use std::num::NonZeroU64;

use crate::{Device, Symbol};

/// A fact about hardware counters. Each becomes the metric `rocm.counter.<name>`.
#[derive(Clone, Debug)]
pub enum CounterRecord {
    /// What a counter means. It is optional.
    #[allow(missing_docs)]
    Defined { name: Symbol, description: String },
    /// What one kernel's execution measured. It may come before the kernel's own record, or after.
    Kernel {
        /// The number in its [`OperationDetails::counted`](crate::OperationDetails). Without it, the values only feed
        /// the metrics.
        dispatch: Option<NonZeroU64>,
        /// The kernel, spelled in any way.
        kernel: Symbol,
        /// Where it ran.
        device: Device,
        /// By the counter's name. Repeats, one for each hardware instance, are added up.
        values: Vec<(Symbol, f64)>,
    },
    /// What a whole device measured since its previous sample.
    #[allow(missing_docs)]
    Device { device: Device, values: Vec<(Symbol, f64)> },
}
