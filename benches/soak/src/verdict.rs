//! What must hold of a soak.

use rocm_otel_harness::Footprint;

use crate::soak::{Outcome, Round};

const MIN_KERNELS: u64 = 30_000_000;
/// Over half the run, this is less than a byte for each kernel.
const LEVEL_MEBIBYTES: f64 = 12.0;
const MAX_MESSAGES: usize = 8;

/// Whether each check holds, and its figures.
pub fn checks(Outcome { rounds, arrivals, executed, calls, messages }: &Outcome) -> Vec<(bool, String)> {
    let (first, second) = rounds.split_at(rounds.len() / 2);
    let level = |what: &str, slack: f64, read: fn(&Footprint) -> f64| {
        let max = |rounds: &[Round]| {
            rounds.iter().flat_map(|round| [read(&round.flooded), read(&round.recovered)]).fold(0.0, f64::max)
        };
        let (before, after) = (max(first), max(second));
        (
            after <= before + slack,
            format!("{what}: at most {before:.0} in the first half, {after:.0} in the second"),
        )
    };
    let counts = arrivals.record_counts();
    let balance = |span_type: &str, issued: u64| {
        let outcomes =
            ["exported", "folded", "skipped", "lost"].map(|outcome| counts.get(span_type, outcome));
        let what =
            format!("{issued} {span_type} records are exported, folded, skipped or lost: {outcomes:?}");
        (outcomes.iter().sum::<u64>() == issued, what)
    };
    let equal = |what: &str, own: u64, truth: u64| (own == truth, format!("{what}: {own} against {truth}"));
    let launches = arrivals.metrics.total("rocm.kernel.launches", &[]) as u64;
    let spans = format!("exported spans against those received, besides {} repeats", arrivals.repeats);
    vec![
        (*executed >= MIN_KERNELS, format!("the ledger has {executed} kernels")),
        level("MiB of anonymous memory", LEVEL_MEBIBYTES, |it| it.mebibytes),
        level("threads", 0.0, |it| it.threads as f64),
        level("descriptors", 0.0, |it| it.descriptors as f64),
        balance("kernel", *executed),
        balance("api", *calls),
        equal("rocm.kernel.launches against the ledger", launches, *executed),
        equal("exported kernels against those received", counts.get("kernel", "exported"), arrivals.kernels),
        equal(&spans, counts.total("exported"), arrivals.spans()),
        (rounds.iter().all(|round| round.lost_by_default == 0), "the default settings lost nothing".into()),
        (rounds.iter().all(|round| round.lost_in_flood > 0), "each flood overflowed the queue".into()),
        (messages.len() <= MAX_MESSAGES, format!("{} messages:\n{}", messages.len(), messages.join("\n"))),
    ]
}
