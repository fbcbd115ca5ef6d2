//! Keeps a `fork` apart from walks of the loader's list. A child that is forked during one inherits the list's
//! lock, which glibc does not reset, and hangs in its first `dlopen`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::AtomicU64;

const WALK: u64 = 1;
const FORK: u64 = 1 << 32;

/// Counts forks in its high half and walks in its low half. Each side waits by calling `pause` until that returns
/// false. The wait must end, since the other side may be a caller further up the same thread's stack.
pub struct ForkLock(pub AtomicU64);

impl ForkLock {
    /// Runs `walk` between forks.
    pub fn walk<T>(&self, mut pause: impl FnMut() -> bool, walk: impl FnOnce() -> T) -> T {
        while self.0.fetch_update(AcqRel, Acquire, |counts| (counts < FORK).then_some(counts + WALK)).is_err()
        {
            if !pause() {
                return walk();
            }
        }
        let result = walk();
        // A child starts again from zero, even if it was forked in a walk.
        let _ = self.0.fetch_update(AcqRel, Acquire, |counts| (counts % FORK > 0).then(|| counts - WALK));
        result
    }

    /// Keeps new walks out, and waits for those under way.
    pub fn before_fork(&self, mut pause: impl FnMut() -> bool) {
        self.0.fetch_add(FORK, AcqRel);
        while !self.0.load(Acquire).is_multiple_of(FORK) && pause() {}
    }

    /// Lets walks in again, in the parent or in the child.
    pub fn after_fork(&self, in_child: bool) {
        if in_child {
            self.0.store(0, Release);
        } else {
            self.0.fetch_sub(FORK, AcqRel);
        }
    }
}
