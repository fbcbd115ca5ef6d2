//! One thread's sampling state: which unit its calls belong to, and the decision on that unit.

use fastrand::Rng;
use rocm_otel_config::Detail;
use rocm_otel_model::{Export, SECOND};

use super::{LaunchSampler, Sampler};
use crate::context::Parent;

/// These limits end the units of a thread that never synchronises. This many calls and their GPU work fit one trace.
const MAX_CALLS_IN_UNIT: u32 = 2_000;
const MAX_UNIT: u64 = 10 * SECOND;

/// What is decided as a call begins.
#[derive(Clone, Copy, Debug)]
pub struct Decision {
    pub detail: Detail,
    pub export: Export,
    pub opens_unit: bool,
    /// Whether its parent and the sampler allow spans at all.
    pub wanted: bool,
}

/// What sampling needs to know of a call or a range that begins.
#[derive(Clone, Copy)]
pub struct CallStart {
    pub now: u64,
    pub in_range: bool,
    pub launches_graph: bool,
}

struct Unit {
    export: Export,
    until: u64,
    calls: u32,
    has_graph: bool,
    wanted: bool,
}

pub struct ThreadSampler {
    random: Rng,
    parent: Parent,
    unit: Option<Unit>,
    counts_as_demand: bool,
}

impl ThreadSampler {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), parent: Parent::Process, unit: None, counts_as_demand: false }
    }

    /// Decides on an outermost call or a range. A unit is a request, a step, an outermost range, or else
    /// the calls up to a synchronisation, with one graph at most.
    #[inline]
    pub fn begin(
        &mut self,
        sampler: &Sampler,
        parent: Parent,
        CallStart { now, in_range, launches_graph }: CallStart,
    ) -> Decision {
        let detail = sampler.level.current();

        let second_graph = launches_graph
            && !in_range
            && parent == Parent::Process
            && self.unit.as_ref().is_some_and(|unit| unit.has_graph);
        let opens_unit = second_graph || !self.continues_unit(parent, now, in_range);
        let unit = match &mut self.unit {
            Some(unit) if !opens_unit => unit,
            unit => {
                self.parent = parent;
                let (export, until) = match parent {
                    Parent::Process => {
                        (sampler.choose_unit(sampler.wanted, &mut self.random), now + MAX_UNIT)
                    }
                    Parent::Span(context) => sampler.choose_request(&context, now, &mut self.random),
                    Parent::Step(token) => (sampler.choose_step(token), u64::MAX),
                };
                let wanted = match parent {
                    Parent::Span(context) => sampler.wants(&context),
                    _ => sampler.wanted > 0.0,
                };
                // Units that the sampler's ratio leaves out are no demand on the budget.
                self.counts_as_demand = match parent {
                    Parent::Process => self.random.f32() < sampler.wanted,
                    Parent::Span(_) => wanted,
                    Parent::Step(_) => export != Export::No,
                };
                unit.insert(Unit { wanted, export, until, calls: 0, has_graph: false })
            }
        };
        unit.calls = unit.calls.saturating_add(1);
        unit.has_graph |= launches_graph;
        Decision {
            detail,
            export: sampler.apply_detail(detail, unit.export, unit.wanted),
            opens_unit,
            wanted: unit.wanted,
        }
    }

    /// Whether a launch for `parent` would continue the current unit.
    #[inline(always)]
    fn continues_unit(&self, parent: Parent, now: u64, in_range: bool) -> bool {
        parent == self.parent && self.unit_has_room(now, in_range)
    }

    /// The parent of the current unit.
    #[inline(always)]
    pub fn parent(&self) -> &Parent {
        &self.parent
    }

    /// Whether the current unit can take another call for the same parent.
    #[inline(always)]
    pub fn unit_has_room(&self, now: u64, in_range: bool) -> bool {
        self.unit.as_ref().is_some_and(|unit| {
            now < unit.until && (unit.calls < MAX_CALLS_IN_UNIT || in_range || self.parent != Parent::Process)
        })
    }

    /// Counts a call in the current unit.
    #[inline(always)]
    pub fn count_call(&mut self) {
        if let Some(unit) = &mut self.unit {
            unit.calls = unit.calls.saturating_add(1);
        }
    }

    /// Whether the current unit would be exported if there were no budget.
    #[inline]
    pub fn counts_as_demand(&self) -> bool {
        self.counts_as_demand
    }

    /// Called when the thread has waited for the GPU outside any range, and at both ends of an outermost range.
    #[inline]
    pub fn end_unit(&mut self) {
        if self.parent == Parent::Process {
            self.unit = None;
        }
    }

    /// Counts a launch of `size` operations that is not exported, or returns `None` if it is the one to be timed.
    #[inline(always)]
    pub fn skip_untimed(
        &mut self,
        sampler: &Sampler,
        launch_sampler: &mut LaunchSampler,
        now: u64,
        size: u32,
    ) -> Option<()> {
        launch_sampler.skip_untimed(now, size, &sampler.timing_budget, &mut self.random)
    }

    /// The weight of a launch of `size` operations, or 0 if it is not to be timed. Exported launches are all timed
    /// and have weight 1, so estimates for the others use only samples of the others.
    #[inline]
    pub fn weight(
        &mut self,
        sampler: &Sampler,
        decision: Decision,
        launch_sampler: &mut LaunchSampler,
        now: u64,
        size: u32,
    ) -> u32 {
        match decision {
            Decision { detail: Detail::Off, .. } => 0,
            Decision {
                detail: Detail::Auto | Detail::Tail | Detail::Metrics, export: Export::No, ..
            } => launch_sampler.next(now, size, &sampler.timing_budget, &mut self.random),
            _ => 1,
        }
    }
}
