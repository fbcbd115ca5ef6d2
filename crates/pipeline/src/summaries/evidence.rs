//! The calls and the GPU work of a step or a request that might be blamed, should it turn out to be slow.

use std::sync::Arc;

use rocm_otel_analysis::{KernelTotal, Slow};
use rocm_otel_model::{Call, CallKind, Frame, PerCause, SlowCause, Stack, Work};
use rustc_hash::FxHashMap;

use crate::correlate::Execution;

/// More than the analysis keeps a baseline for.
const MAX_KERNELS: usize = 1_024;

/// A call, or some GPU work.
#[derive(Clone, Default)]
struct Suspect {
    time: u64,
    name: &'static str,
    stack: Option<Arc<Stack>>,
}

#[derive(Default)]
pub(crate) struct Evidence {
    /// The count and the time of each timed kernel, but for those of collectives.
    kernels: FxHashMap<&'static str, (u64, u64)>,
    /// For each cause the longest call or work. For `Host` it is the call after the longest gap, with that gap's time.
    longest: PerCause<Suspect>,
    /// The start of its first call, and the thread and the end of its latest.
    first: Option<Suspect>,
    latest: (u32, Suspect),
}

impl Suspect {
    fn describe(&self) -> Option<String> {
        let place = |frame: &Frame| match frame.line {
            0 => format!(" in {}", frame.function),
            line => format!(" at {}:{line}", frame.file),
        };
        let location = self.stack.as_ref().and_then(|stack| stack.get()?.location.as_deref());
        (!self.name.is_empty()).then(|| format!("{}{}", self.name, location.map(place).unwrap_or_default()))
    }
}

impl Evidence {
    #[inline]
    fn note(&mut self, cause: SlowCause, time: u64, name: &'static str, stack: Option<&Arc<Stack>>) {
        if time > self.longest[cause].time {
            self.longest[cause] = Suspect { time, name, stack: stack.cloned() };
        }
    }

    #[inline]
    pub(crate) fn add_call(&mut self, call: &Call, stack: Option<&Arc<Stack>>) {
        let (name, time) = (call.function.as_str(), call.end.saturating_sub(call.start));
        if let Some(kind @ (CallKind::Copy | CallKind::Allocation | CallKind::Compilation)) = call.kind {
            self.note(kind.cause(), time, name, stack);
        }
        self.first.get_or_insert_with(|| Suspect { time: call.start, name, stack: stack.cloned() });
        if self.latest.0 == call.thread {
            self.note(SlowCause::Host, call.start.saturating_sub(self.latest.1.time), name, stack);
        }
        let (thread, latest) = &mut self.latest;
        (*thread, latest.time, latest.name) = (call.thread, call.end, name);
        if latest.stack.as_ref().map(Arc::as_ptr) != stack.map(Arc::as_ptr) {
            latest.stack = stack.cloned();
        }
    }

    #[inline]
    pub(crate) fn add_execution(&mut self, execution: &Execution, stack: Option<&Arc<Stack>>) {
        let (name, time) =
            (execution.work.span_name(execution.kernel), execution.steady.1 - execution.steady.0);
        match (execution.work, execution.kernel) {
            (Work::Kernel(_), Some(kernel)) if kernel.is_collective() => {
                self.note(SlowCause::Collective, time, name, stack)
            }
            (Work::Kernel(_), _) if self.kernels.len() < MAX_KERNELS || self.kernels.contains_key(name) => {
                let (count, total) = self.kernels.entry(name).or_default();
                (*count, *total) = (*count + 1, *total + time);
            }
            (Work::Kernel(_), _) => {}
            (Work::Copy { .. } | Work::Fill { .. }, _) => self.note(SlowCause::Copy, time, name, stack),
        }
    }

    pub(super) fn kernels(&self) -> Vec<KernelTotal<'static>> {
        self.kernels.iter().map(|(name, &(count, time))| KernelTotal { name, count, time }).collect()
    }

    /// What is to blame, if it accounts for a good part of the excess. Gaps between calls are known only if all calls
    /// are, and `on_host` then has the start and the end of the host's part.
    pub(super) fn detail(&self, slow: &Slow, on_host: Option<(u64, u64)>) -> Option<String> {
        let is_large = |time: u64| 4 * time >= slow.excess;
        match slow.cause {
            SlowCause::Kernel | SlowCause::MoreWork => slow.kernel.map(str::to_owned),
            SlowCause::Host | SlowCause::Gc => {
                let ((start, end), first, between) =
                    (on_host?, self.first.as_ref()?, &self.longest[SlowCause::Host]);
                let gaps = [
                    (first.time.saturating_sub(start), "before", first),
                    (between.time, "before", between),
                    (end.saturating_sub(self.latest.1.time), "after", &self.latest.1),
                ];
                let (_, side, call) =
                    gaps.into_iter().max_by_key(|(gap, ..)| *gap).filter(|(gap, ..)| is_large(*gap))?;
                Some(format!("{side} {}", call.describe()?))
            }
            // The compiler itself runs outside the call that loads its result.
            SlowCause::Compilation => self.longest[slow.cause].describe(),
            cause => Some(&self.longest[cause]).filter(|it| is_large(it.time))?.describe(),
        }
    }
}
