//! Calls that were made within another call. They return first, and wait because the outer call decides their trace.

use rocm_otel_model::{Call, CorrelationId, Export};
use rustc_hash::FxHashSet;

use crate::ids::Ids;
use crate::size::{SPAN_BYTES, Size};
use crate::spans::{Place, Placement};

/// Over all threads.
const MAX_NESTED: usize = 4_096;

#[derive(Default)]
pub(crate) struct NestedCalls(Vec<Call>);

impl NestedCalls {
    /// Keeps `call` if it is nested and exported, and there is room. Says whether it did.
    pub(crate) fn hold(&mut self, call: &Call) -> bool {
        let waits = call.enclosing.is_some() && call.export != Export::No && self.0.len() < MAX_NESTED;
        waits.then(|| self.0.push(*call)).is_some()
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, thread: u32) -> Vec<Call> {
        if self.0.is_empty() { Vec::new() } else { self.0.extract_if(.., |it| it.thread == thread).collect() }
    }

    /// Gives up on the enclosing call of the latest one.
    pub(crate) fn pop_orphan(&mut self) -> Option<Call> {
        self.0.pop().map(|call| Call { enclosing: None, ..call })
    }

    /// Splits a placement for each `inner` call, of its size, off that of the `outer` call.
    pub(crate) fn share(
        outer: CorrelationId,
        whole: &mut Placement,
        inner: &[(Call, Size)],
        ids: &Ids,
    ) -> Vec<Placement> {
        // The calls become spans whatever happens, so their work gets only the room that they leave.
        let one = Size::one(SPAN_BYTES);
        let mut for_calls = whole.granted.take(one.times(inner.len() as u32 + 1));
        // An enclosing call may never have come, as when its thread exited in it.
        let known: FxHashSet<_> = inner.iter().map(|(call, _)| call.id).chain([outer]).collect();
        let share = |(call, size): &(Call, Size)| {
            let enclosing = call.enclosing.filter(|id| known.contains(id) && !whole.folded);
            let parent = enclosing.map_or(whole.place.parent, |id| ids.of_call(id));
            let granted = for_calls.take(one) + whole.granted.take(size.less(one));
            Placement { place: Place { parent, ..whole.place.clone() }, granted, folded: whole.folded }
        };
        let shares = inner.iter().map(share).collect();
        whole.granted = whole.granted + for_calls;
        shares
    }
}
