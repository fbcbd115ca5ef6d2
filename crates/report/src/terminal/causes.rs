//! The tables of slow steps and requests, of inferred steps, and of idle time.

use super::{domains, mention_rest, optional};
use crate::findings;
use crate::summary::Summary;
use crate::text::{Page, Table, units};
use crate::work::ratio;

const MAX_SLOW: usize = 10;
const MAX_INFERRED: usize = 8;
const MAX_GPUS: usize = 4;
const MAX_GAPS: usize = 3;

pub fn slowest(summary: &Summary, page: &mut Page) {
    let mut table =
        Table::new(&["name", ">number", "process", ">time", ">excess", "cause", "detail", "trace"]);
    for unit in summary.slow.slowest.iter().take(MAX_SLOW) {
        table.row([
            if unit.inferred { format!("{} (inferred)", unit.name) } else { unit.name.clone() },
            optional(unit.number),
            process(summary, unit.process),
            units::seconds(unit.seconds),
            units::seconds(unit.excess_seconds),
            unit.cause.clone(),
            optional(unit.detail.as_ref()),
            optional(unit.trace_id.as_ref()),
        ]);
    }
    page.section("Slowest steps and requests", &table);
    mention_rest(page, summary.slow.slow_count as usize, MAX_SLOW);
}

pub fn inferred_steps(summary: &Summary, page: &mut Page) {
    let (steps, mut table) = (&summary.slow.inferred_steps, domains::empty_table("step"));
    for it in steps.iter().take(MAX_INFERRED) {
        table.row(domains::row(it.name.clone(), &it.statistics, None, false));
    }
    page.section("Inferred steps (repeated work among the exported spans)", &table);
    mention_rest(page, steps.len(), MAX_INFERRED);
}

pub fn idle(summary: &Summary, page: &mut Page) {
    let mut shares = Table::new(&[">gpu", "process", "activity", ">idle", ">share", ""]);
    let mut gaps = Table::new(&[">gpu", "process", ">at", ">idle", "mostly", "after", "until"]);
    let explained: Vec<_> = summary.idle.iter().filter(|it| it.is_explained()).collect();
    for idle in explained.iter().take(MAX_GPUS) {
        let gpu = &summary.gpus[idle.gpu];
        let place = [gpu.index.map_or(gpu.id.clone(), |it| it.to_string()), process(summary, idle.process)];
        for it in &idle.activities {
            let share = ratio(it.seconds, idle.seconds);
            let cells =
                [it.title.into(), units::seconds(it.seconds), units::percent(share), units::bar(share)];
            shares.row(place.clone().into_iter().chain(cells));
        }
        for gap in idle.gaps.iter().take(MAX_GAPS) {
            let cells = [
                units::seconds(gap.start_seconds),
                units::seconds(gap.seconds),
                gap.call.clone().unwrap_or_else(|| gap.activity.title().into()),
                optional(gap.after.as_ref()),
                optional(gap.before.as_ref()),
            ];
            gaps.row(place.clone().into_iter().chain(cells));
        }
    }
    page.section("Idle time", &shares);
    mention_rest(page, explained.len(), MAX_GPUS);
    page.section("Longest idle gaps", &gaps);
}

/// Empty if there is only one.
fn process(summary: &Summary, index: usize) -> String {
    let it = &summary.processes[index];
    if summary.processes.len() > 1 { findings::named(&it.service, &it.id) } else { String::new() }
}
