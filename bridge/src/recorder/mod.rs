//! What every source needs on the calling thread: a producer, the thread's scope and sampling unit, and ids.

pub mod loader;
pub mod ranges;
mod stacks;
pub mod steps;

use std::cell::{Cell, RefMut};
use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_config::Detail;
use rocm_otel_model::{CorrelationId, Export, Record, Repair, SECOND, Scope, SpanRef};

use self::ranges::{EarlyAnnotation, OpenRange};
use self::stacks::ThreadStacks;
use crate::channel::Producer;
use crate::context::{Contexts, Parent, misuse};
use crate::os;
use crate::os::per_thread::{Key, Slot};
use crate::sampling::{CallStart, Decision, ThreadSampler};
use crate::state::Bridge;

/// Threads take correlation ids in blocks, so that they seldom touch the shared counter.
const ID_BLOCK: u64 = 4_096;
/// A thread can't have loaded a library in less time than this since its last call began. A small one takes 60 µs.
const LOAD_TIME: u64 = SECOND / 100_000;
const LOADER_CHECKS: u32 = 1_000;
const MAX_EARLY_LINKS: usize = 32;

/// The per-thread state that exists whether or not the bridge has started.
pub struct Thread {
    pub contexts: Contexts,
    /// How many ranges are open, and whether any of them is not exported yet.
    range_depth: Cell<u32>,
    has_unexported_ranges: Cell<bool>,
    /// Whether it has marks or started ranges from before the bridge started.
    has_early_annotations: Cell<bool>,
    deferred: Slot<Deferred>,
    recorder: Slot<Recorder>,
}

/// What a thread has stored and may send later.
#[derive(Default)]
struct Deferred {
    /// Entries past the thread's depth are kept so that their buffers can be reused.
    ranges: Vec<OpenRange>,
    early: VecDeque<EarlyAnnotation>,
    /// Links that were given before the bridge started.
    links: Vec<Record>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread { contexts: Contexts::new(), range_depth: Cell::new(0), has_unexported_ranges: Cell::new(false), has_early_annotations: Cell::new(false), deferred: Slot::new(), recorder: Slot::new() }
    };
}

#[inline]
pub fn with_thread<T>(body: impl FnOnce(&Thread) -> T) -> T {
    THREAD.with(body)
}

/// Returns `None` if the bridge is not running, or if this thread's recorder is already borrowed.
#[inline]
pub fn with<T>(body: impl FnOnce(&mut Recorder, &Thread) -> T) -> Option<T> {
    let bridge = Bridge::running()?;
    with_thread(|thread| thread.with_recorder(bridge, |recorder| body(recorder, thread)))
}

/// Sends a record through this thread's recorder, if [`with`] can get that.
pub fn send(record: Record) {
    with(|recorder, _| recorder.producer.send(record));
}

/// Links one of the application's spans to others.
pub fn link(span: SpanRef, links: Vec<SpanRef>) {
    let record = Record::Links(span, links);
    if Bridge::running().is_some() {
        return send(record);
    }
    let defer = |Deferred { links, .. }: &mut Deferred| {
        links.push(record);
        if links.len() > MAX_EARLY_LINKS
            && let Record::Links(_, oldest) = links.remove(0)
        {
            misuse::count(Repair::LinkOverflow, oldest.len());
        }
    };
    with_thread(|thread| thread.with_deferred(defer));
}

impl Thread {
    /// Returns whether there was a context to pop.
    #[inline]
    pub fn pop_context(&self) -> bool {
        let popped = self.contexts.pop();
        if self.contexts.is_empty() {
            self.existing_recorder().inspect(|recorder| recorder.producer.usage().leave());
        }
        popped
    }

    #[inline]
    pub fn with_recorder<T>(
        &self,
        bridge: &'static Bridge,
        body: impl FnOnce(&mut Recorder) -> T,
    ) -> Option<T> {
        self.recorder(bridge).map(|mut recorder| body(&mut recorder))
    }

    #[inline(always)]
    pub fn recorder(&self, bridge: &'static Bridge) -> Option<RefMut<'_, Recorder>> {
        static KEY: Key<Recorder> = Key::new();
        self.recorder.get(&KEY, || Recorder::new(bridge, self))
    }

    #[inline(always)]
    pub fn existing_recorder(&self) -> Option<RefMut<'_, Recorder>> {
        self.recorder.existing()
    }

    fn with_deferred<T>(&self, body: impl FnOnce(&mut Deferred) -> T) -> Option<T> {
        static KEY: Key<Deferred> = Key::new();
        self.deferred.get(&KEY, Deferred::default).map(|mut deferred| body(&mut deferred))
    }
}

pub struct Recorder {
    bridge: &'static Bridge,
    pub producer: Producer,
    pub thread_sampler: ThreadSampler,
    /// The scope that was last sent to the pipeline.
    last_scope: Scope,
    /// The last decision, if the fast path may reuse it: it spends no budget, and left no work for the next call.
    reusable_decision: Option<Decision>,
    next_id: u64,
    last_start: u64,
    /// In how many more calls the thread checks for new libraries.
    loader_checks_left: u32,
    stacks: ThreadStacks,
}

impl Recorder {
    #[cold]
    fn new(bridge: &'static Bridge, thread: &Thread) -> Self {
        let (mut producer, [seed, stack_seed]) = (Producer::new(&bridge.channel), os::random());
        for links in thread
            .deferred
            .existing()
            .map(|mut deferred| std::mem::take(&mut deferred.links))
            .unwrap_or_default()
        {
            producer.send(links);
        }
        Self {
            bridge,
            producer,
            thread_sampler: ThreadSampler::new(seed),
            last_scope: Scope::Process,
            reusable_decision: None,
            next_id: 0,
            last_start: 0,
            loader_checks_left: LOADER_CHECKS,
            stacks: ThreadStacks::new(bridge, stack_seed),
        }
    }

    #[inline]
    pub fn new_id(&mut self) -> CorrelationId {
        if self.next_id.is_multiple_of(ID_BLOCK) {
            static BLOCKS: AtomicU64 = AtomicU64::new(0);
            self.next_id = BLOCKS.fetch_add(ID_BLOCK, Relaxed);
        }
        self.next_id += 1;
        NonZeroU64::new(self.next_id).unwrap_or(NonZeroU64::MIN)
    }

    /// Samples an outermost call or a range that begins `now`, and sends the scope and ranges that it goes under.
    #[inline]
    pub fn begin(&mut self, thread: &Thread, now: u64, launches_graph: bool) -> Decision {
        if self.loader_checks_left > 0 {
            self.check_loader(now);
        }
        let (sampler, parent) = (&self.bridge.sampler, thread.contexts.parent());
        let mut decision = self.thread_sampler.begin(
            sampler,
            parent,
            CallStart { now, in_range: thread.range_depth.get() > 0, launches_graph },
        );
        // The pipeline need not know of a span that gets neither children nor a summary.
        let scope = match parent {
            _ if decision.detail == Detail::Off => Scope::Process,
            Parent::Span(context) if decision.export == Export::No && !sampler.summarises(&context) => {
                Scope::Process
            }
            Parent::Span(context) => Scope::Span(sampler.with_threshold(context)),
            parent => parent.scope(),
        };
        if scope != self.last_scope && !self.send_scope(scope, now) {
            // Its records would go under the wrong parent.
            (decision.export, decision.wanted) = (Export::No, false);
        }
        if decision.export != Export::No && thread.has_unexported_ranges.get() {
            self.export_open_ranges(thread, parent, &mut decision);
        }
        if thread.has_early_annotations.take() {
            self.export_early_annotations(thread, parent, &mut decision);
        }
        let is_reusable = match decision.export {
            Export::No => !matches!(decision.detail, Detail::All | Detail::Off),
            export => export == Export::Forced || (export, decision.detail) == (Export::Held, Detail::Tail),
        };
        self.reusable_decision = (is_reusable && scope == self.last_scope && self.loader_checks_left == 0)
            .then_some(Decision { opens_unit: false, ..decision });
        decision
    }

    /// Whether [`Recorder::begin`] would only call [`Recorder::count_call`] for a launch and repeat its last decision,
    /// and that decision was to export or to hold exactly if `EXPORTED`.
    #[inline(always)]
    pub fn can_reuse_decision<const EXPORTED: bool>(&self, thread: &Thread, now: u64) -> bool {
        let detail = self.bridge.sampler.level.current();
        self.reusable_decision
            .as_ref()
            .is_some_and(|it| it.detail == detail && (it.export != Export::No) == EXPORTED)
            && !(EXPORTED && thread.has_unexported_ranges.get())
            && self.thread_sampler.unit_has_room(now, thread.range_depth.get() > 0)
            && thread.contexts.is_for(self.thread_sampler.parent())
    }

    #[inline]
    pub fn reusable_decision(&self) -> Option<Decision> {
        self.reusable_decision
    }

    #[inline(always)]
    pub fn count_call(&mut self) {
        self.thread_sampler.count_call();
    }

    /// Checking takes a lock of the dynamic loader, so a thread does so only in its first calls, and in those after
    /// it has found a new library. Otherwise the worker notices new libraries.
    #[cold]
    fn check_loader(&mut self, now: u64) {
        let paused = now.wrapping_sub(std::mem::replace(&mut self.last_start, now)) > LOAD_TIME;
        self.loader_checks_left =
            if paused && loader::refresh() { LOADER_CHECKS } else { self.loader_checks_left - 1 };
    }

    #[inline(never)]
    fn send_scope(&mut self, scope: Scope, time: u64) -> bool {
        let (thread, usage) = (self.producer.thread(), self.producer.usage().read());
        let sent = self.producer.send(Record::UsageAtSwitch(thread, usage))
            && self.producer.send(Record::Switch { thread, scope, time });
        if sent {
            self.last_scope = scope;
        }
        sent
    }

    /// Counts spans of the current unit, exported or not, as demand on the span budget.
    #[inline]
    pub fn offer(&self, spans: u32) {
        if self.thread_sampler.counts_as_demand() {
            self.producer.offer(spans);
        }
    }

    /// Whether the thread works for a span or a step, whose summary needs [`Producer::usage`] to be updated.
    #[inline]
    pub fn has_owner(&self) -> bool {
        self.last_scope != Scope::Process
    }

    /// The serial number of the step that the thread's latest call belongs to.
    #[inline]
    pub fn step(&self) -> Option<u32> {
        if let Scope::Step(serial) = self.last_scope { Some(serial) } else { None }
    }

    /// The thread has waited for the GPU, which outside a range ends its sampling unit.
    #[inline]
    pub fn waited(&mut self, thread: &Thread) {
        if thread.range_depth.get() == 0 {
            self.thread_sampler.end_unit();
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let now = os::now();
        if self.has_owner() {
            self.send_scope(Scope::Process, now);
        }
        if self.producer.has_sent() {
            self.producer.send(Record::ThreadEnded(self.producer.thread(), now));
        }
    }
}
