//! Counts the application's API input that could not be used. It works before the bridge has started.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_model::{CounterKey, Record, Repair};

const KINDS: [Repair; 5] = [
    Repair::ContextOverflow,
    Repair::RangeOverflow,
    Repair::LinkOverflow,
    Repair::RequestOverflow,
    Repair::Unbalanced,
];

static COUNTS: [AtomicU64; KINDS.len()] = [const { AtomicU64::new(0) }; KINDS.len()];

#[cold]
pub fn count(repair: Repair, amount: usize) {
    if let Some((_, count)) = KINDS.iter().zip(&COUNTS).find(|(kind, _)| **kind == repair) {
        count.fetch_add(amount as u64, Relaxed);
    }
}

/// The counts since the previous call.
pub fn take() -> impl Iterator<Item = Record> {
    let counts = KINDS.into_iter().zip(&COUNTS).map(|(kind, count)| (kind, count.swap(0, Relaxed)));
    counts
        .filter(|(_, amount)| *amount > 0)
        .map(|(kind, amount)| Record::Count(CounterKey::Repaired(kind), amount))
}
