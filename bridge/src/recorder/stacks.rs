//! Takes the stacks of a thread's calls, within its budget.

use std::sync::Arc;

use fastrand::Rng;
use rocm_otel_config::{Signal, Stacks};
use rocm_otel_model::{Arguments, Call, CallStack, Export, Repair, Stack, StackId, Symbol};
use rocm_otel_stacks::StackWalker;

use super::{Recorder, Thread};
use crate::context::misuse;
use crate::os;
use crate::os::guard::keep_errno;
use crate::os::memory::{self, Pressure};
use crate::sampling::StackBudget;
use crate::state::Bridge;

pub(super) struct ThreadStacks {
    /// Made with the thread's first stack.
    walker: Option<Box<StackWalker>>,
    /// For unexported and for exported calls.
    budgets: [StackBudget; 2],
    random: Rng,
    is_on: bool,
    /// Without a profile, only a call that may be exported has a use for its stack.
    has_profile: bool,
}

impl ThreadStacks {
    pub(super) fn new(Bridge { settings, .. }: &Bridge, seed: u64) -> Self {
        Self {
            walker: None,
            budgets: StackBudget::pair(settings.overhead),
            random: Rng::with_seed(seed),
            is_on: settings.stacks != Stacks::Off,
            has_profile: settings.export.enabled[Signal::Profiles],
        }
    }
}

/// What tells apart two calls with one stack, since their operators may differ.
fn work(name: Symbol) -> u64 {
    name.as_str().as_ptr().addr() as u64
}

impl Recorder {
    /// The stack of a `call` that is returning. One that is not exported yet `may_be_exported` later.
    #[inline]
    pub fn stack(&mut self, thread: &Thread, call: &Call, may_be_exported: bool) -> CallStack {
        let is_profiled = self.stacks.has_profile && call.queued > 0;
        let is_wanted = is_profiled || may_be_exported || call.export != Export::No;
        if self.stacks.is_on && is_wanted {
            self.sample_stack(thread, call, is_profiled)
        } else {
            CallStack::default()
        }
    }

    #[inline(never)]
    fn sample_stack(&mut self, thread: &Thread, call: &Call, is_profiled: bool) -> CallStack {
        // A replay stands for many kernels, and a slow or failed call is the one that people will look at.
        let is_rationed = matches!(call.export, Export::No | Export::Held | Export::Sampled { .. })
            && !matches!(call.arguments, Arguments::GraphLaunch(_));
        let index = usize::from(call.export.is_chosen());
        let ThreadStacks { budgets, random, .. } = &mut self.stacks;
        let budget = budgets.get_mut(index).filter(|_| is_rationed);
        let weight = budget.map_or(1, |budget| budget.weight(call.end, random));
        if weight == 0 {
            return CallStack::default();
        }
        let name = if let Arguments::Launch { kernel: Some(kernel), .. } = call.arguments {
            kernel
        } else {
            call.function
        };
        let [code, ranges] = self.take_stack(thread, name, is_profiled.then_some(0));
        if let Some(budget) = self.stacks.budgets.get_mut(index).filter(|_| is_rationed) {
            budget.charge(os::now().saturating_sub(call.end));
        }
        CallStack { code, ranges, weight }
    }

    /// The code and the ranges of a launch of `kernel` that is captured into a graph, whatever is sampled. Ranges from
    /// before the capture's `start` say nothing about its replays.
    pub fn captured_stack(&mut self, thread: &Thread, kernel: Symbol, start: u64) -> [Option<Arc<Stack>>; 2] {
        let (table, ids) = (&self.bridge.stacks, self.take_stack(thread, kernel, Some(start)));
        ids.map(|id| table.get(id?))
    }

    fn take_stack(
        &mut self,
        thread: &Thread,
        name: Symbol,
        ranges_since: Option<u64>,
    ) -> [Option<StackId>; 2] {
        let Self { bridge, stacks: ThreadStacks { walker, .. }, .. } = self;
        keep_errno(|| {
            if memory::pressure(0) != Pressure::None {
                misuse::count(Repair::StackTableOverflow, 1);
                return [None; 2];
            }
            let walker = walker.get_or_insert_with(|| new_walker(bridge));
            let ranges = ranges_since.and_then(|start| thread.range_stack(walker, start));
            let code = walker.code(work(name));
            if let refused @ 1.. = walker.take_refused() {
                misuse::count(Repair::StackTableOverflow, refused as usize);
            }
            [code, ranges]
        })
    }
}

#[cold]
#[inline(never)]
fn new_walker(bridge: &'static Bridge) -> Box<StackWalker> {
    Box::new(StackWalker::new(&bridge.stacks, bridge.settings.stacks))
}
