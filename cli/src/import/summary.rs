//! What `import` prints when it is done: what it found, where it put that in time, and what arrived.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use rocm_otel_export::DestinationStatus;
use rocm_otel_import::{Anchor, Capture, Schedule};
use rocm_otel_model::Outcome;
use rocm_otel_report::text::{Page, Table, units};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::delivery::Delivery;

/// How many notes and skipped files are listed.
const MAX_LISTED: usize = 8;

fn pluralise(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", units::count(count as f64), if count == 1 { one } else { many })
}

pub fn describe_capture(page: &mut Page, capture: &Capture) {
    let processes = pluralise(capture.processes.len() as u64, "process", "processes");
    let mut table = Table::new(&["records", ">count"]);
    for (name, count) in capture.counts().named().into_iter().filter(|(_, count)| *count > 0) {
        table.row([name.to_owned(), units::count(count as f64)]);
    }
    let files = pluralise(capture.files as u64, "file", "files");
    page.section(&format!("Read {processes} from {files}"), &table);
    page.gap();
    for note in capture.notes.iter().take(MAX_LISTED) {
        page.plain(&format!("{note}."));
    }
    if let Some(more @ 1..) = capture.notes.len().checked_sub(MAX_LISTED) {
        page.plain(&format!("There are {more} more notes like these."));
    }
    describe_skipped(capture).iter().for_each(|skipped| page.plain(&format!("{skipped}.")));
}

pub fn describe_skipped(capture: &Capture) -> Option<String> {
    let names: BTreeSet<_> = capture.skipped.iter().filter_map(|path| path.file_name()).collect();
    let more = if names.len() > MAX_LISTED { " and others" } else { "" };
    let names = names.iter().take(MAX_LISTED).map(|name| name.display()).join(", ");
    let files = pluralise(capture.skipped.len() as u64, "other file", "other files");
    (!capture.skipped.is_empty()).then(|| format!("Passed over {files}: {names}{more}"))
}

pub fn describe_schedule(page: &mut Page, schedule: &Schedule, anchor: Anchor) {
    let [start, end] = [schedule.extent.0, schedule.extent.1].map(|nanoseconds| {
        let time =
            OffsetDateTime::from_unix_timestamp_nanos(i128::from(nanoseconds - nanoseconds % 1_000_000));
        time.ok().and_then(|time| time.format(&Rfc3339).ok()).unwrap_or_default()
    });
    let (side, how) = match anchor {
        Anchor::Start(_) => ("start", "The capture starts at --start-time"),
        Anchor::End(_) => (
            "end",
            "The files have no wall clock, so the capture ends at the time of import, unless --start-time places it",
        ),
    };
    page.plain(&format!("{how}:"));
    let Schedule { extent: (first, last), clocks, .. } = *schedule;
    page.line(&format!("{start} to {end} ({})", units::seconds((last - first) as f64 / 1e9)));
    if clocks > 1 {
        page.plain(&format!(
            "Its processes have {clocks} unrelated clocks, which are made to {side} together."
        ));
    }
}

pub fn describe_delivery(page: &mut Page, delivery: &Delivery, has_metrics: bool) {
    for DestinationStatus { address, record_counts, takes_metrics, .. } in &delivery.totals {
        let metrics = match (has_metrics, takes_metrics) {
            (true, true) => " and the metrics",
            (true, false) => ", but no metrics,",
            (false, _) => "",
        };
        let spans = pluralise(record_counts.total(Outcome::Exported), "span", "spans");
        page.plain(&format!("Delivered {spans}{metrics} to {address}"));
    }
}

/// A message for each part that was not delivered, after `sent` of `all` records were given to the exporter.
pub fn delivery_failures(delivery: &Delivery, (sent, all): (u64, u64), timeout: Duration) -> Vec<String> {
    let Delivery { ref totals, has_stalled, has_lost_metrics } = *delivery;
    let cause =
        |it: &DestinationStatus| it.last_error.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    let lost = |it: &DestinationStatus| it.record_counts.total(Outcome::Lost);
    let mut failures = Vec::new();
    for total in totals.iter().filter(|total| lost(total) > 0) {
        let spans = pluralise(lost(total), "span was", "spans were");
        failures.push(format!("{spans} not delivered to {}{}", total.address, cause(total)));
    }
    if has_lost_metrics || has_stalled && failures.is_empty() {
        failures.push(format!("metrics were not delivered{}", totals.iter().map(cause).collect::<String>()));
    }
    if has_stalled {
        let [unsent, all] = [all.saturating_sub(sent), all].map(|count| units::count(count as f64));
        failures.push(format!(
            "gave up, with {unsent} of {all} records not sent, since nothing was taken for {timeout:?}; --patience waits longer"
        ));
    }
    failures
}
