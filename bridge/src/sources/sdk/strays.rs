//! Finds the launches of kernels that the SDK has credited to the wrong call, or to none.
//!
//! ROCr shows the SDK a packet on whichever thread next rings its queue's doorbell. That is another thread's
//! when streams share a queue, and a later launch's or ROCr's own when the queue is full. So a timed launch
//! says what its kernel is like, and one that has not been given such a kernel takes the next that is left over.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::{CorrelationId, Operation, SECOND, Symbol};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// A kernel waits only for its launch to return.
const STRAY_FOR: u64 = SECOND / 2;
/// A launch waits for all the work ahead of it in a full queue.
const BEREFT_FOR: u64 = 30 * SECOND;
const MAX_STRAYS: usize = 2_048;
const MAX_BEREFT: usize = 65_536;

/// A byte each for a kernel's grid and its name. Zero is for what is not known, and is like anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Likeness(pub [u8; 2]);

impl Likeness {
    #[inline]
    pub fn of(grid: [u32; 3], name: Option<Symbol>) -> Self {
        let byte = |hash: u64| (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 % 255 + 1;
        let grid = if grid == [0; 3] { 0 } else { byte(FxBuildHasher.hash_one(grid)) };
        let name = name
            .filter(|name| *name != Symbol::unknown())
            .map_or(0, |name| byte(FxBuildHasher.hash_one(name)));
        Self([grid as u8, name as u8])
    }

    #[inline]
    pub fn suits(self, other: Self) -> bool {
        self.0.into_iter().zip(other.0).all(|(ours, theirs)| ours == theirs || ours == 0 || theirs == 0)
    }
}

/// When recent timed launches began, by their ids. The lowest byte tells whose a slot is.
static STARTS: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; 1 << 16];

#[inline]
fn start_slot(call: CorrelationId) -> Option<(&'static AtomicU64, u64)> {
    Some((STARTS.get(usize::from(call.get() as u16))?, call.get() >> 16 & 0xff))
}

/// A timed launch begins. Its record will tell the pipeline, but may come after its kernel's.
#[inline]
pub fn note_launch(call: CorrelationId, start: u64) {
    start_slot(call).inspect(|(slot, owner)| slot.store(start & !0xff | owner, Relaxed));
}

/// When a launch began, unless a later one has taken its slot. It is rounded up by less than a submission takes, so
/// that no earlier kernel passes for the launch's.
pub fn start_of(call: CorrelationId) -> Option<u64> {
    let (slot, owner) = start_slot(call)?;
    Some(slot.load(Relaxed)).filter(|word| word & 0xff == owner).map(|word| word | 0xff)
}

/// A kernel that no timed launch has been given.
#[derive(Clone, Copy)]
pub struct Stray {
    pub likeness: Likeness,
    pub operation: Operation,
    /// Whether it was submitted outside any call, and so is reported by itself if no launch takes it.
    pub unclaimed: bool,
    pub came: u64,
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
pub struct Strays {
    kernels: VecDeque<Stray>,
    /// Launches without their kernels, oldest first.
    bereft: FxHashMap<Likeness, VecDeque<Launch>>,
    bereft_count: usize,
}

impl Strays {
    pub fn has_bereft(&self) -> bool {
        self.bereft_count > 0
    }

    pub fn is_empty(&self) -> bool {
        !self.has_bereft() && self.kernels.is_empty()
    }

    /// Gives a launch its kernel if that has come, and otherwise has it wait.
    pub fn seek(&mut self, launch: Launch, likeness: Likeness, queue: Option<u32>) -> Option<Operation> {
        let Launch { call, since, .. } = launch;
        let fits = |stray: &Stray| {
            stray.likeness.suits(likeness)
                && stray.operation.start >= since
                && queue.is_none_or(|queue| queue == stray.operation.queue)
        };
        if let Some(stray) = self.kernels.iter().position(fits).and_then(|index| self.kernels.remove(index)) {
            return Some(Operation { call: Some(call), ..stray.operation });
        }
        if self.bereft_count < MAX_BEREFT {
            // One that was given another's kernel learns of that only after later ones have returned.
            let launches = self.bereft.entry(likeness).or_default();
            launches.insert(launches.partition_point(|it| it.since <= since), launch);
            self.bereft_count += 1;
        }
        None
    }

    /// The oldest launch that waits for such a kernel, provided that it is of `thread` if one is given.
    pub fn adopter(
        &mut self,
        Likeness([grid, name]): Likeness,
        start: u64,
        thread: Option<u32>,
    ) -> Option<CorrelationId> {
        if self.bereft_count == 0 {
            return None;
        }
        let keys = [[grid, name], [grid, 0], [0, name], [0, 0]].map(Likeness);
        let fits =
            |launch: &&Launch| launch.since <= start && thread.is_none_or(|thread| thread == launch.thread);
        let oldest = |key| Some((self.bereft.get(&key)?.front().filter(fits)?.since, key));
        let (_, key) = keys.into_iter().filter_map(oldest).min_by_key(|(since, _)| *since)?;
        self.bereft_count -= 1;
        self.bereft.get_mut(&key)?.pop_front().map(|launch| launch.call)
    }

    /// Keeps a kernel, and gives up the oldest if there are too many.
    pub fn keep(&mut self, stray: Stray) -> Option<Stray> {
        let oldest = (self.kernels.len() >= MAX_STRAYS).then(|| self.kernels.pop_front()).flatten();
        self.kernels.push_back(stray);
        oldest
    }

    /// Gives up the kernels whose time is up. Launches whose time is up are left to be counted as lost.
    pub fn expire(&mut self, now: u64) -> impl Iterator<Item = Stray> {
        self.bereft.retain(|_, launches| {
            launches.retain(|launch| now.saturating_sub(launch.since) < BEREFT_FOR);
            !launches.is_empty()
        });
        self.bereft_count = self.bereft.values().map(VecDeque::len).sum();
        let old = self.kernels.partition_point(|stray| now.saturating_sub(stray.came) >= STRAY_FOR);
        self.kernels.drain(..old)
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Device, OperationDetails, Work};

    use super::*;

    fn stray(likeness: [u8; 2], start: u64) -> Stray {
        let (work, device, details) =
            (Work::Kernel(Symbol::unknown()), Device::Node(1), OperationDetails::default());
        let operation = Operation { call: None, work, device, queue: 0, start, end: start, details };
        Stray { likeness: Likeness(likeness), operation, unclaimed: false, came: start }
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
        let mut strays = Strays::default();
        for (likeness, start) in [([1, 2], 5), ([1, 3], 11), ([1, 2], 12), ([1, 2], 13)] {
            assert!(strays.keep(stray(likeness, start)).is_none());
        }
        let found = strays.seek(launch(7, 10), Likeness([1, 2]), Some(0)).unwrap();
        assert_eq!((found.call, found.start, strays.has_bereft()), (CorrelationId::new(7), 12, false));
        assert_eq!(strays.expire(SECOND).map(|it| it.operation.start).collect::<Vec<_>>(), [5, 11, 13]);
    }

    #[test]
    fn kernels_past_the_limit_are_given_up_oldest_first_and_none_is_lost() {
        let (mut strays, all) = (Strays::default(), 0..10 * MAX_STRAYS as u64);
        let mut given_up: Vec<_> =
            all.clone().filter_map(|start| strays.keep(stray([1, 2], start))).collect();
        assert_eq!(given_up.len(), 9 * MAX_STRAYS);
        given_up.extend(strays.expire(SECOND));
        assert!(given_up.iter().map(|it| it.operation.start).eq(all));
    }

    #[test]
    fn kernels_that_come_later_go_to_their_launches_in_order_until_those_give_up() {
        let mut strays = Strays::default();
        for (id, likeness) in [(90, [1, 2]), (1, [1, 0]), (2, [4, 4]), (3, [1, 2]), (4, [9, 9])] {
            assert!(strays.seek(launch(id, 10 + id), Likeness(likeness), None).is_none());
        }
        assert!(
            strays.adopter(Likeness([4, 4]), 20, Some(2)).is_none(),
            "it took another thread's own kernel"
        );
        let kernels = [([1, 2], 5), ([1, 2], 20), ([1, 2], 21), ([1, 2], 22), ([4, 4], 23)];
        let adopters =
            kernels.map(|(likeness, start)| strays.adopter(Likeness(likeness), start, None).map(u64::from));
        assert_eq!(adopters, [None, Some(1), Some(3), None, Some(2)]);
        assert!(strays.has_bereft() && strays.expire(2 * BEREFT_FOR).count() == 0 && !strays.has_bereft());
    }
}
