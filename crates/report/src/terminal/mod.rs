//! Lays a summary out for the terminal.

mod deaths;
mod domains;
mod ranks;

use crate::summary::Summary;
use crate::text::{Page, Table, units};
use crate::work::ratio;
use crate::{findings, text};

const MAX_PROCESSES: usize = 16;
const MAX_GPUS: usize = 16;
const MAX_FAILURES: usize = 10;
/// The name that is shown for the overflow series.
const OVERFLOW: &str = "(past the series limit)";

pub fn show(summary: &Summary, page: &mut Page) {
    processes(summary, page);
    gpus(summary, page);
    domains::show(&summary.domains, page);
    failures(summary, page);
    ranks::show(summary, page);
    deaths::show(&summary.deaths, page);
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

fn mention_rest(page: &mut Page, all: usize, shown: usize) {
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
