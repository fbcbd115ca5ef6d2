//! The library's own source files, compiled with loom's atomics and run in every order that the memory model
//! allows, up to a few preemptions. The modules here that are not tests stand in for the library's.

#[allow(dead_code, unused_imports)]
#[path = "../../../../bridge/src/channel/mod.rs"]
mod channel;
#[allow(dead_code)]
#[path = "../../../../bridge/src/domains/hip/flush_lock.rs"]
mod flush_lock;
#[path = "../../../../crates/preload/src/objects/fork_lock.rs"]
mod fork_lock;
mod sync;

mod exclusion;
mod publication;

use sync::AtomicU64;

mod streams {
    pub type Handle = usize;
}

/// Time stands still, so nothing times out.
mod os {
    pub(crate) use crate::sync;

    pub mod guard {
        pub fn keep_errno<T>(body: impl FnOnce() -> T) -> T {
            body()
        }

        /// The library never blocks on this lock across an atomic operation, where loom switches threads.
        pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
            mutex.try_lock().unwrap()
        }
    }

    pub mod memory {
        #[derive(PartialEq)]
        #[allow(dead_code)]
        pub enum Pressure {
            None,
            High,
            Critical,
        }
    }

    pub fn now() -> u64 {
        1
    }

    pub fn sleep(_: std::time::Duration) {
        loom::thread::yield_now();
    }

    pub fn thread_id() -> u32 {
        7
    }
}

/// Runs `body` on a thread of the model, whose default stack is too small for a thread's counters.
fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(body).unwrap()
}

fn model(preemptions: usize, body: fn()) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(preemptions), 100_000);
    model.check(move || spawn(body).join().unwrap());
}
