//! What the gates keep apart never overlaps. Loom fails a model in which two threads use a cell without order.

use std::sync::Arc;

use loom::cell::UnsafeCell;

use crate::fork_gate::ForkGate;
use crate::gate::{Gate, Hazard, Prompt};
use crate::sync::AtomicU64;
use crate::{model, spawn};

struct Guarded<G>(G, UnsafeCell<()>);

// SAFETY: the cell holds nothing, and is there for loom to watch.
unsafe impl<G: Sync> Sync for Guarded<G> {}

impl<G> Guarded<G> {
    fn new(gate: G) -> (Arc<Self>, Arc<Self>) {
        let guarded = Arc::new(Self(gate, UnsafeCell::new(())));
        (Arc::clone(&guarded), guarded)
    }

    fn touch(&self) -> Option<()> {
        self.1.with_mut(|_| Some(()))
    }
}

fn call_beside_prompt(hazard: Hazard, prompt: Prompt) {
    let (ours, theirs) = Guarded::new(Gate::new());
    let prompter = spawn(move || theirs.0.prompt(5, prompt, || theirs.touch()));
    ours.0.enter(hazard);
    ours.touch();
    ours.0.leave(hazard);
    assert!(prompter.join().unwrap().is_some(), "the prompt has its turn");
}

#[test]
fn a_stream_is_not_destroyed_during_a_prompt() {
    model(3, || call_beside_prompt(Hazard::Destroy(Some(5)), Prompt::Query));
}

#[test]
fn a_capture_does_not_begin_during_a_prompt() {
    model(3, || call_beside_prompt(Hazard::Capture, Prompt::Query));
}

#[test]
fn a_poll_does_not_see_a_prompts_marker() {
    model(3, || call_beside_prompt(Hazard::Poll, Prompt::Mark));
}

#[test]
fn a_graph_is_not_replayed_during_a_synchronisation() {
    model(3, || call_beside_prompt(Hazard::Replay, Prompt::Synchronize));
}

#[test]
fn a_replay_keeps_no_other_prompt_out() {
    model(0, || {
        let gate = Gate::new();
        gate.enter(Hazard::Replay);
        assert_eq!(
            [Prompt::Query, Prompt::Mark].map(|kind| gate.prompt(5, kind, || Some(()))),
            [Some(()); 2]
        );
    });
}

#[test]
fn no_prompt_runs_once_the_gate_is_shut() {
    model(3, || {
        let (ours, theirs) = Guarded::new(Gate::new());
        let prompter = spawn(move || theirs.0.prompt(5, Prompt::Mark, || theirs.touch()));
        ours.0.shut(u64::MAX);
        ours.touch();
        prompter.join().unwrap();
    });
}

#[test]
fn no_fork_comes_during_a_walk_of_the_loaders_list() {
    fn pause() -> bool {
        loom::thread::yield_now();
        true
    }
    model(3, || {
        let (ours, theirs) = Guarded::new(ForkGate(AtomicU64::new(0)));
        let walker = spawn(move || theirs.0.walk(pause, || theirs.touch()));
        ours.0.before_fork(pause);
        ours.touch();
        ours.0.after_fork(false);
        walker.join().unwrap();
    });
}
