//! The profile of GPU time by stack, against the virtual GPU's ledger.

use std::collections::BTreeMap;

use rocm_otel_harness::{Finished, Hip, Receiver, Release, Run, Signal, Transport, available};
use rocm_otel_runtimes::Pprof;
use serde_json::Value;

use super::{FIRST_BLOCKS, samples};

/// A site's kernels take 0.25 µs for each unit of its number.
fn many_sites(hip: &Hip, rounds: u32) -> Run {
    hip.program("stacks").run().args(["many_sites", &rounds.to_string()]).kernel_time(0, 4)
}

/// The nanoseconds of each line, by the ledger.
fn true_times(finished: &Finished) -> BTreeMap<i64, u64> {
    let ledger = finished.ledger();
    let site = |line: &str| {
        let (line, number) = line.split_once(' ').unwrap();
        let size = 64 * FIRST_BLOCKS as u64 * number.parse::<u64>().unwrap();
        (
            line.parse().unwrap(),
            ledger.kernels.iter().filter(|it| it.size == size).map(|it| it.duration()).sum(),
        )
    };
    finished.stdout.lines().map(site).collect()
}

fn by_line<'a>(samples: impl Iterator<Item = &'a rocm_otel_harness::Sample>) -> BTreeMap<i64, u64> {
    let mut totals = BTreeMap::new();
    samples.for_each(|sample| {
        *totals.entry(sample.attributes.int("code.line.number")).or_default() += sample.value
    });
    totals
}

#[test]
fn under_sampling_each_of_the_top_ten_stacks_is_within_a_tenth_of_the_ledger() {
    Hip::test(Release::Conda, |hip| {
        let finished = many_sites(hip, 500_000).traced().succeed();
        let (telemetry, mut truth) = (finished.telemetry(), Vec::from_iter(true_times(&finished)));
        assert!(telemetry.of_type("kernel").len() < 100_000, "it was not sampled");
        let estimates = by_line(samples(&telemetry));
        truth.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        let errors: Vec<_> =
            truth[..10].iter().map(|(line, time)| estimates[line] as f64 / *time as f64 - 1.0).collect();
        println!("{errors:.3?}");
        assert!(errors.iter().all(|error| error.abs() < 0.1), "{errors:.3?}");
    });
}

#[test]
fn past_the_overhead_fewer_launches_have_stacks_and_weigh_more() {
    Hip::test(Release::Conda, |hip| {
        let run = many_sites(hip, 200_000).detail("metrics").launched(&["--overhead", "0%"]);
        let telemetry = run.succeed().telemetry();
        let counts =
            telemetry.profiles.iter().filter(|it| it.sample_type == "samples").flat_map(|it| &it.samples);
        let (estimate, launches) =
            (counts.map(|it| it.value).sum::<u64>(), telemetry.total("rocm.kernel.launches", &[]));
        assert!((estimate as f64 / launches - 1.0).abs() < 0.1, "{estimate} of {launches}");
    });
}

#[test]
fn unsampled_times_are_exact_and_linked_samples_are_their_spans() {
    Hip::test(Release::Conda, |hip| {
        let finished = many_sites(hip, 256).traced().succeed();
        let telemetry = finished.telemetry();
        assert_eq!(by_line(samples(&telemetry)), true_times(&finished));
        let linked: Vec<_> = samples(&telemetry).filter_map(|sample| Some((sample, sample.link?))).collect();
        assert_eq!(by_line(linked.iter().map(|(sample, _)| *sample)).len(), 12);
        for (sample, (trace_id, span_id)) in linked {
            let span = telemetry.span(span_id).unwrap();
            assert_eq!((span.trace_id, span.duration()), (trace_id, sample.value));
            assert_eq!(span.get("code.line.number"), sample.attributes.get("code.line.number"));
        }
    });
}

#[test]
fn the_report_and_pprof_give_each_line_its_time_in_the_ledger() {
    let Some(pprof) = available(Pprof::provide()) else { return };
    Hip::test(Release::Conda, |hip| {
        let finished = many_sites(hip, 256).traced().succeed();
        let (truth, folder, file) =
            (true_times(&finished), finished.output_dir(), finished.work_dir().join("gpu.pb.gz"));
        let report = Run::rocm_otel().args(["report", "--json"]).arg(&folder).succeed().stdout;
        let report: Value = serde_json::from_str(&report).unwrap();
        let entry =
            |it: &Value| Some((it["line"].as_i64()?, (it["gpu_seconds"].as_f64()? * 1e9).round() as u64));
        assert_eq!(
            report["lines"].as_array().unwrap().iter().filter_map(entry).collect::<BTreeMap<_, _>>(),
            truth
        );

        Run::rocm_otel().args(["convert", "--to", "pprof", "-o"]).args([&file, &folder]).succeed();
        let top = pprof.top(&file, &["-lines"]).unwrap();
        for (line, time) in truth {
            assert_eq!(top[&format!("many_sites stacks.c:{line}")], (0, time), "{top:?}");
        }
    });
}

#[test]
fn an_endpoint_gets_profiles_only_if_they_are_asked_for() {
    Hip::test(Release::Conda, |hip| {
        for transport in [Transport::Grpc, Transport::HttpProtobuf] {
            let receiver = Receiver::start();
            let run = many_sites(hip, 128).traced().export_to(&receiver, transport);
            run.clone().succeed();
            assert!(receiver.requests().iter().all(|request| request.signal != Signal::Profiles));
            assert!(
                receiver
                    .telemetry()
                    .of_type("kernel")
                    .iter()
                    .all(|it| it.is("code.function.name", "many_sites"))
            );
            let finished = run.env("ROCM_OTEL_PROFILES_EXPORTER", "otlp").succeed();
            assert_eq!(by_line(samples(&receiver.telemetry())), true_times(&finished));
        }
    });
}
