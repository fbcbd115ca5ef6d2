//! The metrics that HIP feeds: their forms, what is exact and what is estimated, and the cap on series.

use rocm_otel_harness::{Finished, Hip, PointValue, Receiver, Run, Telemetry, Transport, on_each_hip};

use crate::workload::{
    Budgeted, KERNELS, WorkloadCommands, all_executed, assert_close, calls_made, executed, seconds, series,
    workload,
};

const SUMS: [(&str, &str); 8] = [
    ("rocm.api.calls", "{call}"),
    ("rocm.api.errors", "{call}"),
    ("rocm.kernel.launches", "{launch}"),
    ("rocm.kernel.time", "s"),
    ("rocm.graph.launches", "{launch}"),
    ("rocm.copy.io", "By"),
    ("rocm.memory.usage", "By"),
    ("rocm.otel.records", "{record}"),
];
const HISTOGRAMS: [&str; 4] =
    ["rocm.kernel.duration", "rocm.queue.delay", "rocm.copy.duration", "rocm.sync.duration"];
/// The runtime converts the device's ticks to the host's clock, which rounds.
const ROUNDING: f64 = 0.005;

on_each_hip!(
    every_metric_arrives_by_each_transport_in_each_form,
    counts_are_exact_under_heavy_sampling,
    the_kernels_of_graphs_are_counted_exactly_without_being_timed,
    the_time_of_graphs_is_estimated_from_few_replays,
    an_updated_graph_is_counted_as_it_is_now,
    replays_are_sampled_safely_when_hip_stores_no_packets,
    a_copy_in_a_graph_is_no_kernel,
    a_copy_of_the_default_kind_is_counted_in_its_real_direction,
    destroying_a_graph_right_after_a_timed_replay_is_safe,
    a_graphs_kernels_keep_their_own_times_among_other_launches,
    declining_replays_loses_no_other_timed_record,
    kernel_time_is_exact_under_all,
    kernel_time_is_close_under_auto_and_exact_for_rare_kernels,
    timed_launches_do_not_alias_with_a_periodic_workload,
    exemplars_lead_to_exported_spans,
    the_costliest_kernels_keep_their_names_and_totals_stay_right,
    memory_follows_allocations_and_frees_of_every_kind,
    memory_that_another_thread_frees_is_no_longer_held,
);

/// A run in which nothing is exported, and so few launches are timed.
fn sampled(hip: &Hip, commands: &[&str]) -> Run {
    workload(hip, commands).budget(0, 0)
}

#[track_caller]
fn assert_launches_match_the_ledger(finished: &Finished, context: &str) -> Telemetry {
    let (telemetry, ledger) = (finished.telemetry(), finished.ledger());
    let kernels = 0..KERNELS.len();
    let counted = kernels.clone().map(|kernel| series(&telemetry, "rocm.kernel.launches", kernel));
    assert_eq!(
        counted.map(|point| point.map_or(0, |point| point.number() as usize)).collect::<Vec<_>>(),
        kernels.map(|kernel| executed(&ledger, kernel).len()).collect::<Vec<_>>(),
        "{context}"
    );
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), all_executed(&ledger).len() as f64, "{context}");
    telemetry
}

/// How many measurements a histogram holds over all its series.
fn measurements(telemetry: &Telemetry, metric: &str) -> u64 {
    let deltas = telemetry.points.iter().filter(|point| point.delta && point.name == metric);
    let totals = telemetry.latest(metric).into_iter().filter(|point| !point.delta);
    deltas.chain(totals).map(|point| point.histogram().count).sum()
}

fn every_metric_arrives_by_each_transport_in_each_form(hip: &Hip) {
    let round = ["mixed 40", "replay 5", "copy 1 4096 10", "fail 1", "flush 60000"];
    let commands = [&["graph 1 3"][..], &round, &round].concat();
    for (exponential, delta) in [(false, false), (false, true), (true, false), (true, true)] {
        // A run writes files and sends by one transport at once.
        for transport in Transport::ALL {
            let (receiver, folder) = (Receiver::start(), tempfile::tempdir().unwrap());
            let histogram = if exponential { "base2_exponential_bucket" } else { "explicit_bucket" };
            let finished = workload(hip, &commands)
                .export_to(&receiver, transport)
                .env("ROCM_OTEL_OUTPUT", folder.path())
                .env(
                    "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
                    format!("{histogram}_histogram"),
                )
                .env(
                    "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
                    if delta { "delta" } else { "cumulative" },
                )
                .succeed();
            eprintln!("{transport:?}, exponential: {exponential}, delta: {delta}");
            for telemetry in [receiver.telemetry(), Telemetry::read_folder(folder.path())] {
                assert_forms(&telemetry, exponential, delta);
                assert_two_rounds(&telemetry, &finished);
            }
        }
    }
}

fn assert_forms(telemetry: &Telemetry, exponential: bool, delta: bool) {
    for (name, unit) in SUMS.into_iter().chain(HISTOGRAMS.map(|name| (name, "s"))) {
        let points: Vec<_> = telemetry.points.iter().filter(|point| point.name == name).collect();
        assert!(points.len() >= 2, "{name} is not in each export of {telemetry:?}");
        // Values that can decrease stay cumulative, as the specification requires.
        let level = name == "rocm.memory.usage";
        for point in points {
            assert_eq!((point.unit.as_str(), point.delta), (unit, delta && !level), "{point:?}");
            assert!(0 < point.start && point.start <= point.time, "{point:?}");
            assert!(point.resource.get("hw.id").is_none(), "metrics are on the process's resource");
            let of_gpu = ["kernel", "graph", "copy", "queue"].contains(&name.split('.').nth(1).unwrap());
            assert!(!of_gpu || point.get("hw.id").is_some(), "{point:?}");
            if let PointValue::Histogram(histogram) = &point.value {
                assert_eq!(histogram.scale.is_some(), exponential, "{point:?}");
                assert_eq!(histogram.buckets.iter().map(|bucket| bucket.1).sum::<u64>(), histogram.count);
            } else {
                assert!(!HISTOGRAMS.contains(&name) && point.monotonic != level, "{point:?}");
            }
        }
    }
}

fn assert_two_rounds(telemetry: &Telemetry, finished: &Finished) {
    let totals = ["api.calls", "api.errors", "kernel.launches", "graph.launches", "copy.io", "memory.usage"]
        .map(|name| telemetry.total(&format!("rocm.{name}"), &[]) as u64);
    assert_eq!(totals, [calls_made(finished), 2, 120, 10, 20 * 4096, 2 << 20]);
    // Only the first kernel of a replay has waited in the queue.
    assert_eq!(HISTOGRAMS.map(|name| measurements(telemetry, name)), [120, 90, 20, 6]);
    let time = telemetry.of_type("kernel").iter().map(|span| span.duration()).sum::<u64>() as f64 / 1e9;
    assert_close(telemetry.total("rocm.kernel.time", &[]), time, 1e-9);
    assert_close(telemetry.total("rocm.kernel.duration", &[]), time, 1e-9);
}

fn counts_are_exact_under_heavy_sampling(hip: &Hip) {
    let commands = [
        &["mixed 20000", "threads 3 2000", "query 1000", "fail 7", "misfire 300"][..],
        &["copy 1 1000 1500", "copy 2 2000 1500", "copy 3 3000 1500"],
    ];
    let finished = sampled(hip, &commands.concat()).succeed();
    let telemetry = assert_launches_match_the_ledger(&finished, "plain launches");
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 26_000.0);
    assert_eq!(telemetry.total("rocm.api.calls", &[]), calls_made(&finished) as f64);
    let of = |metric, function| telemetry.total(metric, &[("rocm.api.name", function)]);
    assert_eq!(
        ["hipLaunchKernel", "hipGetDevice"].map(|name| of("rocm.api.calls", name)),
        [26_300.0, 1_000.0]
    );
    assert_eq!(["hipLaunchKernel", "hipMalloc"].map(|name| of("rocm.api.errors", name)), [300.0, 7.0]);
    assert_eq!(telemetry.total("rocm.api.errors", &[("error.type", "hipErrorOutOfMemory")]), 7.0);
    let copied = ["host_to_device", "device_to_host", "device_to_device"]
        .map(|direction| telemetry.total("rocm.copy.io", &[("rocm.copy.direction", direction)]));
    assert_eq!(copied, [1.5e6, 3e6, 4.5e6]);
}

fn the_kernels_of_graphs_are_counted_exactly_without_being_timed(hip: &Hip) {
    for graph in ["graph 0 0", "graph 1 1", "graph 1 20", "graph 4 5", "record 20 0"] {
        let finished = sampled(hip, &[graph, "replay 600"]).succeed();
        let telemetry = assert_launches_match_the_ledger(&finished, graph);
        assert_eq!(telemetry.total("rocm.graph.launches", &[]), 600.0, "{graph}");
    }
}

fn the_time_of_graphs_is_estimated_from_few_replays(hip: &Hip) {
    for graph in ["graph 0 0", "graph 1 20"] {
        let finished = sampled(hip, &[graph, "replay 600"]).succeed();
        let time = seconds(&all_executed(&finished.ledger()));
        assert_close(finished.telemetry().total("rocm.kernel.time", &[]), time, 0.15);
    }
}

fn an_updated_graph_is_counted_as_it_is_now(hip: &Hip) {
    let commands = [
        &[
            "graph 1 9",
            "replay 400",
            "update 3",
            "replay 300",
            "update 4",
            "replay 1",
            "update 3",
            "replay 50",
            "destroy",
        ][..],
        // A new graph may be given the handle of the one that it replaces.
        &["record 5 0", "replay 100", "graph 2 2", "replay 300", "update 4", "replay 200"],
    ];
    assert_launches_match_the_ledger(&sampled(hip, &commands.concat()).succeed(), "updated graphs");
}

fn replays_are_sampled_safely_when_hip_stores_no_packets(hip: &Hip) {
    let run = sampled(hip, &["graph 1 7", "replay 300", "interleave 200 3", "sync"]);
    let finished = run.env("DEBUG_CLR_GRAPH_PACKET_CAPTURE", "0").succeed();
    assert_launches_match_the_ledger(&finished, "without stored packets");
}

fn a_copy_in_a_graph_is_no_kernel(hip: &Hip) {
    let finished = sampled(hip, &["record 6 4096", "replay 500"]).succeed();
    let telemetry = assert_launches_match_the_ledger(&finished, "a graph with a copy");
    assert_eq!(telemetry.record_counts().get("copy", "skipped"), 500);
    assert_eq!(telemetry.total("rocm.copy.io", &[]), 500.0 * 4096.0);
}

fn a_copy_of_the_default_kind_is_counted_in_its_real_direction(hip: &Hip) {
    let telemetry = sampled(hip, &["copy 4 4000 600"]).succeed().telemetry();
    assert_eq!(telemetry.total("rocm.copy.io", &[]), 2.4e6);
    assert_eq!(telemetry.total("rocm.copy.io", &[("rocm.copy.direction", "host_to_device")]), 2.4e6);
}

fn destroying_a_graph_right_after_a_timed_replay_is_safe(hip: &Hip) {
    // HIP 7.2 reports a replay with names that its graph owns. The variable makes glibc overwrite freed
    // memory.
    let run = workload(hip, &["graph 2 3", "replay 5", "destroy"].repeat(5)).env("MALLOC_PERTURB_", "165");
    assert_launches_match_the_ledger(&run.succeed(), "destroyed graphs");
}

fn a_graphs_kernels_keep_their_own_times_among_other_launches(hip: &Hip) {
    let commands = [&["graph 1 3"][..], &["mixed 40", "replay 1", "replay 1", "replay 1"].repeat(4)].concat();
    let telemetry = workload(hip, &commands).kernel_time(0, 100).succeed().telemetry();
    for kernel in telemetry.of_type("kernel") {
        let number = KERNELS.iter().position(|name| kernel.name.starts_with(name)).unwrap();
        assert_close(kernel.duration() as f64, (1001 + 1000 * number) as f64 * 6.4, 0.1);
    }
}

fn declining_replays_loses_no_other_timed_record(hip: &Hip) {
    for graph in ["graph 1 7", "graph 3 3"] {
        // By then the graph has been replayed often enough to be sampled, while the launches and copies
        // between its replays are all timed.
        let finished = sampled(hip, &[graph, "replay 500", "interleave 200 3", "sync"]).succeed();
        let telemetry = assert_launches_match_the_ledger(&finished, graph);
        assert_eq!(series(&telemetry, "rocm.kernel.duration", 3).unwrap().histogram().count, 200, "{graph}");
        assert_eq!(measurements(&telemetry, "rocm.copy.duration"), 200, "{graph}");
    }
}

fn kernel_time_is_exact_under_all(hip: &Hip) {
    let run = workload(hip, &["mixed 2000", "graph 2 3", "replay 50"]).kernel_time(5_000, 50);
    let finished = run.detail("all").budget(0, 0).succeed();
    let (telemetry, ledger) = (assert_launches_match_the_ledger(&finished, "all"), finished.ledger());
    for kernel in 0..KERNELS.len() {
        let executions = executed(&ledger, kernel);
        let durations = series(&telemetry, "rocm.kernel.duration", kernel).unwrap();
        assert_eq!(durations.histogram().count, executions.len() as u64);
        assert_close(
            series(&telemetry, "rocm.kernel.time", kernel).unwrap().number(),
            seconds(&executions),
            ROUNDING,
        );
    }
}

fn kernel_time_is_close_under_auto_and_exact_for_rare_kernels(hip: &Hip) {
    let commands = ["launch 4 100", "sync", "beat 20000 1000000", "launch 1 5000", "sync", "threads 2 40"];
    let finished = workload(hip, &commands).kernel_time(2_000, 20).budget(200, 500).succeed();
    let (telemetry, ledger) = (finished.telemetry(), finished.ledger());
    assert!(telemetry.record_counts().get("kernel", "skipped") > 15_000);
    assert_close(telemetry.total("rocm.kernel.time", &[]), seconds(&all_executed(&ledger)), 0.03);
    for (kernel, tolerance) in [(0, 0.03), (1, 0.03), (2, ROUNDING), (3, ROUNDING)] {
        let time = series(&telemetry, "rocm.kernel.time", kernel).unwrap().number();
        assert_close(time, seconds(&executed(&ledger, kernel)), tolerance);
    }
}

fn timed_launches_do_not_alias_with_a_periodic_workload(hip: &Hip) {
    // Every other launch takes five times as long, so timing only those, or none of them, would be off by two
    // thirds. The sampler's blocks reach their full length, which is even, after half of the run.
    let finished = sampled(hip, &["beat 70000 2"]).kernel_time(0, 20).succeed();
    let time = finished.telemetry().total("rocm.kernel.time", &[]);
    assert_close(time, seconds(&all_executed(&finished.ledger())), 0.13);
}

fn exemplars_lead_to_exported_spans(hip: &Hip) {
    let round = ["mixed 300", "copy 1 4096 100", "flush 60000"];
    let run = workload(hip, &round.repeat(3)).env("OTEL_TRACES_SAMPLER", "traceidratio");
    let run = run.env("OTEL_TRACES_SAMPLER_ARG", "0.7");
    let telemetry = run.clone().succeed().telemetry();
    for (metric, span_type) in HISTOGRAMS.into_iter().zip(["kernel", "kernel", "copy", "api"]) {
        let points = telemetry.points.iter().filter(|point| point.name == metric);
        let exemplars: Vec<_> = points.flat_map(|point| &point.exemplars).collect();
        assert!(!exemplars.is_empty(), "{metric} has no exemplar");
        for exemplar in exemplars {
            let span = telemetry.span(exemplar.span_id).expect("an exemplar's span was not exported");
            assert_eq!((span.trace_id, span.span_type()), (exemplar.trace_id, span_type));
            let seconds =
                if metric == "rocm.queue.delay" { span.float(metric) } else { span.duration() as f64 / 1e9 };
            assert!((exemplar.value - seconds).abs() < 1e-9, "{exemplar:?} of {span:?}");
        }
    }
    for (variable, value) in [
        ("OTEL_METRICS_EXEMPLAR_FILTER", "always_off"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("ROCM_OTEL_DETAIL", "metrics"),
    ] {
        let telemetry = run.clone().env(variable, value).succeed().telemetry();
        assert!(measurements(&telemetry, "rocm.kernel.duration") > 0);
        assert!(telemetry.points.iter().all(|point| point.exemplars.is_empty()), "{variable}");
    }
}

fn the_costliest_kernels_keep_their_names_and_totals_stay_right(hip: &Hip) {
    // The cheapest kernels come first, and are launched most.
    let round =
        ["launch 0 50", "launch 1 40", "launch 2 30", "launch 3 30", "launch 4 30", "sync", "flush 60000"];
    let run =
        workload(hip, &round.repeat(2)).kernel_time(0, 100).env("OTEL_METRIC_EXPORT_INTERVAL", "3600000");
    let finished = run.launched(&["--series-limit", "3"]).succeed();
    let (telemetry, ledger) = (finished.telemetry(), finished.ledger());
    for metric in ["rocm.kernel.launches", "rocm.kernel.time", "rocm.kernel.duration", "rocm.api.calls"] {
        let points = telemetry.latest(metric);
        assert_eq!(points.len(), 3, "{points:?}");
        assert_eq!(points.iter().filter(|point| point.get("otel.metric.overflow").is_some()).count(), 1);
    }
    for kernel in [3, 4] {
        assert_eq!(series(&telemetry, "rocm.kernel.launches", kernel).unwrap().number(), 60.0);
    }
    assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 360.0);
    assert_eq!(measurements(&telemetry, "rocm.kernel.duration"), 360);
    assert_close(telemetry.total("rocm.kernel.time", &[]), seconds(&all_executed(&ledger)), ROUNDING);
    assert_eq!(telemetry.total("rocm.api.calls", &[]), calls_made(&finished) as f64);
}

/// The bytes held of device, host and managed memory, less the two buffers that the program starts with.
fn held(telemetry: &Telemetry) -> [i64; 3] {
    [("device", 1 << 20), ("host", 1 << 20), ("managed", 0)].map(|(kind, start)| {
        telemetry.total("rocm.memory.usage", &[("rocm.memory.type", kind)]) as i64 - start
    })
}

fn memory_follows_allocations_and_frees_of_every_kind(hip: &Hip) {
    let mut program = sampled(hip, &[]).spawn();
    let allocations = [
        "allocate device 1000",
        "allocate host 20000",
        "allocate async 300000",
        "allocate pool 4000000",
        "fail 1",
    ];
    assert_eq!(held(&program.telemetry_after(&allocations)), [4_301_000, 20_000, 0]);
    assert_eq!(held(&program.telemetry_after(&["free 1"])), [301_000, 20_000, 0]);
    // The pool gives the same block out again.
    assert_eq!(held(&program.telemetry_after(&["free 1", "allocate async 290000"])), [291_000, 20_000, 0]);
    assert_eq!(held(&program.telemetry_after(&["free 3", "allocate managed 50000"])), [0, 0, 50_000]);
    assert_eq!(held(&program.telemetry_after(&["free 1", "sync"])), [0, 0, 0]);
    program.succeed();
}

fn memory_that_another_thread_frees_is_no_longer_held(hip: &Hip) {
    assert_eq!(held(&sampled(hip, &["handoff 20 4096"]).succeed().telemetry()), [0, 0, 0]);
}
