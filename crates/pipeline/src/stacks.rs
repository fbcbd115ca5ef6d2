//! Finds the stacks of calls and of their GPU work. A graph's kernels have those of their capture.

use std::sync::Arc;

use rocm_otel_kernel_name::KernelName;
use rocm_otel_model::{CallStack, CapturedLaunch, Geometry, GraphContents, Stack, StackId, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::metrics::Metrics;
use crate::size::attribute_bytes;

/// Gives the stack that a source has stored under an id.
pub type FindStack = Box<dyn Fn(StackId) -> Option<Arc<Stack>> + Send>;

const CACHE_SLOTS: usize = 1_024;
/// What a stack is assumed to add to a span while its names are being resolved.
const UNRESOLVED_BYTES: u32 = 200;
/// The kernels of a graph's branches come in any order. One is matched by its size among this many with its name.
const LOOKAHEAD: usize = 64;

/// What `stack` adds to a span.
pub(crate) fn span_bytes(stack: Option<&Arc<Stack>>) -> u32 {
    let Some(stack) = stack else { return 0 };
    stack.get().map_or(UNRESOLVED_BYTES, |resolved| {
        let mut bytes = 0;
        resolved.attributes(&mut |key, value| bytes += attribute_bytes(key, value));
        bytes as u32
    })
}

/// The source's table has a lock, which the application's threads take too.
#[derive(Default)]
pub(crate) struct StackCache {
    find: Option<FindStack>,
    slots: Vec<Option<(StackId, Arc<Stack>)>>,
}

impl StackCache {
    pub(crate) fn new(find: FindStack) -> Self {
        Self { find: Some(find), slots: vec![None; CACHE_SLOTS] }
    }

    #[inline]
    pub(crate) fn get(&mut self, id: Option<StackId>) -> Option<&Arc<Stack>> {
        let id = id?;
        let slot = self.slots.get_mut(id.get() as usize % CACHE_SLOTS)?;
        if slot.as_ref().is_none_or(|(cached, _)| *cached != id) {
            *slot = self.find.as_ref()?(id).map(|stack| (id, stack));
        }
        slot.as_ref().map(|(_, stack)| stack)
    }

    #[inline]
    pub(crate) fn of_call(&mut self, stack: CallStack, graph: Option<&Arc<CapturedKernels>>) -> CallStacks {
        CallStacks {
            code: self.get(stack.code).cloned(),
            ranges: self.get(stack.ranges).cloned(),
            weight: stack.weight,
            replay: graph.map(|graph| Box::new(Replay::of(graph))),
        }
    }
}

/// A kernel's id, and whether its record has a size. HIP and the packets spell a kernel's symbol differently.
type Kind = (&'static str, bool);

/// The captured launches of a graph, and the indices of those of each kind.
pub(crate) struct CapturedKernels {
    launches: Arc<[CapturedLaunch]>,
    by_kind: FxHashMap<Kind, Vec<u32>>,
}

impl CapturedKernels {
    pub(crate) fn of(contents: &GraphContents, metrics: &Metrics) -> Option<Self> {
        let (launches, id) = (contents.launches.clone()?, |work| metrics.name_of(work).map(|name| &*name.id));
        let without_size: FxHashSet<_> =
            contents.unsized_kernels.iter().map(|it| (id(it.work), it.grid, it.occurrence)).collect();
        let (mut by_kind, mut occurrences) =
            (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, u32>::default());
        for (launch, index) in launches.iter().zip(0..) {
            let kernel = id(Work::Kernel(launch.kernel));
            let occurrence = occurrences.entry((kernel, launch.grid)).or_default();
            let has_size = !without_size.contains(&(kernel, launch.grid, *occurrence));
            by_kind.entry((kernel?, has_size)).or_default().push(index);
            *occurrence += 1;
        }
        Some(Self { launches, by_kind })
    }

    /// What their stacks add to the spans of a replay.
    pub(crate) fn span_bytes(&self) -> u32 {
        self.launches.iter().map(|launch| span_bytes(launch.code.as_ref())).fold(0, u32::saturating_add)
    }
}

/// Which of a graph's launches the kernels of one replay have been matched with.
struct Replay {
    graph: Arc<CapturedKernels>,
    /// For each kind, how many of its first launches are matched, and a bit for each of the next.
    matched: FxHashMap<Kind, (usize, u64)>,
}

impl Replay {
    fn of(graph: &Arc<CapturedKernels>) -> Self {
        Self { graph: Arc::clone(graph), matched: FxHashMap::default() }
    }

    fn next(&mut self, kernel: &'static KernelName, geometry: Option<Geometry>) -> Option<&CapturedLaunch> {
        let CapturedKernels { launches, by_kind } = &*self.graph;
        // Where HIP times a whole graph, no record has a size.
        let kind = (&*kernel.id, geometry.is_some() || !by_kind.contains_key(&(&*kernel.id, false)));
        let (first, bits) = self.matched.entry(kind).or_default();
        let next = by_kind.get(&kind)?.iter().skip(*first).take(LOOKAHEAD).enumerate();
        let mut unmatched = next
            .filter(|(bit, _)| *bits & 1 << bit == 0)
            .filter_map(|(bit, index)| Some((bit, launches.get(*index as usize)?)));
        let of_its_size =
            geometry.and_then(|it| unmatched.clone().find(|(_, launch)| launch.grid == { it.grid }));
        let (bit, launch) = of_its_size.or_else(|| unmatched.next())?;
        *bits |= 1 << bit;
        let done = bits.trailing_ones();
        (*first, *bits) = (*first + done as usize, bits.checked_shr(done).unwrap_or(0));
        Some(launch)
    }
}

/// The stacks of a call whose work is pending.
#[derive(Default)]
pub(crate) struct CallStacks {
    code: Option<Arc<Stack>>,
    ranges: Option<Arc<Stack>>,
    weight: u16,
    replay: Option<Box<Replay>>,
}

/// The parts of the stack of some GPU work, the innermost first.
#[derive(Clone, Copy)]
pub(crate) struct WorkStack<'a> {
    pub(crate) code: Option<&'a Arc<Stack>>,
    /// Those of a capture, and those of the call.
    pub(crate) ranges: [Option<&'a Arc<Stack>>; 2],
    pub(crate) weight: u16,
}

impl CallStacks {
    /// For work without a call, which is always timed.
    pub(crate) fn unknown() -> Self {
        Self { weight: 1, ..Self::default() }
    }

    /// The stack of the call's next piece of work.
    #[inline]
    pub(crate) fn next(
        &mut self,
        kernel: Option<&'static KernelName>,
        geometry: Option<Geometry>,
    ) -> WorkStack<'_> {
        let captured =
            self.replay.as_mut().zip(kernel).and_then(|(replay, kernel)| replay.next(kernel, geometry));
        WorkStack {
            code: captured.map_or(&self.code, |launch| &launch.code).as_ref(),
            ranges: [captured.and_then(|launch| launch.ranges.as_ref()), self.ranges.as_ref()],
            weight: self.weight,
        }
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::Symbol;

    use super::*;
    use crate::testing::*;

    #[test]
    fn a_replays_kernels_are_matched_by_name_then_by_size_and_then_by_order() {
        let metrics = output().metrics;
        let launch = |(name, size): (&str, u32)| CapturedLaunch {
            kernel: Symbol::new(name),
            grid: [size, 1, 1],
            code: Some(Arc::default()),
            ranges: None,
        };
        let mut captured = vec![("a", 1), ("b", 1), ("a", 2), ("a", 1)];
        captured.extend([("b", 3); 200]);
        let launches: Arc<[_]> = captured.into_iter().map(launch).collect();
        let contents = GraphContents { launches: Some(Arc::clone(&launches)), ..GraphContents::default() };
        let mut replay = Replay::of(&Arc::new(CapturedKernels::of(&contents, &metrics).unwrap()));
        let mut index_of = |name: &str, size: u32| {
            let kernel = metrics.name_of(Work::Kernel(Symbol::new(name))).unwrap();
            let found = replay
                .next(kernel, Some(Geometry { grid: [size, 1, 1], workgroup: [1; 3], shared_bytes: 0 }))?;
            launches.iter().position(|it| std::ptr::eq(it, found))
        };
        let ran = [("a.kd", 2), ("b", 9), ("a", 1), ("a", 1), ("a", 1), ("c", 1)];
        assert_eq!(
            ran.map(|(name, size)| index_of(name, size)),
            [Some(2), Some(1), Some(0), Some(3), None, None]
        );
        assert!((0..200).map(|_| index_of("b", 3)).eq((4..204).map(Some)));
    }
}
