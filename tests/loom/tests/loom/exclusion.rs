//! Checks that what the flush lock and the fork lock keep apart never overlaps. Loom fails a model in which two
//! threads use a cell without synchronisation.

use std::sync::Arc;

use loom::cell::UnsafeCell;

use crate::flush_lock::{Conflict, FlushKind, FlushLock};
use crate::fork_lock::ForkLock;
use crate::sync::AtomicU64;
use crate::{model, spawn};

struct Guarded<G>(G, UnsafeCell<()>);

// SAFETY: the cell holds nothing, and is there for loom to watch.
unsafe impl<G: Sync> Sync for Guarded<G> {}

impl<G> Guarded<G> {
    fn new(lock: G) -> (Arc<Self>, Arc<Self>) {
        let guarded = Arc::new(Self(lock, UnsafeCell::new(())));
        (Arc::clone(&guarded), guarded)
    }

    fn touch(&self) -> Option<()> {
        self.1.with_mut(|_| Some(()))
    }
}

fn call_beside_flush(conflict: Conflict, flush: FlushKind) {
    let (ours, theirs) = Guarded::new(FlushLock::new());
    let flusher = spawn(move || theirs.0.flush(5, flush, || theirs.touch()));
    ours.0.enter(conflict);
    ours.touch();
    ours.0.leave(conflict);
    assert!(flusher.join().unwrap().is_some(), "the flush gets to run");
}

#[test]
fn a_stream_is_not_destroyed_during_a_flush() {
    model(3, || call_beside_flush(Conflict::Destroy(Some(5)), FlushKind::Query));
}

#[test]
fn a_capture_does_not_begin_during_a_flush() {
    model(3, || call_beside_flush(Conflict::Capture, FlushKind::Query));
}

#[test]
fn a_poll_does_not_see_the_marker_of_a_flush() {
    model(3, || call_beside_flush(Conflict::Poll, FlushKind::Marker));
}

#[test]
fn a_graph_is_not_replayed_during_a_synchronisation() {
    model(3, || call_beside_flush(Conflict::MemoryPool, FlushKind::Synchronize));
}

#[test]
fn a_replay_keeps_no_other_flush_out() {
    model(0, || {
        let flush_lock = FlushLock::new();
        flush_lock.enter(Conflict::MemoryPool);
        assert_eq!(
            [FlushKind::Query, FlushKind::Marker].map(|kind| flush_lock.flush(5, kind, || Some(()))),
            [Some(()); 2]
        );
    });
}

#[test]
fn no_flush_runs_once_the_lock_is_shut() {
    model(3, || {
        let (ours, theirs) = Guarded::new(FlushLock::new());
        let flusher = spawn(move || theirs.0.flush(5, FlushKind::Marker, || theirs.touch()));
        ours.0.close(u64::MAX);
        ours.touch();
        flusher.join().unwrap();
    });
}

#[test]
fn no_fork_comes_during_a_walk_of_the_loaders_list() {
    fn pause() -> bool {
        loom::thread::yield_now();
        true
    }
    model(3, || {
        let (ours, theirs) = Guarded::new(ForkLock(AtomicU64::new(0)));
        let walker = spawn(move || theirs.0.walk(pause, || theirs.touch()));
        ours.0.before_fork(pause);
        ours.touch();
        ours.0.after_fork(false);
        walker.join().unwrap();
    });
}
