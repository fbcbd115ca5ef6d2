//! Whose work each thread is doing, which decides the parent of its calls.

use rocm_otel_model::{Export, Scope, Usage};

use crate::Pipeline;
use crate::ranges::Range;
use crate::spans::{CallInfo, Placement, Size};
use crate::summaries::Owner;

/// A thread that has had a scope or a range.
pub(crate) struct Thread {
    pub(crate) scope: Scope,
    /// How much of its totals has been credited to an owner.
    counted: Usage,
    /// Its open ranges that are exported, each with the scope that it began in.
    pub(crate) ranges: Vec<(Scope, Range)>,
}

impl Default for Thread {
    fn default() -> Self {
        Self { scope: Scope::Process, counted: Usage::default(), ranges: Vec::new() }
    }
}

impl Pipeline {
    pub(crate) fn scope_of(&self, thread: u32) -> Scope {
        self.threads.get(&thread).map_or(Scope::Process, |thread| thread.scope)
    }

    pub(crate) fn switch(&mut self, thread: u32, scope: Scope, time: u64, usage: Usage) {
        self.release_launches_of(thread);
        self.progress(thread, usage, false);
        let state = self.threads.entry(thread).or_default();
        (state.scope, state.counted) = (scope, usage);
        if let Some(open) = self.open(scope) {
            open.work.cover((time, time));
        }
    }

    /// Credits the thread's owner with what its totals have gained.
    pub(crate) fn progress(&mut self, thread: u32, usage: Usage, in_call: bool) {
        let Some(&Thread { scope, mut counted, .. }) = self.threads.get(&thread) else { return };
        if (in_call || (usage != counted && usage.last_end >= counted.last_end))
            && let Some(open) = self.open(scope)
        {
            open.work.add_usage(&mut counted, usage);
            self.threads.entry(thread).and_modify(|thread| thread.counted = counted);
        }
    }

    pub(crate) fn thread_ended(&mut self, thread: u32, time: u64) {
        self.release_launches_of(thread);
        for (_, range) in self.threads.remove(&thread).map(|thread| thread.ranges).unwrap_or_default() {
            self.close_range(range, time, false);
        }
    }

    /// Places a call or a range under the thread's innermost range in its scope, or else the scope's own span.
    pub(crate) fn place(&mut self, call: &CallInfo, wanted: Size) -> Placement {
        self.place_in(self.scope_of(call.thread), call, wanted)
    }

    /// The same in a scope that the thread may have left.
    #[inline(always)]
    pub(crate) fn place_in(&mut self, scope: Scope, call: &CallInfo, wanted: Size) -> Placement {
        let scope = match (scope, call.export) {
            // A call can outlast its step, whose span has by then been skipped.
            (Scope::Step(serial), Export::Slow | Export::Failed)
                if self.summaries.steps.has_settled(serial) =>
            {
                Scope::Process
            }
            (scope, _) => scope,
        };
        if let Some(open) = self.open(scope) {
            open.has_children = true;
            if matches!(call.export, Export::Forced | Export::Sampled { .. }) {
                open.export = call.export;
            }
        }
        let ranges = self.threads.get(&call.thread).map_or(&[][..], |thread| &thread.ranges);
        let range = ranges
            .iter()
            .rev()
            .find_map(|(its, range)| (*its == scope && range.has_begun(call.start)).then_some(&range.home));
        let home = range.or_else(|| Some(&self.summaries.open.get(&Owner::of(scope)?)?.home));
        match (home, scope) {
            // Nobody exports an unsampled parent, so what is forced out beneath it needs a root of its own.
            (None, Scope::Span(context)) => {
                self.traces.place_under_root(call, Some(context.span), wanted, &mut self.ids)
            }
            _ => self.traces.place(call, home, wanted, &mut self.ids),
        }
    }
}
