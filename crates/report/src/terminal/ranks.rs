//! The tables of communicators and hangs.

use super::{mention_rest, optional};
use crate::findings;
use crate::ranks::Communicator;
use crate::summary::Summary;
use crate::text::{Page, Table, units};
use crate::work::ratio;

const MAX_COMMUNICATORS: usize = 6;
const MAX_RANKS: usize = 5;
const MAX_HANGS: usize = 8;
const LAST_KERNELS: usize = 3;

pub fn show(summary: &Summary, page: &mut Page) {
    let communicators = &summary.ranks.communicators;
    communicators.iter().take(MAX_COMMUNICATORS).for_each(|it| communicator(summary, it, page));
    if communicators.len() > MAX_COMMUNICATORS {
        page.gap();
        let rest = units::count((communicators.len() - MAX_COMMUNICATORS) as f64);
        page.note(&format!("--json and the page have the other communicators: {rest}."));
    }
    hangs(summary, page);
}

fn communicator(summary: &Summary, communicator: &Communicator, page: &mut Page) {
    let Communicator { id, size, arrivals, operations, .. } = communicator;
    page.heading(&format!("Communicator {id}, of size {}", units::count(f64::from(*size))));
    let mut table = Table::new(&["over all ranks", ">calls", ">bytes", ">gpu time"]);
    for operation in operations {
        table.row([
            operation.operation.clone(),
            units::count(operation.calls as f64),
            units::bytes(operation.bytes as f64),
            units::seconds(operation.gpu_seconds),
        ]);
    }
    page.table(&table);

    let mut late: Vec<_> = arrivals.ranks.iter().filter(|rank| rank.last > 0).collect();
    let is_straggler = |rank: u32| arrivals.stragglers.contains(&rank);
    late.sort_by(|a, b| {
        is_straggler(b.rank).cmp(&is_straggler(a.rank)).then(b.cost_seconds.total_cmp(&a.cost_seconds))
    });
    if !late.is_empty() && !operations.is_empty() {
        page.gap();
    }
    let mut table =
        Table::new(&[">rank", "process", ">came last", ">share", ">cost to each other rank", ">to all", ""]);
    for rank in late.iter().take(MAX_RANKS) {
        table.row([
            rank.rank.to_string(),
            findings::process(&summary.processes[rank.process]),
            format!("{} of {}", units::count(rank.last as f64), units::count(arrivals.compared as f64)),
            units::percent(ratio(rank.last as f64, arrivals.compared as f64)),
            units::seconds(rank.delay_seconds),
            units::seconds(rank.cost_seconds),
            if is_straggler(rank.rank) { "straggler" } else { "" }.to_owned(),
        ]);
    }
    page.table(&table);
    mention_rest(page, late.len(), MAX_RANKS);
    if let Some(reason) = findings::no_straggler_reason(communicator) {
        page.line(reason);
    }
}

fn hangs(summary: &Summary, page: &mut Page) {
    let hangs = &summary.ranks.hangs;
    let mut table = Table::new(&[
        "process",
        ">rank",
        "hang",
        "collective",
        ">stream",
        ">at least",
        "ended",
        "last kernels",
    ]);
    for hang in hangs.iter().take(MAX_HANGS) {
        table.row([
            findings::process(&summary.processes[hang.process]),
            optional(hang.rank),
            hang.name.clone(),
            format!("{} {}", optional(hang.operation.as_ref()), optional(hang.sequence)).trim().to_owned(),
            optional(hang.stream),
            units::seconds(hang.seconds),
            if hang.ended { "yes" } else { "no" }.to_owned(),
            hang.last_kernels[hang.last_kernels.len().saturating_sub(LAST_KERNELS)..].join(", "),
        ]);
    }
    page.section("Hangs", &table);
    mention_rest(page, hangs.len(), MAX_HANGS);
}
