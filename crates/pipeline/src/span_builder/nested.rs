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

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn take(&mut self, thread: u32) -> Vec<Call> {
        self.0.extract_if(.., |it| it.thread == thread).collect()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn calls_past_the_limit_are_not_held() {
        let mut nested = NestedCalls::default();
        let held = (2..10 * MAX_NESTED)
            .filter(|it| nested.hold(&Call { enclosing: Some(id(1)), ..launch(*it) }))
            .count();
        assert_eq!((held, nested.take(2).len(), nested.take(1).len()), (MAX_NESTED, 0, MAX_NESTED));
    }

    #[test]
    fn a_call_goes_under_its_enclosing_call_or_beside_it_if_that_never_came() {
        let mut out = output();
        let inner = [(2, 1), (3, 2), (4, 9)]
            .map(|(it, within)| (Call { enclosing: Some(id(within)), ..launch(it) }, Size::one(SPAN_BYTES)));
        let mut whole = out.traces.place(
            &out.clock.call_info(1, (NOW, NOW), Export::Forced),
            None,
            Size::one(SPAN_BYTES).times(4),
        );
        let (shares, ids) = (NestedCalls::share(id(1), &mut whole, &inner, &out.traces.ids), &out.traces.ids);
        let parents: Vec<_> = shares.iter().map(|it| it.place.parent).collect();
        assert_eq!(parents, [ids.of_call(id(1)), ids.of_call(id(2)), whole.place.parent]);
        assert!(shares.iter().chain([&whole]).all(|it| it.granted.spans == 1));
    }
}
