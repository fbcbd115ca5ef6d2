//! Lays a summary out for the terminal.

use std::path::PathBuf;

use super::summary::Summary;
use super::tally::{KernelId, Work};
use crate::text::Align::{Left, Right};
use crate::text::{self, Page, Table, units};

const MOST_PROCESSES: usize = 16;
const MOST_KERNELS: usize = 15;
const MOST_FAILURES: usize = 10;
/// Stands for what metrics merged into their overflow series.
const OVERFLOW: &str = "(past the series limit)";

pub fn show(summary: &Summary, torn: &[PathBuf], page: &mut Page) {
    processes(summary, page);
    page.section("GPUs", &gpus(summary));
    page.section("Kernels", &kernels(summary));
    page.section("Copies", &copies(summary));
    failures(summary, page);
    page.section("Records", &text::account(&summary.records));
    let notes = notes(summary, torn);
    if !notes.is_empty() {
        page.gap();
        notes.iter().for_each(|note| page.note(note));
    }
}

fn processes(summary: &Summary, page: &mut Page) {
    let mut table =
        Table::new([("service", Left), ("pid", Right), ("host", Left), ("traced", Right), ("spans", Right)]);
    for process in summary.processes.iter().take(MOST_PROCESSES) {
        table.row([
            process.service.clone(),
            optional(process.id.pid),
            process.id.host.clone(),
            units::seconds(process.seconds),
            units::count(process.spans as f64),
        ]);
    }
    page.section("Processes", &table);
    mention_rest(page, summary.processes.len(), MOST_PROCESSES);
}

fn gpus(summary: &Summary) -> Table {
    let several_hosts = summary.gpus.windows(2).any(|pair| pair[0].id.host != pair[1].id.host);
    let mut table = Table::new([
        ("host", Left),
        ("gpu", Right),
        ("model", Left),
        ("arch", Left),
        ("id", Left),
        ("busy", Right),
        ("share", Right),
        ("", Left),
    ]);
    for gpu in &summary.gpus {
        let share = ratio(gpu.busy_seconds, gpu.traced_seconds);
        table.row([
            if several_hosts { gpu.id.host.clone() } else { String::new() },
            optional(gpu.facts.index),
            gpu.facts.model.clone(),
            gpu.facts.arch.clone(),
            gpu.id.id.clone(),
            mark(gpu.estimated, units::seconds(gpu.busy_seconds)),
            mark(gpu.estimated, units::percent(share)),
            units::bar(share),
        ]);
    }
    table
}

fn kernels(summary: &Summary) -> Table {
    let mut table = Table::new([
        ("kernel", Left),
        ("calls", Right),
        ("total", Right),
        ("mean", Right),
        ("share", Right),
        ("", Left),
    ]);
    let mut ranked: Vec<_> = summary.kernels.iter().collect();
    ranked.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds).then(b.count.total_cmp(&a.count)));
    let sum = |kernels: &[(&KernelId, &Work)]| {
        let mut sum = Work::default();
        kernels.iter().for_each(|(_, work)| sum += **work);
        sum
    };
    let all = sum(&ranked);
    let mut row = |name: String, work: Work| {
        let share = ratio(work.seconds, all.seconds);
        table.row([
            name,
            units::count(work.count),
            timed(work, units::seconds(work.seconds)),
            timed(work, units::seconds(ratio(work.seconds, work.count))),
            timed(Work { estimated: all.estimated, ..work }, units::percent(share)),
            units::bar(share),
        ]);
    };
    // One more kernel takes no more room than the line that would stand for it.
    let (top, rest) =
        ranked.split_at(if ranked.len() > MOST_KERNELS + 1 { MOST_KERNELS } else { ranked.len() });
    for (kernel, work) in top {
        let has_namesake = top.iter().any(|(other, _)| other.name == kernel.name && other.id != kernel.id);
        row(
            if has_namesake { format!("{} [{:.8}]", kernel.name, kernel.id) } else { named(&kernel.name) },
            **work,
        );
    }
    if !rest.is_empty() {
        row(format!("({} more)", units::count(rest.len() as f64)), sum(rest));
    }
    table
}

fn copies(summary: &Summary) -> Table {
    let mut table = Table::new([
        ("direction", Left),
        ("count", Right),
        ("bytes", Right),
        ("time", Right),
        ("rate", Right),
    ]);
    for (direction, &work) in &summary.copies {
        let rate = format!("{}/s", units::bytes(ratio(work.bytes, work.seconds)));
        table.row([
            named(direction),
            timed(work, units::count(work.count)),
            units::bytes(work.bytes),
            timed(work, units::seconds(work.seconds)),
            if work.seconds > 0.0 { timed(work, rate) } else { "-".to_owned() },
        ]);
    }
    table
}

fn failures(summary: &Summary, page: &mut Page) {
    let mut table = Table::new([("function", Left), ("error", Left), ("calls", Right)]);
    let mut ranked: Vec<_> = summary.failures.iter().filter(|(_, work)| work.count > 0.0).collect();
    ranked.sort_by(|(_, a), (_, b)| b.count.total_cmp(&a.count));
    for ((function, error), work) in ranked.iter().take(MOST_FAILURES) {
        table.row([named(function), error.clone(), units::count(work.count)]);
    }
    page.section("Failed calls", &table);
    mention_rest(page, ranked.len(), MOST_FAILURES);
}

fn notes(summary: &Summary, torn: &[PathBuf]) -> Vec<String> {
    let mut notes = Vec::new();
    if summary.processes.is_empty() {
        notes.push("The files hold no spans or metrics.".to_owned());
    } else if summary.gpus.is_empty() && summary.kernels.is_empty() && summary.copies.is_empty() {
        notes.push("No GPU work was recorded.".to_owned());
    }
    let mut work = summary.kernels.values().chain(summary.copies.values());
    if work.any(|work| work.estimated) || summary.gpus.iter().any(|gpu| gpu.estimated) {
        notes.push(
            "~ marks an estimate: the spans are only a sample, so totals come from the metrics.".to_owned(),
        );
    }
    let spans_only = summary.processes.iter().filter(|process| process.spans_only).count();
    if spans_only > 0 {
        let all = summary.processes.len();
        notes.push(format!(
            "{spans_only} of {all} processes lack metrics, so only their exported spans are counted."
        ));
    }
    notes.extend(
        torn.iter()
            .map(|path| format!("The last line of {} is incomplete, and was left out.", path.display())),
    );
    notes
}

fn mention_rest(page: &mut Page, all: usize, shown: usize) {
    if all > shown {
        page.line(&format!("({} more)", units::count((all - shown) as f64)));
    }
}

/// A figure that rests on timing, of which a sample may hold none.
fn timed(work: Work, figure: String) -> String {
    if work.estimated && work.seconds == 0.0 { "-".to_owned() } else { mark(work.estimated, figure) }
}

fn mark(estimated: bool, figure: String) -> String {
    if estimated { format!("~{figure}") } else { figure }
}

fn named(name: &str) -> String {
    if name.is_empty() { OVERFLOW } else { name }.to_owned()
}

fn optional(number: Option<u64>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
