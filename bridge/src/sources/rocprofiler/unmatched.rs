//! Finds the launches of kernels that the SDK has attributed to the wrong call, or to none.
//!
//! ROCr shows the SDK a packet on whichever thread next rings its queue's doorbell. That can be another thread when
//! streams share a queue, and a later launch or ROCr's own thread when the queue is full. So each timed launch has
//! a fingerprint of its kernel, and a launch that got no such kernel takes the next unmatched one that fits.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::{CorrelationId, Operation, SECOND};
use rustc_hash::FxHashMap;

use crate::domains::hip::packets::KernelFingerprint;

/// A kernel waits only for its launch to return.
const KERNEL_TIMEOUT: u64 = SECOND / 2;
/// A launch waits for all the work ahead of it in a full queue.
const LAUNCH_TIMEOUT: u64 = 30 * SECOND;
const MAX_KERNELS: usize = 2_048;
const MAX_LAUNCHES: usize = 65_536;

/// The start times of recent timed launches, indexed by id. The lowest byte has further bits of the owner's id.
static STARTS: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; 1 << 16];

#[inline]
fn start_slot(call: CorrelationId) -> Option<(&'static AtomicU64, u64)> {
    Some((STARTS.get(usize::from(call.get() as u16))?, call.get() >> 16 & 0xff))
}

/// Stores the start of a timed launch. The launch's record has it too, but may come after the kernel's.
#[inline]
pub fn note_launch(call: CorrelationId, start: u64) {
    start_slot(call).inspect(|(slot, owner)| slot.store(start & !0xff | owner, Relaxed));
}

/// When a launch began, unless a later one has taken its slot. It is rounded up by less than a submission takes, so
/// that no earlier kernel can be mistaken for this launch's.
pub fn start_of(call: CorrelationId) -> Option<u64> {
    let (slot, owner) = start_slot(call)?;
    Some(slot.load(Relaxed)).filter(|word| word & 0xff == owner).map(|word| word | 0xff)
}

/// A kernel that has not been matched to a timed launch.
#[derive(Clone, Copy)]
pub struct UnmatchedKernel {
    pub fingerprint: KernelFingerprint,
    pub operation: Operation,
    /// Whether it was submitted outside any call, and so is reported by itself if no launch takes it.
    pub unclaimed: bool,
    pub arrived: u64,
}

/// A timed launch.
#[derive(Clone, Copy)]
pub struct Launch {
    pub call: CorrelationId,
    pub thread: u32,
    /// Its kernel can't have begun before this.
    pub since: u64,
}

#[derive(Default)]
pub struct Unmatched {
    kernels: VecDeque<UnmatchedKernel>,
    /// Launches without their kernels, oldest first.
    launches: FxHashMap<KernelFingerprint, VecDeque<Launch>>,
    launch_count: usize,
}

impl Unmatched {
    pub fn has_launches(&self) -> bool {
        self.launch_count > 0
    }

    pub fn is_empty(&self) -> bool {
        !self.has_launches() && self.kernels.is_empty()
    }

    /// Returns a launch's kernel if that has arrived, and otherwise keeps the launch waiting.
    pub fn match_launch(
        &mut self,
        launch: Launch,
        fingerprint: KernelFingerprint,
        queue: Option<u32>,
    ) -> Option<Operation> {
        let Launch { call, since, .. } = launch;
        let fits = |kernel: &UnmatchedKernel| {
            kernel.fingerprint.matches(fingerprint)
                && kernel.operation.start >= since
                && queue.is_none_or(|queue| queue == kernel.operation.queue)
        };
        if let Some(kernel) = self.kernels.iter().position(fits).and_then(|index| self.kernels.remove(index))
        {
            return Some(Operation { call: Some(call), ..kernel.operation });
        }
        if self.launch_count < MAX_LAUNCHES {
            // Keep them sorted: a launch that got another's kernel is added only after later launches have returned.
            let launches = self.launches.entry(fingerprint).or_default();
            launches.insert(launches.partition_point(|it| it.since <= since), launch);
            self.launch_count += 1;
        }
        None
    }

    /// Takes the oldest launch that waits for such a kernel, provided that it is of `thread` if one is given.
    pub fn take_launch(
        &mut self,
        KernelFingerprint([grid, name]): KernelFingerprint,
        start: u64,
        thread: Option<u32>,
    ) -> Option<CorrelationId> {
        if self.launch_count == 0 {
            return None;
        }
        let keys = [[grid, name], [grid, 0], [0, name], [0, 0]].map(KernelFingerprint);
        let fits =
            |launch: &&Launch| launch.since <= start && thread.is_none_or(|thread| thread == launch.thread);
        let oldest = |key| Some((self.launches.get(&key)?.front().filter(fits)?.since, key));
        let (_, key) = keys.into_iter().filter_map(oldest).min_by_key(|(since, _)| *since)?;
        self.launch_count -= 1;
        self.launches.get_mut(&key)?.pop_front().map(|launch| launch.call)
    }

    /// Keeps a kernel, and returns the oldest if there are too many.
    pub fn keep(&mut self, kernel: UnmatchedKernel) -> Option<UnmatchedKernel> {
        let oldest = (self.kernels.len() >= MAX_KERNELS).then(|| self.kernels.pop_front()).flatten();
        self.kernels.push_back(kernel);
        oldest
    }

    /// Removes and returns the kernels that have timed out. Launches that have timed out are dropped, and later
    /// counted as lost.
    pub fn expire(&mut self, now: u64) -> impl Iterator<Item = UnmatchedKernel> {
        self.launches.retain(|_, launches| {
            launches.retain(|launch| now.saturating_sub(launch.since) < LAUNCH_TIMEOUT);
            !launches.is_empty()
        });
        self.launch_count = self.launches.values().map(VecDeque::len).sum();
        let old = self.kernels.partition_point(|kernel| now.saturating_sub(kernel.arrived) >= KERNEL_TIMEOUT);
        self.kernels.drain(..old)
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Device, Symbol, Work};

    use super::*;

    fn kernel(fingerprint: [u8; 2], start: u64) -> UnmatchedKernel {
        let operation = Operation::new(Work::Kernel(Symbol::unknown()), Device::Node(1), 0, (start, start));
        UnmatchedKernel {
            fingerprint: KernelFingerprint(fingerprint),
            operation,
            unclaimed: false,
            arrived: start,
        }
    }

    fn launch(id: u64, since: u64) -> Launch {
        Launch { call: CorrelationId::new(id).unwrap(), thread: 1, since }
    }

    #[test]
    fn a_launch_is_never_remembered_as_earlier_than_it_was() {
        let call = CorrelationId::new(0x12_3456).unwrap();
        for start in [0x1000, 0x1001, 0x10ff] {
            note_launch(call, start);
            assert!((start..start + 256).contains(&start_of(call).unwrap()), "{start}");
        }
    }

    #[test]
    fn a_launch_takes_only_a_kernel_that_is_like_its_own_and_began_after_it() {
        let mut unmatched = Unmatched::default();
        for (fingerprint, start) in [([1, 2], 5), ([1, 3], 11), ([1, 2], 12), ([1, 2], 13)] {
            assert!(unmatched.keep(kernel(fingerprint, start)).is_none());
        }
        let found = unmatched.match_launch(launch(7, 10), KernelFingerprint([1, 2]), Some(0)).unwrap();
        assert_eq!((found.call, found.start, unmatched.has_launches()), (CorrelationId::new(7), 12, false));
        assert_eq!(unmatched.expire(SECOND).map(|it| it.operation.start).collect::<Vec<_>>(), [5, 11, 13]);
    }

    #[test]
    fn kernels_past_the_limit_are_evicted_oldest_first_and_none_is_lost() {
        let (mut unmatched, all) = (Unmatched::default(), 0..10 * MAX_KERNELS as u64);
        let mut evicted: Vec<_> =
            all.clone().filter_map(|start| unmatched.keep(kernel([1, 2], start))).collect();
        assert_eq!(evicted.len(), 9 * MAX_KERNELS);
        evicted.extend(unmatched.expire(SECOND));
        assert!(evicted.iter().map(|it| it.operation.start).eq(all));
    }

    #[test]
    fn kernels_that_come_later_go_to_their_launches_in_order_until_those_give_up() {
        let mut unmatched = Unmatched::default();
        for (id, fingerprint) in [(90, [1, 2]), (1, [1, 0]), (2, [4, 4]), (3, [1, 2]), (4, [9, 9])] {
            assert!(
                unmatched.match_launch(launch(id, 10 + id), KernelFingerprint(fingerprint), None).is_none()
            );
        }
        assert!(
            unmatched.take_launch(KernelFingerprint([4, 4]), 20, Some(2)).is_none(),
            "it took another thread's own kernel"
        );
        let kernels = [([1, 2], 5), ([1, 2], 20), ([1, 2], 21), ([1, 2], 22), ([4, 4], 23)];
        let launches = kernels.map(|(fingerprint, start)| {
            unmatched.take_launch(KernelFingerprint(fingerprint), start, None).map(u64::from)
        });
        assert_eq!(launches, [None, Some(1), Some(3), None, Some(2)]);
        assert!(
            unmatched.has_launches()
                && unmatched.expire(2 * LAUNCH_TIMEOUT).count() == 0
                && !unmatched.has_launches()
        );
    }
}
