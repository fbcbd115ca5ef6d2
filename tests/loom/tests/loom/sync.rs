//! Loom's atomics. It takes a `SeqCst` access for an `AcqRel` one, so each such write gets a fence, as on x86-64.

use std::sync::atomic::Ordering::{self, SeqCst};

fn fence_after(order: Ordering) {
    if order == SeqCst {
        loom::sync::atomic::fence(SeqCst);
    }
}

macro_rules! atomic {
    ($name:ident, $type:ty $(, $change:ident)*) => {
        #[derive(Default)]
        pub struct $name(loom::sync::atomic::$name);

        #[allow(dead_code)]
        impl $name {
            pub fn new(value: $type) -> Self {
                Self(loom::sync::atomic::$name::new(value))
            }

            pub fn load(&self, order: Ordering) -> $type {
                self.0.load(order)
            }

            pub fn store(&self, value: $type, order: Ordering) {
                self.0.store(value, order);
                fence_after(order);
            }

            pub fn fetch_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                change: impl FnMut($type) -> Option<$type>,
            ) -> Result<$type, $type> {
                self.0.fetch_update(set, fetch, change)
            }

            $(pub fn $change(&self, value: $type, order: Ordering) -> $type {
                let before = self.0.$change(value, order);
                fence_after(order);
                before
            })*
        }
    };
}

atomic!(AtomicBool, bool);
atomic!(AtomicU64, u64, fetch_add, fetch_sub);
atomic!(AtomicUsize, usize, fetch_add, fetch_sub);
