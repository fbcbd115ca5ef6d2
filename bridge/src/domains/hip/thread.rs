//! The HIP domain's state for each thread.

use std::cell::{Cell, RefMut};

use rocm_otel_model::CorrelationId;

use super::Hip;
use super::calls::Calls;
use super::packets::KernelFingerprint;
use super::replays::HandlerTags;
use super::step_timing::CallMarkers;
use super::submission::Submission;
use super::timing::{KernelNames, TimingQueries};
use crate::os::per_thread::{Key, Slot};
use crate::recorder;
use crate::recorder::Recorder;
use crate::sampling::Decision;

/// All that a callback works with.
pub struct ThreadState<'a> {
    pub calls: &'a mut Calls,
    pub names: &'a mut KernelNames,
    pub recorder: &'a mut Recorder,
    pub thread: &'a recorder::Thread,
}

pub struct Thread {
    state: Slot<(Calls, KernelNames)>,
    /// The same thread's other thread-local, kept because each look-up is a call into the loader.
    shared: Cell<*const recorder::Thread>,
    /// Set while the bridge itself calls HIP.
    suppressed: Cell<bool>,
    pub queries: Cell<TimingQueries>,
    /// The class of the last call that began on the general path.
    pub class: Cell<hip_sys::Class>,
    /// The kernel that a timed launch is about to submit, for a `WorkSource`. None for a launch of several kernels.
    pub expected_kernel: Cell<Option<KernelFingerprint>>,
    /// Whether the call in progress launches a function whose name can be asked for once HIP has accepted it.
    pub awaits_kernel_name: Cell<bool>,
    pub submission: Submission,
    pub markers: CallMarkers,
    pub handler_tags: HandlerTags,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            state: Slot::new(),
            shared: Cell::new(std::ptr::null()),
            suppressed: Cell::new(false),
            queries: Cell::new(TimingQueries::OUTSIDE),
            class: Cell::new(hip_sys::Class::Other),
            expected_kernel: Cell::new(None),
            awaits_kernel_name: Cell::new(false),
            submission: Submission::new(),
            markers: CallMarkers::new(),
            handler_tags: HandlerTags::new(),
        }
    };
}

#[inline(always)]
pub fn with_thread<T>(body: impl FnOnce(&Thread) -> T) -> T {
    // SAFETY: a thread-local without a destructor lasts as long as its thread. Outside `with`, `body` is inlined.
    body(unsafe { &*THREAD.with(std::ptr::from_ref) })
}

/// Runs `body`, whose HIP calls are the bridge's own and are not traced.
pub fn suppressed<T>(body: impl FnOnce() -> T) -> T {
    with_thread(|thread| thread.suppressed(body))
}

/// The HIP call that a thread is in. The HSA calls that HIP makes are attributed to it.
#[derive(Clone, Copy)]
pub enum CurrentCall {
    Nothing,
    /// A call of the bridge's own.
    Bridge,
    /// A launch or a replay that is only counted.
    Unexported,
    Call(CorrelationId, Decision),
}

/// The HIP call that this thread is in.
pub fn current_call() -> CurrentCall {
    with_thread(|thread| match thread.suppressed.get() {
        true => CurrentCall::Bridge,
        false => thread.state.existing().map_or(CurrentCall::Nothing, |state| state.0.current_call()),
    })
}

impl Thread {
    #[inline]
    pub fn suppressed<T>(&self, body: impl FnOnce() -> T) -> T {
        let before = self.suppressed.replace(true);
        let result = body();
        self.suppressed.set(before);
        result
    }

    /// Whether the call that is being offered is one of the bridge's own.
    #[inline]
    pub fn is_reentrant(&self) -> bool {
        self.suppressed.get()
    }

    /// The recorder, if the thread has made a call before, and is not in one of the bridge's own.
    #[inline(always)]
    pub fn idle_recorder(&self) -> Option<RefMut<'_, Recorder>> {
        // SAFETY: it is null or this thread's own, which has no destructor.
        unsafe { self.shared.get().as_ref() }.filter(|_| !self.suppressed.get())?.existing_recorder()
    }

    /// As [`Thread::with_state`], for a thread that has all its state already.
    #[inline(always)]
    pub fn with_existing<T>(&self, body: impl FnOnce(ThreadState) -> Option<T>) -> Option<T> {
        // SAFETY: it is null or this thread's own, which has no destructor.
        let thread = unsafe { self.shared.get().as_ref() }?;
        let (mut state, mut recorder) = (self.state.existing()?, thread.existing_recorder()?);
        let (calls, names) = &mut *state;
        body(ThreadState { calls, names, recorder: &mut recorder, thread })
    }

    /// Returns `None` if the state is in use, as when a signal handler calls HIP.
    #[inline(always)]
    pub fn with_state<T>(&self, hip: &Hip, body: impl FnOnce(ThreadState) -> T) -> Option<T> {
        static KEY: Key<(Calls, KernelNames)> = Key::new();
        if self.shared.get().is_null() {
            self.shared.set(recorder::with_thread(std::ptr::from_ref));
        }
        // SAFETY: it is this thread's own, and has no destructor.
        let thread = unsafe { &*self.shared.get() };
        let (mut state, mut recorder) =
            (self.state.get(&KEY, Default::default)?, thread.recorder(hip.bridge)?);
        let (calls, names) = &mut *state;
        Some(body(ThreadState { calls, names, recorder: &mut recorder, thread }))
    }
}
