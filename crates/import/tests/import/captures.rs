//! The captures from real GPUs in `../shared/captures`, against the figures that come with them.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use rocm_otel_model::{Outcome, SpanType};
use rocm_otel_runtimes::{available, workspace};
use serde_json::{Value, json};

use crate::support::{EmittedSpan, Output, import, points};

fn count_by<'a>(names: impl Iterator<Item = (&'a str, u64)>) -> BTreeMap<&'a str, u64> {
    let mut sums = BTreeMap::new();
    names.for_each(|(name, amount)| *sums.entry(name).or_default() += amount);
    sums
}

/// How many of `what` the notes say were left out.
fn left_out(output: &Output, what: &str) -> usize {
    let notes = output.notes.iter().filter_map(|note| note.strip_prefix("Left out: ")?.split_once(' '));
    notes.filter(|(_, its)| its.starts_with(what)).map(|(count, _)| count.parse::<usize>().unwrap()).sum()
}

/// The figures of `expected.json`, from the spans and metrics wherever those have them.
fn figures(output: &Output, is_legacy: bool) -> Value {
    let (kernels, copies) = (output.of_type("kernel"), output.of_type("copy"));
    let under = |spans: &[&'_ EmittedSpan], span_type| {
        spans.iter().filter(|span| output.parent(span).is(span_type)).count()
    };
    let launches = kernels.iter().map(|kernel| output.parent(kernel)).filter(|parent| parent.is("api"));
    let times = count_by(
        kernels
            .iter()
            .map(|kernel| (kernel.attributes["rocm.kernel.name"].as_str(), kernel.end - kernel.start)),
    );
    let top = times.iter().max_by_key(|(_, time)| **time);
    let untimed: u64 =
        output.last.iter().map(|last| last.record_counts[(SpanType::Kernel, Outcome::Skipped)]).sum();
    let on_spans = kernels
        .iter()
        .flat_map(|kernel| kernel.attributes.keys())
        .filter(|key| key.starts_with("rocm.counter."))
        .count();
    let values = if untimed > 0 { output.counts.counter_values } else { on_spans as u64 };
    let series = ["hw.gpu.utilization", "hw.temperature", "hw.power", "hw.gpu.memory.usage"];
    let readings: usize =
        output.series.iter().flat_map(|snapshot| series.map(|name| points(snapshot, name).len())).sum();
    // Kernels share a correlation id when they share a call or a range. Those with neither are each alone.
    let mut families = HashMap::<_, u64>::new();
    for kernel in &kernels {
        let parent = output.parent(kernel);
        *families.entry(if parent.is("activity") { kernel.id } else { parent.id }).or_default() += 1;
    }
    assert_eq!(output.total("rocm.kernel.launches"), (kernels.len() as u64 + untimed) as f64);
    json!({
        "api_calls": output.of_type("api").len() + output.of_type("collective").len(),
        "kernels": kernels.len() as u64 + untimed,
        "copies": copies.len(),
        "markers": output.markers(),
        "counter_rows": if is_legacy { output.counts.kernels } else { values },
        "counter_values": values,
        "kernels_with_launching_call": under(&kernels, "api"),
        "launching_calls_by_name": count_by(launches.map(|call| (call.name.as_str(), 1))),
        "kernels_correlated_to_marker": under(&kernels, "range"),
        "copies_with_launching_call": under(&copies, "api"),
        "total_kernel_ns": (untimed == 0).then(|| times.values().sum::<u64>()),
        "top_kernel_name": top.map(|(name, _)| name),
        "top_kernel_total_ns": top.map(|(_, time)| time),
        "allocations": output.counts.allocations,
        "scratch_records": output.of_type("scratch").len(),
        "sampled_metric_rows": readings + left_out(output, "readings of a sensor"),
        "non_api_regions": output.markers() + left_out(output, "regions that repeat GPU work"),
        "max_kernels_per_correlation_id": families.into_values().max().unwrap_or(untimed.min(1)),
        "copy_bytes": output.total("rocm.copy.io") as u64,
    })
}

#[test]
fn every_capture_gives_its_expected_figures() {
    let Some(path) = available(workspace::capture("expected.json")) else { return };
    let all: BTreeMap<String, Value> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let profiles: Vec<_> = all.iter().filter(|(_, expected)| expected["format"] != "kfd").collect();
    assert!(profiles.len() >= 15);
    for (name, expected) in profiles {
        let output = import(&path.with_file_name(name), &[]);
        let found = figures(&output, expected["format"] == "csv-legacy");
        for (figure, due) in expected.as_object().unwrap() {
            // The tool chain's ending is no part of a kernel's name.
            let due = due.as_str().map_or(due.clone(), |name| name.replace(" [clone .kd]", "").into());
            match figure.as_str() {
                // Two labels, and what is compared below.
                "format" | "kernels_source" | "api_calls_by_domain" => {}
                "files" => assert_eq!(output.files, due.as_array().unwrap().len(), "{name}: files"),
                _ => assert_eq!(found.get(figure), Some(&due), "{name}: {figure}"),
            }
        }
        let mut domains = BTreeMap::<_, u64>::new();
        for (domain, count) in expected["api_calls_by_domain"].as_object().unwrap() {
            let prefix =
                domain.to_lowercase().replace("rocm_", "").split('_').next().unwrap().replace("hip", "");
            *domains.entry(prefix).or_default() += count.as_u64().unwrap();
        }
        for (domain, count) in domains {
            let is_of = |span: &&EmittedSpan| {
                span.is("api") && span.get("rocm.api.domain") == domain
                    || span.is("collective") && domain == "rccl"
            };
            assert_eq!(output.spans.iter().filter(is_of).count() as u64, count, "{name}: {domain:?}");
        }
        let lost: u64 = output
            .last
            .iter()
            .map(|last| last.record_counts.total(Outcome::Lost) + last.record_counts.total(Outcome::Folded))
            .sum();
        assert_eq!((lost, output.total("rocm.otel.repairs")), (0, 0.0), "{name}");
    }
}

#[test]
fn a_kernel_is_under_its_hip_call_through_the_hsa_call_that_queued_it() {
    let Some(folder) = available(workspace::capture("csv-pawsey-trace")) else { return };
    let output = import(&folder, &[]);
    assert_eq!(
        output.path(output.only("mat_mult")),
        "gpu activity > hipLaunchKernel > hsa_signal_store_screlease > mat_mult"
    );
}

#[test]
fn an_agent_in_csv_is_a_logical_node() {
    let Some(folder) = available(workspace::capture("csv-pawsey-counters")) else { return };
    let output = import(&folder, &[]);
    assert_eq!(output.last.len(), 12);
    // Node 8 is at this address; node 4 is not described.
    assert!(
        output.of_type("kernel").iter().all(|kernel| kernel.get("rocm.gpu.pci_address") == "0000:d1:00.0")
    );
}
