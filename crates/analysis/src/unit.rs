//! What the analysis is given, and what it says. Times are nanoseconds.

use rocm_otel_model::{PerCause, SlowCause};

/// A step or a request.
#[derive(Clone, Debug, Default)]
pub struct Unit<'a> {
    /// It is compared only with others of this name.
    pub name: &'a str,
    /// And of about this size, such as its tokens in each phase. Zeros stand for none.
    pub size: [u64; 2],
    /// Where its time went.
    pub times: Times,
    /// Those of its kernels that were timed, by name, without the ones of collectives.
    pub kernels: Vec<KernelTotal<'a>>,
    /// Whether that is all of them.
    pub has_all_kernels: bool,
    /// Whether some of its time in kernels may be that of collectives that were not timed.
    pub has_untimed_collectives: bool,
}

/// Where a unit's time went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// From its start to the end of its work, less any wait behind the step before.
    pub duration: u64,
    /// The parts of that whose cause is known, with each instant in at most one: `Kernel`, `Collective` and `Copy` while
    /// such work of its own ran, and `Queue` while its work was queued and none ran. `None` if nothing is known of the
    /// GPU.
    pub parts: Option<PerCause<u64>>,
    /// What its threads did, whatever the GPU did meanwhile. Time in a call has that call's
    /// [cause](rocm_otel_model::CallKind::cause), and other time is `Gc` or `Host`. The time after the host has left a
    /// step is `Queue`.
    pub host: PerCause<u64>,
    /// How many kernels it launched, timed or not.
    pub launches: u64,
    /// Whether its device reported throttling.
    pub is_throttled: bool,
}

/// The executions of one kernel in a unit.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct KernelTotal<'a> {
    pub name: &'a str,
    pub count: u64,
    pub time: u64,
}

/// Why a unit was slow.
#[derive(Clone, Debug, PartialEq)]
pub struct Slow<'a> {
    /// Its duration less the median of its like.
    pub excess: u64,
    /// What explains at least half of that.
    pub cause: SlowCause,
    /// The kernel that is to blame for `Kernel` or `MoreWork`, if that is known.
    pub kernel: Option<&'a str>,
}
