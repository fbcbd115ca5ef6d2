//! Divides a slow unit's excess among the causes.
//!
//! The parts whose cause is known come first. The rest of the excess was spent with none of the unit's work on the GPU,
//! and goes to those activities of the host that have grown. So a `hipFree` that waits for a long kernel is not blamed.

use std::hash::BuildHasher;

use rocm_otel_model::PerCause;
use rocm_otel_model::SlowCause::{self, *};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::baselines::quartile;
use crate::{KernelTotal, Slow, Times, Unit};

/// The means are of about this many units, and of so many kernels.
const MEAN_WINDOW: f32 = 8.0;
const MAX_KERNELS: usize = 256;
/// Of activities that have grown, the more specific come first. Waiting grows with anything else that holds work up.
const HOST_ORDER: [SlowCause; 7] = [Gc, Compilation, Allocation, Copy, Host, Unknown, Queue];
/// A unit has more work than usual with this many times the launches.
const MANY_LAUNCHES: f64 = 1.5;

/// Each kernel's usual count and time in a unit, by a hash of its name.
#[derive(Default)]
pub(crate) struct KernelMeans {
    units: f32,
    means: FxHashMap<u64, (f32, f32)>,
}

impl KernelMeans {
    pub(crate) fn is_known(&self) -> bool {
        self.units > 0.0
    }

    pub(crate) fn add(&mut self, kernels: &[KernelTotal]) {
        self.units = (self.units + 1.0).min(MEAN_WINDOW);
        let share = self.units.recip();
        self.means.retain(|_, (count, time)| {
            (*count, *time) = (*count * (1.0 - share), *time * (1.0 - share));
            *count > 0.01
        });
        for kernel in kernels {
            let name = FxBuildHasher.hash_one(kernel.name);
            if self.means.len() < MAX_KERNELS || self.means.contains_key(&name) {
                let (count, time) = self.means.entry(name).or_default();
                (*count, *time) = (*count + share * kernel.count as f32, *time + share * kernel.time as f32);
            }
        }
    }

    /// Whether a tenth of their usual time is that of kernels which were hardly slower. Throttling slows them all, and
    /// a long kernel can bring it about.
    fn are_many_as_usual(&self, kernels: &[KernelTotal]) -> bool {
        let (mut all, mut as_usual) = (0.0, 0.0);
        for kernel in kernels {
            let Some((count, time)) = self.means.get(&FxBuildHasher.hash_one(kernel.name)) else { continue };
            let usual = time / count * kernel.count as f32;
            all += usual;
            as_usual += if kernel.time as f32 <= 1.2 * usual { usual } else { 0.0 };
        }
        10.0 * as_usual > all
    }

    /// How much of a kernel's time is owed to executions that took longer, and how much to more of them. Unless a unit
    /// `has_all` its kernels, only those that are usually absent are known to be more.
    fn excess(&self, kernel: &KernelTotal, has_all: bool) -> (f64, f64) {
        let (count, time) = (kernel.count as f64, kernel.time as f64);
        let usual = self.means.get(&FxBuildHasher.hash_one(kernel.name)).filter(|(count, _)| *count >= 0.5);
        let Some((usual_count, usual_time)) =
            usual.map(|(count, time)| (f64::from(*count), f64::from(*time)))
        else {
            return (0.0, time);
        };
        let more = if has_all { (count - usual_count).max(0.0) * usual_time / usual_count } else { 0.0 };
        ((time - count * usual_time / usual_count).max(0.0), more)
    }
}

fn median<'a>(peers: impl IntoIterator<Item = &'a Times>, of: impl Fn(&Times) -> u64) -> f64 {
    quartile(peers.into_iter().map(of), 2) as f64
}

pub(crate) fn explain<'a>(
    unit: &Unit<'a>,
    excess: u64,
    peers: &[Times],
    usual: Option<&KernelMeans>,
) -> Slow<'a> {
    let (times, mut shares) = (&unit.times, PerCause::<f64>::default());
    let measured: Vec<_> = peers.iter().filter(|it| it.parts.is_some()).collect();
    let parts = times.parts.filter(|_| !measured.is_empty());
    let usual_part = |cause| {
        parts.map_or(0.0, |_| median(measured.iter().copied(), |it| it.parts.map_or(0, |it| it[cause])))
    };
    for cause in SlowCause::ALL {
        shares[cause] = parts.map_or(0.0, |parts| parts[cause] as f64 - usual_part(cause));
    }
    let mut idle = (excess as f64 - shares.0.iter().sum::<f64>()).max(0.0);

    // Each launch takes some of the host's time, and of the queue's.
    let growth = times.launches as f64 / median(peers, |it| it.launches).max(1.0);
    if growth >= MANY_LAUNCHES {
        let usual_idle =
            (times.duration - excess) as f64 - SlowCause::ALL.map(usual_part).iter().sum::<f64>();
        let launching = idle.min(usual_idle.max(0.0) * (growth - 1.0));
        let queuing = shares[Queue].clamp(0.0, usual_part(Queue) * (growth - 1.0));
        (idle, shares[Queue]) = (idle - launching, shares[Queue] - queuing);
        shares[MoreWork] += launching + queuing;
    }
    share_among_host(times, peers, parts.is_some(), idle, &mut shares);

    let has_new_launches = peers.iter().filter(|it| it.launches >= times.launches).count() * 4 <= peers.len();
    let (longer, more) = share_among_kernels(unit, usual, has_new_launches, &mut shares);
    let is_newly_throttled =
        times.is_throttled && peers.iter().filter(|it| it.is_throttled).count() * 2 <= peers.len();
    let largest = SlowCause::ALL.into_iter().max_by(|one, other| shares[*one].total_cmp(&shares[*other]));
    let (cause, kernel) = match largest.filter(|cause| 2.0 * shares[*cause] >= excess as f64) {
        Some(Kernel)
            if is_newly_throttled && !usual.is_some_and(|it| it.are_many_as_usual(&unit.kernels)) =>
        {
            (Throttling, None)
        }
        Some(Kernel) => (Kernel, longer),
        Some(MoreWork) => (MoreWork, more),
        cause => (cause.unwrap_or(Unknown), None),
    };
    Slow { excess, cause, kernel }
}

/// Unless the GPU's part is known, a wait or a blocking copy may have been for any work.
fn share_among_host(
    times: &Times,
    peers: &[Times],
    knows_gpu: bool,
    mut idle: f64,
    shares: &mut PerCause<f64>,
) {
    // A compiler runs outside HIP, and all that shows of it is that code is loaded where usually none is.
    let has_compiled = times.host[Compilation] > 0 && median(peers, |it| it.host[Compilation]) == 0.0;
    // Each copy that is waited for leaves the GPU idle before and after it.
    let has_copied = 10.0 * shares[Copy] >= idle && shares[Copy] > shares[Kernel];
    for activity in HOST_ORDER {
        let share = (times.host[activity] as f64 - median(peers, |it| it.host[activity])).clamp(0.0, idle);
        idle -= share;
        shares[match activity {
            Host if has_compiled => Compilation,
            Queue | Copy if !knows_gpu => Unknown,
            Queue if has_copied => Copy,
            cause => cause,
        }] += share;
    }
}

/// Moves the part of the kernels' share that is owed to more of them. Returns the kernel that explains most of each.
fn share_among_kernels<'a>(
    unit: &Unit<'a>,
    usual: Option<&KernelMeans>,
    has_new_launches: bool,
    shares: &mut PerCause<f64>,
) -> (Option<&'a str>, Option<&'a str>) {
    let excesses: Vec<_> = (usual.into_iter())
        .flat_map(|usual| unit.kernels.iter().map(|it| (it.name, usual.excess(it, unit.has_all_kernels))))
        .collect();
    let (longer, more) = excesses.iter().fold((0.0, 0.0), |sum, (_, it)| (sum.0 + it.0, sum.1 + it.1));
    // Without times of the GPU, the timed kernels can still account for a wait.
    let source = if unit.times.parts.is_some() { Kernel } else { Unknown };
    let all = std::mem::take(&mut shares[source]).max(0.0);
    let scale =
        if unit.has_all_kernels || longer + more > all { all / (longer + more).max(1.0) } else { 1.0 };
    let rest = match source {
        _ if has_new_launches => MoreWork,
        Kernel if !unit.has_untimed_collectives => Kernel,
        _ => Unknown,
    };
    shares[Kernel] += longer * scale;
    shares[MoreWork] += more * scale;
    shares[rest] += all - (longer + more) * scale;
    let blamed = |of: fn(&(f64, f64)) -> f64, total: f64| {
        let largest = excesses.iter().max_by(|one, other| of(&one.1).total_cmp(&of(&other.1)));
        // A kernel that happened to be timed is not blamed for those that were not.
        largest
            .filter(|(_, it)| of(it) > 0.0 && (unit.has_all_kernels || 2.0 * of(it) >= total))
            .map(|(name, _)| *name)
    };
    (blamed(|it| it.0, shares[Kernel]), blamed(|it| it.1, shares[MoreWork]))
}
