//! The page's data: the length of a header, the header in JSON, and columns that the script uses in place.
//! `page/data.d.ts` describes both.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde_json::json;

use super::excerpt::{Excerpt, Lane, Role, Span, Value};
use super::{stacks, utilisation};
use crate::findings::{self, Finding, Kind};
use crate::profile::Profile;
use crate::ranks::SYNCHRONISING;
use crate::slowest::SlowUnit;
use crate::summary::Summary;
use crate::text::units;

pub fn write(
    summary: &Summary,
    excerpt: &mut Excerpt,
    profile: &Profile,
    out: &mut impl Write,
) -> io::Result<()> {
    let spans = excerpt.take_spans();
    let (origin, last) = summary.extent;
    let since = |time: u64| time.clamp(origin, last) - origin;
    let text = |number: u32| excerpt.strings.text(number);
    // The strings are renumbered, so that the page has only those of the spans that were kept.
    let mut kept = IndexSet::with_hasher(FxBuildHasher);
    let mut renumber = |old: u32| kept.insert_full(old).0 as i32;

    let mut lanes: BTreeMap<Lane, i32> = spans.iter().map(|span| (span.lane, 0)).collect();
    lanes.values_mut().zip(0..).for_each(|(number, next)| *number = next);
    let indices: HashMap<u64, i32> =
        spans.iter().map(|span| span.id).zip(0..).filter(|(id, _)| *id != 0).collect();
    let (mut offsets, mut keys, mut values, mut links) = (vec![0], Vec::new(), Vec::new(), Vec::new());
    for (span, index) in spans.iter().zip(0..) {
        for &(key, value) in &span.attributes {
            let (is_text, value) = match value {
                Value::Text(text) => (1, f64::from(renumber(text))),
                Value::Number(number) => (0, number),
            };
            keys.push(2 * renumber(key) + is_text);
            values.push(value);
        }
        offsets.push(keys.len() as i32);
        links.extend(span.links.iter().filter_map(|id| indices.get(id)).flat_map(|&other| [index, other]));
    }
    let column = |field: &mut dyn FnMut(&Span) -> i32| spans.iter().map(field).collect::<Vec<_>>();
    let floats = [
        ("start", spans.iter().map(|span| since(span.start) as f64).collect()),
        ("end", spans.iter().map(|span| since(span.end) as f64).collect()),
        ("values", values),
    ];
    let integers = [
        ("lane", column(&mut |span| lanes[&span.lane])),
        ("name", column(&mut |span| renumber(span.name))),
        ("type", column(&mut |span| renumber(span.span_type))),
        ("failed", column(&mut |span| span.failed.into())),
        ("parent", column(&mut |span| indices.get(&span.parent).copied().unwrap_or(-1))),
        ("attributes", offsets),
        ("keys", keys),
        ("links", links),
    ];
    let find =
        |id| indices.get(&id).map(|&index| (spans[index as usize].end - spans[index as usize].start, index));
    let (node_floats, node_integers) = stacks::columns(profile, find);
    let floats: Vec<_> = floats.into_iter().chain(node_floats).collect();
    let integers: Vec<_> = integers.into_iter().chain(node_integers).collect();

    let lane = |&Lane { process, gpu, role }: &Lane| {
        let process =
            summary.processes.binary_search_by(|it| it.id.cmp(&excerpt.processes[process as usize]));
        json!({"process": process.ok(), "gpu": text(gpu), "title": title(role, text)})
    };
    let slow_place = |unit: &SlowUnit| {
        let id = unit.span_id.as_deref().filter(|_| !unit.inferred);
        let span = id.and_then(|id| indices.get(&u64::from_str_radix(id, 16).ok()?));
        json!({"span": span, "extent": [since(unit.extent.0), since(unit.extent.1)]})
    };
    let covered = (since(excerpt.from), since(excerpt.until.unwrap_or(last)).max(since(excerpt.from)));
    let caveats = [findings::caveats(summary), summary.errors.clone()].concat();
    let mut findings = findings::findings(summary);
    findings.extend(limit_notice(summary, spans.len(), covered));
    let mut header = serde_json::to_vec(&json!({
        "summary": summary,
        "findings": findings,
        "caveats": caveats,
        "no_straggler_reasons": summary.ranks.communicators.iter().map(findings::no_straggler_reason).collect::<Vec<_>>(),
        "titles": summary.domains.iter().map(|it| it.domain.titles()).collect::<Vec<_>>(),
        "synchronising": SYNCHRONISING,
        "slow_places": summary.slow.slowest.iter().map(slow_place).collect::<Vec<_>>(),
        "origin_unix_ms": origin / 1_000_000,
        "duration": last - origin,
        "covered": covered,
        "utilisation": utilisation::overall(summary),
        "estimates": utilisation::estimates(summary),
        "lanes": lanes.keys().map(lane).collect::<Vec<_>>(),
        "strings": kept.into_iter().map(text).collect::<Vec<_>>(),
        "profile": stacks::header(profile, summary),
        "floats": floats.iter().map(|(name, column)| (name, column.len())).collect::<Vec<_>>(),
        "integers": integers.iter().map(|(name, column)| (name, column.len())).collect::<Vec<_>>(),
    }))?;
    // A typed array must be aligned.
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as f64).to_le_bytes())?;
    out.write_all(&header)?;
    floats.iter().flat_map(|(_, column)| column).try_for_each(|value| out.write_all(&value.to_le_bytes()))?;
    integers.iter().flat_map(|(_, column)| column).try_for_each(|value| out.write_all(&value.to_le_bytes()))
}

fn title<'a>(role: Role, text: impl Fn(u32) -> &'a str) -> String {
    match role {
        Role::Hangs => "hangs".to_owned(),
        Role::Summaries => "summaries".to_owned(),
        Role::Thread(id) => format!("thread {id}"),
        Role::Queue(id) => format!("queue {id}"),
        Role::Unplaced(span_type) => match text(span_type) {
            "copy" => "copies".to_owned(),
            "kernel" => "kernels".to_owned(),
            "step" => "steps".to_owned(),
            other => other.to_owned(),
        },
    }
}

/// Says so if the timeline covers less than the whole run.
fn limit_notice(summary: &Summary, shown: usize, (from, until): (u64, u64)) -> Option<Finding> {
    let duration = summary.extent.1 - summary.extent.0;
    let all: u64 = summary.processes.iter().map(|process| process.spans).sum();
    let time = |nanoseconds: u64| units::seconds(nanoseconds as f64 / 1e9);
    let mut text = format!(
        "The timeline has {} of {} spans, those from {} to {}. The tables, the top chart and the flame graph cover the whole run.",
        units::count(shown as f64),
        units::count(all as f64),
        time(from),
        time(until),
    );
    if until < duration {
        text +=
            &format!(" For the next part, run the report with --from {:.6}s.", (until / 1_000) as f64 / 1e6);
    }
    (from > 0 || until < duration).then_some(Finding { kind: Kind::Cap, text })
}
