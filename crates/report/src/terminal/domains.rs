//! The tables of statistics: one of the domains, and one for each.

use super::{mark, named};
use crate::domains::Domain;
use crate::text::{Page, Table, units};
use crate::totals::DomainStatistics;
use crate::work::{Statistics, ratio};

const MAX_KERNELS: usize = 15;
const MAX_OTHERS: usize = 8;

pub fn show(domains: &[DomainStatistics], page: &mut Page) {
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
        let suffix = if domain.partial { " (only those exported)" } else { "" };
        page.section(&format!("{heading}{suffix}"), &entries(domain));
    }
}

fn entries(domain: &DomainStatistics) -> Table {
    let DomainStatistics { domain, statistics: whole, entries, .. } = domain;
    let mut table = empty_table(domain.titles().1);
    let max = if *domain == Domain::Kernel { MAX_KERNELS } else { MAX_OTHERS };
    // One more entry takes no more room than the line that would stand for it.
    let (top, rest) = entries.split_at(if entries.len() > max + 1 { max } else { entries.len() });
    for entry in top {
        let is_ambiguous = top.iter().any(|other| other.name == entry.name && other.id != entry.id);
        let name =
            if is_ambiguous { format!("{} [{:.8}]", entry.name, entry.id) } else { named(&entry.name) };
        table.row(row(name, &entry.statistics, Some(*domain), whole.estimated));
    }
    if !rest.is_empty() {
        let sum = rest.iter().map(|entry| entry.statistics.work).sum();
        let name = format!("({} more)", units::count(rest.len() as f64));
        table.row(row(name, &Statistics::of(sum, whole.work), Some(*domain), whole.estimated));
    }
    table
}

fn empty_table(subject: &str) -> Table {
    Table::new(&[subject, ">calls", ">total", ">mean", ">min", ">max", ">bytes", ">rate", ">share", ""])
}

/// A share is an estimate if any part of its whole is.
fn row(
    name: String,
    statistics: &Statistics,
    domain: Option<Domain>,
    whole_is_estimated: bool,
) -> [String; 10] {
    let Statistics { calls, total_seconds, estimated, share, .. } = *statistics;
    let or_dash = |figure: Option<String>| figure.unwrap_or_else(|| "-".to_owned());
    let time =
        |seconds: Option<f64>| or_dash(seconds.map(|seconds| mark(estimated, units::seconds(seconds))));
    let is_copy = domain == Some(Domain::Copy);
    let bytes = statistics.bytes.map(|bytes| bytes as f64);
    let rate = bytes.zip(total_seconds.filter(|&it| it > 0.0)).map(|(bytes, seconds)| ratio(bytes, seconds));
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
        or_dash(total_seconds.map(|_| mark(whole_is_estimated, units::percent(share)))),
        units::bar(share),
    ]
}
