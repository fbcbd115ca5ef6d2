//! Makes one operation of each copy or fill, as HIP's tracer does. The SDK reports the pieces that HIP splits it
//! into, which are kernels and transfers. They may arrive before the call returns, and only then is their number
//! known.

use std::sync::Mutex;

use rocm_otel_model::{CorrelationId, Operation, SECOND};
use rustc_hash::FxHashMap;

use crate::domains::hip::packets::Transfer;
use crate::os::guard::lock;

/// Far more than a GPU's queues hold. Only pieces that never come could add up to it.
const MAX_OPEN: usize = 65_536;
/// A call's pieces follow each other closely. One that ROCr refused, and that HIP did in another way, never arrives.
const MAX_PAUSE: u64 = SECOND / 4;

#[derive(Default)]
struct Open {
    /// Set when the call returns: the number of pieces, and the whole transfer if the call succeeded.
    whole: Option<(u32, Option<Transfer>)>,
    pieces: u32,
    times: Option<(u64, u64)>,
    queue: Option<u32>,
}

#[derive(Default)]
pub struct Transfers(Mutex<FxHashMap<CorrelationId, Open>>);

impl Transfers {
    /// A timed call has returned, after submitting this many `pieces`.
    pub fn returned(
        &self,
        call: CorrelationId,
        pieces: u32,
        transfer: Option<Transfer>,
    ) -> Option<Operation> {
        self.change(call, |open| open.whole = Some((pieces, transfer)))
    }

    /// Adds a piece. `None` counts a packet that was attributed to the call, but turned out to be another call's.
    pub fn add(&self, call: CorrelationId, piece: Option<&Operation>) -> Option<Operation> {
        self.change(call, |open| {
            open.pieces += 1;
            let Some(piece) = piece else { return };
            let (start, end) = open.times.unwrap_or((piece.start, piece.end));
            open.times = Some((start.min(piece.start), end.max(piece.end)));
            open.queue = open.queue.or(Some(piece.queue).filter(|queue| *queue != Operation::NO_QUEUE));
        })
    }

    /// Applies `change`, and returns the operation if that completes it.
    fn change(&self, call: CorrelationId, change: impl FnOnce(&mut Open)) -> Option<Operation> {
        let mut all = lock(&self.0);
        if all.len() >= MAX_OPEN {
            // Each is counted as lost when its call stops waiting for it.
            all.clear();
        }
        let open = all.entry(call).or_default();
        change(open);
        open.whole.filter(|(pieces, _)| open.pieces >= *pieces)?;
        all.remove(&call)?.operation(call)
    }

    /// The operations that have some pieces, and by `now` have waited long enough for the rest.
    pub fn overdue(&self, now: u64) -> Vec<Operation> {
        let is_overdue = |_: &CorrelationId, open: &mut Open| {
            open.whole.and(open.times).is_some_and(|(_, end)| now.saturating_sub(end) >= MAX_PAUSE)
        };
        lock(&self.0).extract_if(is_overdue).filter_map(|(call, open)| open.operation(call)).collect()
    }
}

impl Open {
    fn operation(self, call: CorrelationId) -> Option<Operation> {
        let Transfer { work, device, times } = self.whole?.1?;
        let (times, queue) = (self.times.unwrap_or(times), self.queue.unwrap_or(Operation::NO_QUEUE));
        Some(Operation { call: Some(call), ..Operation::new(work, device, queue, times) })
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::{Device, Work};

    use super::*;

    const CALL: CorrelationId = CorrelationId::MIN;
    const FILL: Transfer =
        Transfer { work: Work::Fill { bytes: Some(9) }, device: Device::Ordinal(0), times: (1, 2) };

    fn piece(start: u64, end: u64) -> Operation {
        Operation::new(Work::Fill { bytes: None }, Device::Node(1), 3, (start, end))
    }

    #[test]
    fn pieces_make_one_operation_whenever_their_call_returns() {
        for before in 0..=3 {
            let (transfers, pieces) = (Transfers::default(), [piece(30, 40), piece(10, 20), piece(50, 60)]);
            let mut made: Vec<_> =
                pieces.iter().take(before).filter_map(|it| transfers.add(CALL, Some(it))).collect();
            made.extend(transfers.returned(CALL, 3, Some(FILL)));
            made.extend(pieces.iter().skip(before).filter_map(|it| transfers.add(CALL, Some(it))));
            let made: Vec<_> = made.iter().map(|it| (it.work, it.start, it.end)).collect();
            assert_eq!(made, [(FILL.work, 10, 60)], "{before} came first");
            assert!(lock(&transfers.0).is_empty());
        }
    }

    #[test]
    fn a_piece_that_never_comes_holds_the_rest_back_only_for_a_while() {
        let transfers = Transfers::default();
        assert!(transfers.returned(CALL, 2, Some(FILL)).is_none() && transfers.overdue(SECOND).is_empty());
        assert!(transfers.add(CALL, Some(&piece(10, 20))).is_none() && transfers.overdue(30).is_empty());
        assert!(matches!(transfers.overdue(SECOND)[..], [Operation { start: 10, end: 20, .. }]));
    }

    #[test]
    fn calls_whose_pieces_never_come_leave_room_for_later_ones() {
        let transfers = Transfers::default();
        for call in (2..10 * MAX_OPEN as u64).filter_map(CorrelationId::new) {
            assert!(transfers.returned(call, 1, Some(FILL)).is_none());
        }
        assert!(lock(&transfers.0).len() <= MAX_OPEN && transfers.returned(CALL, 1, Some(FILL)).is_none());
        assert!(matches!(transfers.add(CALL, Some(&piece(10, 20))), Some(Operation { start: 10, .. })));
    }

    #[test]
    fn what_the_cpu_did_has_its_calls_times_and_a_failed_call_leaves_nothing() {
        let transfers = Transfers::default();
        assert_eq!(transfers.returned(CALL, 0, Some(FILL)).map(|it| (it.start, it.end)), Some(FILL.times));
        assert!(transfers.returned(CALL, 1, None).or(transfers.add(CALL, Some(&piece(1, 2)))).is_none());
        assert!(lock(&transfers.0).is_empty());
    }
}
