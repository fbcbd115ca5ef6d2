//! The tables of statistics: one of the domains, and one for each.

use itertools::Itertools;

use super::{mark, named, split_top};
use crate::breakdown::Breakdown;
use crate::domains::Domain;
use crate::summary::Summary;
use crate::text::{Page, Table, units};
use crate::totals::{DomainStatistics, Entry};
use crate::work::{GpuTime, Statistics, Work, ratio};

const MAX_KERNELS: usize = 15;
const MAX_OTHERS: usize = 8;

pub fn show(Summary { domains, breakdown, .. }: &Summary, page: &mut Page) {
    if domains.len() > 1 {
        let estimated = domains.iter().any(|it| it.statistics.estimated);
        let mut table = empty_table("domain");
        for it in domains {
            table.row(row(it.domain.titles().0.to_owned(), &it.statistics, None, estimated));
        }
        page.section("Domains", &table);
    }
    // Fills all have one name.
    for domain in domains.iter().filter(|it| it.domain != Domain::Fill || domains.len() == 1) {
        let heading = domain.domain.titles().0;
        let (table, suffix) = if domain.domain == Domain::Range && breakdown.ranges.in_any > 0.0 {
            (ranges(domain, breakdown), " (calls and host times only of those exported)")
        } else {
            (entries(domain), " (only those exported)")
        };
        page.section(&format!("{heading}{}", if domain.partial { suffix } else { "" }), &table);
    }
}

fn entries(domain: &DomainStatistics) -> Table {
    let DomainStatistics { domain, statistics: whole, entries, .. } = domain;
    let mut table = empty_table(domain.titles().1);
    let max = if *domain == Domain::Kernel { MAX_KERNELS } else { MAX_OTHERS };
    let (top, rest) = split_top(entries, max);
    for entry in top {
        let is_ambiguous = top.iter().any(|other| other.name == entry.name && other.id != entry.id);
        let name =
            if is_ambiguous { format!("{} [{:.8}]", entry.name, entry.id) } else { named(&entry.name) };
        table.row(row(name, &entry.statistics, Some(*domain), whole.estimated));
    }
    if !rest.is_empty() {
        let sum: Work = rest.iter().map(|entry| entry.statistics.work).sum();
        let gpu = (*domain == Domain::Step).then(|| GpuTime::of(sum.gpu_nanoseconds, 0.0, sum.estimated));
        let name = format!("({} more)", units::count(rest.len() as f64));
        table.row(row(
            name,
            &Statistics { gpu, ..Statistics::of(sum, whole.work) },
            Some(*domain),
            whole.estimated,
        ));
    }
    table
}

/// Ranges by their GPU time. The host only queues a range's work, so its own time there says little of the cost.
fn ranges(domain: &DomainStatistics, breakdown: &Breakdown) -> Table {
    let mut table =
        Table::new(&["range", ">calls", ">host time", ">mean", ">min", ">max", ">gpu time", ">share", ""]);
    let mut add = |host: [String; 6], nanoseconds: Option<f64>| {
        let gpu = nanoseconds.map(|nanoseconds| {
            let share = ratio(nanoseconds, breakdown.total.nanoseconds);
            let figures = [units::seconds(nanoseconds / 1e9), units::percent(share)];
            let [time, percent] = figures.map(|figure| mark(breakdown.estimated, figure));
            [time, percent, units::bar(share)]
        });
        table.row(host.into_iter().chain(gpu.unwrap_or_default()));
    };
    let only =
        |name: String| std::array::from_fn(|index| if index == 0 { name.clone() } else { String::new() });
    let gpu_time = |entry: &Entry| entry.statistics.work.gpu_nanoseconds.unwrap_or(0.0);
    let entries = domain.entries.iter().sorted_by(|a, b| gpu_time(b).total_cmp(&gpu_time(a))).collect_vec();
    let (top, rest) = split_top(&entries, MAX_OTHERS);
    for entry in top {
        let [name, calls, total, mean, min, max, ..] =
            row(named(&entry.name), &entry.statistics, None, false);
        add([name, calls, total, mean, min, max], Some(gpu_time(entry)));
    }
    // Ranges nest, so a sum of the rest would count work twice.
    if !rest.is_empty() {
        add(only(format!("({} more)", units::count(rest.len() as f64))), None);
    }
    let outside = breakdown.total.nanoseconds - breakdown.ranges.in_any;
    if outside >= 1.0 {
        add(only("(no range)".to_owned()), Some(outside));
    }
    table
}

pub fn empty_table(subject: &str) -> Table {
    Table::new(&[
        subject,
        ">calls",
        ">total",
        ">mean",
        ">min",
        ">max",
        ">bytes",
        ">rate",
        ">gpu time",
        ">share",
        "",
    ])
}

/// A share is an estimate if any part of its whole is.
pub fn row(
    name: String,
    statistics: &Statistics,
    domain: Option<Domain>,
    whole_is_estimated: bool,
) -> [String; 11] {
    let Statistics { calls, total_seconds, estimated, share, .. } = *statistics;
    let or_dash = |figure: Option<String>| figure.unwrap_or_else(|| "-".to_owned());
    let time =
        |seconds: Option<f64>| or_dash(seconds.map(|seconds| mark(estimated, units::seconds(seconds))));
    let is_copy = domain == Some(Domain::Copy);
    let bytes = statistics.bytes.map(|bytes| bytes as f64);
    let rate = bytes.zip(total_seconds.filter(|&it| it > 0.0)).map(|(bytes, seconds)| ratio(bytes, seconds));
    let gpu = statistics.gpu.filter(|_| domain == Some(Domain::Step));
    let for_copies = |cell| if is_copy { cell } else { String::new() };
    [
        name,
        // Only the bytes of copies are counted exactly.
        mark(estimated && is_copy, units::count(calls as f64)),
        time(total_seconds),
        time(statistics.mean_seconds),
        time(statistics.min_seconds),
        time(statistics.max_seconds),
        for_copies(or_dash(bytes.map(units::bytes))),
        for_copies(or_dash(rate.map(|rate| mark(estimated, format!("{}/s", units::bytes(rate)))))),
        gpu.and_then(|it| Some(mark(it.gpu_estimated, units::seconds(it.gpu_seconds?)))).unwrap_or_default(),
        or_dash(total_seconds.map(|_| mark(whole_is_estimated, units::percent(share)))),
        units::bar(share),
    ]
}
