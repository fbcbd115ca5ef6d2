//! Lays a summary out for the terminal.

mod breakdown;
mod causes;
mod domains;
mod ranks;

use crate::last_launches::Death;
use crate::summary::Summary;
use crate::text::{Page, Table, units};
use crate::work::ratio;
use crate::{findings, text};

const MAX_PROCESSES: usize = 16;
const MAX_GPUS: usize = 16;
const MAX_FAILURES: usize = 10;
const MAX_DEATHS: usize = 4;
const MAX_THREADS: usize = 4;
const MAX_LAUNCHES: usize = 8;
/// The name that is shown for the overflow series.
pub const OVERFLOW: &str = "(past the series limit)";

pub fn show(summary: &Summary, page: &mut Page) {
    causes::slowest(summary, page);
    processes(summary, page);
    gpus(summary, page);
    causes::idle(summary, page);
    causes::inferred_steps(summary, page);
    domains::show(summary, page);
    breakdown::show(&summary.breakdown, page);
    failures(summary, page);
    ranks::show(summary, page);
    deaths(&summary.deaths, page);
    page.section("Records", &text::record_counts(&summary.records));
    // The findings come last, so that they stay on the screen.
    let findings = findings::findings(summary);
    if !findings.is_empty() {
        page.heading("Findings");
        findings.iter().for_each(|finding| page.paragraph(&finding.text));
    }
    let caveats = findings::caveats(summary);
    if !caveats.is_empty() {
        page.gap();
        caveats.iter().for_each(|note| page.note(note));
    }
}

fn processes(summary: &Summary, page: &mut Page) {
    let mut table = Table::new(&["service", ">rank", ">pid", "host", ">traced", ">spans"]);
    for process in summary.processes.iter().take(MAX_PROCESSES) {
        table.row([
            process.service.clone(),
            optional(process.id.rank),
            optional(process.id.pid),
            process.id.host.clone(),
            units::seconds(process.traced_seconds),
            units::count(process.spans as f64),
        ]);
    }
    page.section("Processes", &table);
    mention_rest(page, summary.processes.len(), MAX_PROCESSES);
}

fn gpus(summary: &Summary, page: &mut Page) {
    let several_hosts = summary.gpus.windows(2).any(|pair| pair[0].host != pair[1].host);
    let mut table = Table::new(&["host", ">gpu", "model", "arch", "id", ">busy", ">share", ""]);
    for gpu in summary.gpus.iter().take(MAX_GPUS) {
        let share = ratio(gpu.busy_seconds, gpu.traced_seconds);
        table.row([
            if several_hosts { gpu.host.clone() } else { String::new() },
            optional(gpu.index),
            gpu.model.clone(),
            gpu.arch.clone(),
            gpu.id.clone(),
            mark(gpu.estimated, units::seconds(gpu.busy_seconds)),
            mark(gpu.estimated, units::percent(share)),
            units::bar(share),
        ]);
    }
    page.section("GPUs", &table);
    mention_rest(page, summary.gpus.len(), MAX_GPUS);
}

fn failures(summary: &Summary, page: &mut Page) {
    let mut table = Table::new(&["function", "error", ">calls"]);
    for failure in summary.failed_calls.iter().take(MAX_FAILURES) {
        table.row([named(&failure.function), failure.error.clone(), units::count(failure.calls as f64)]);
    }
    page.section("Failed calls", &table);
    mention_rest(page, summary.failed_calls.len(), MAX_FAILURES);
}

/// The rows to show, and the rest. One more row takes no more room than the line that would stand for it.
fn split_top<T>(rows: &[T], max: usize) -> (&[T], &[T]) {
    rows.split_at(if rows.len() > max + 1 { max } else { rows.len() })
}

pub fn mention_rest(page: &mut Page, all: usize, shown: usize) {
    if all > shown {
        page.line(&format!("({} more)", units::count((all - shown) as f64)));
    }
}

fn mark(estimated: bool, figure: String) -> String {
    if estimated { format!("~{figure}") } else { figure }
}

fn named(name: &str) -> String {
    if name.is_empty() { OVERFLOW } else { name }.to_owned()
}

fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The last launches of processes that died with work under way.
fn deaths(deaths: &[Death], page: &mut Page) {
    for death in deaths.iter().filter(|death| death.was_busy()).take(MAX_DEATHS) {
        let mut table = Table::new(&[">thread", ">device", ">stream", "work", ""]);
        let busy: Vec<_> = death.threads.iter().filter(|thread| thread.was_busy()).collect();
        for thread in busy.iter().take(MAX_THREADS) {
            let id = thread.thread.to_string();
            let mut row = |device, stream, work: &str, state: &str| {
                table.row([id.clone(), optional(device), optional(stream), work.into(), state.into()]);
            };
            if thread.launches.iter().rev().skip(MAX_LAUNCHES).any(|launch| !launch.finished) {
                row(None, None, "(earlier work)", "not waited for");
            }
            for launch in thread.launches.iter().rev().take(MAX_LAUNCHES).rev() {
                let state = if launch.finished { "finished" } else { "not waited for" };
                row(launch.device, launch.stream, &launch.name, state);
            }
            thread.call.iter().for_each(|call| row(None, None, call, "did not return"));
        }
        page.section(&format!("Last launches of {}", findings::named(&death.service, &death.id)), &table);
        mention_rest(page, busy.len(), MAX_THREADS);
    }
}
