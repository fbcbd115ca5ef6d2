//! How many series and exports the metrics cost a back end under default settings, and that files still get
//! full detail.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rocm_otel_harness::{Hip, Point, PointValue, Receiver, Release, Run, Signal, Telemetry, Transport};

use crate::trace::checks::program_kernels;
use crate::workload::{WorkloadCommands, series, with_long_timeouts, workload};

const LAUNCHES: &str = "rocm.kernel.launches";

/// How many series a point becomes in a back end that stores each bucket, the sum and the count separately.
fn cost(point: &Point) -> usize {
    match &point.value {
        PointValue::Histogram(histogram) => histogram.buckets.len() + 2,
        _ => 1,
    }
}

fn exports(receiver: &Receiver) -> usize {
    receiver.requests().iter().filter(|request| request.signal == Signal::Metrics).count()
}

#[test]
fn an_endpoint_gets_metrics_each_minute_and_at_exit_while_files_get_them_sooner() {
    Hip::test(Release::Conda, |hip| {
        let (receiver, folder, began) = (Receiver::start(), tempfile::tempdir().unwrap(), Instant::now());
        let run = workload(hip, &[]).export_to(&receiver, Transport::Grpc);
        let mut program = run.env("ROCM_OTEL_OUTPUT", folder.path()).spawn();
        // The first kernel runs only before the files' first export, and the endpoint must still get its exemplar.
        for (command, launches) in [("launch 0 10", 10.0), ("launch 1 10", 20.0)] {
            program.execute(&[command, "sync"]);
            crate::workload::eventually("the files have the launches", || {
                Telemetry::read_folder_so_far(folder.path()).total(LAUNCHES, &[]) == launches
            });
            sleep(Duration::from_millis(300));
        }
        assert!(exports(&receiver) as u64 <= began.elapsed().as_secs() / 60);
        program.succeed();

        assert!(exports(&receiver) as u64 <= began.elapsed().as_secs() / 60 + 2);
        let telemetry = receiver.telemetry();
        assert_eq!(telemetry.total(LAUNCHES, &[]), 20.0);
        let durations = telemetry.points.iter().filter(|point| point.name == "rocm.kernel.duration");
        let exemplars = durations.flat_map(|point| &point.exemplars);
        let kernels: BTreeSet<_> = exemplars.map(|it| &telemetry.span(it.span_id).unwrap().name).collect();
        assert_eq!(kernels.len(), 2);

        let spans = telemetry.of_type("kernel");
        let [first, second] = [0, 1].map(|kernel| series(&telemetry, LAUNCHES, kernel).unwrap().start);
        assert!(first <= spans[0].start && spans[9].end < second && second <= spans[10].start);
    });
}

#[test]
fn five_hundred_kernels_take_under_2000_series_counting_every_bucket() {
    Hip::test(Release::Conda, |hip| {
        for histograms in ["", "explicit_bucket_histogram"] {
            let (receiver, folder) = (Receiver::start(), tempfile::tempdir().unwrap());
            let run =
                hip.program("many_names").run().arg(hip.kernels_of("long_names")).args(["5", "1", "10"]);
            // With no spans, the report has only the metrics to go by.
            let run =
                with_long_timeouts(run).kernel_time(1_000, 1).traced().env("OTEL_TRACES_EXPORTER", "none");
            let finished = (run.export_to(&receiver, Transport::HttpProtobuf))
                .env("ROCM_OTEL_OUTPUT", folder.path())
                .env("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", histograms)
                .succeed();

            let telemetry = receiver.telemetry();
            let names: BTreeSet<_> = telemetry.points.iter().map(|point| point.name.as_str()).collect();
            let points: Vec<_> = names.into_iter().flat_map(|name| telemetry.latest(name)).collect();
            let total: usize = points.iter().copied().map(cost).sum();
            println!("{total} series with {histograms:?}");
            assert!(total <= 2_000);
            assert!(points.iter().all(|point| point.get("rocm.kernel.name").is_none()));
            assert_eq!(program_kernels(&finished.ledger()).len(), 5_000);
            let launches = telemetry.latest(LAUNCHES);
            assert!(launches.len() == 500 && launches.iter().all(|point| point.number() == 10.0));
            let timed = telemetry.latest("rocm.kernel.duration").into_iter().map(|it| it.histogram().count);
            assert_eq!(timed.sum::<u64>(), 5_000);

            let report =
                Run::rocm_otel().without_gpu().args(["report", "--json"]).arg(folder.path()).succeed();
            let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
            let domains = report["domains"].as_array().unwrap();
            let kernels =
                domains.iter().find(|it| it["domain"] == "kernel").unwrap()["entries"].as_array().unwrap();
            assert_eq!(kernels.len(), 500);
            for kernel in kernels {
                assert!(kernel["full_name"].as_str().unwrap().len() > 1_200, "{kernel}");
                assert!(kernel["max_seconds"].as_f64().unwrap() > 0.0, "{kernel}");
            }
        }
    });
}

#[test]
fn kernels_past_the_table_of_names_are_in_the_overflow_and_counted() {
    Hip::test(Release::Conda, |hip| {
        // The table has room for 13,800 names of this length.
        let run = hip.program("countless_names").run().arg(hip.kernels_of("long_names")).arg("145");
        let receiver = Receiver::start();
        let finished = with_long_timeouts(run)
            .kernel_time(1_000, 0)
            .traced()
            .export_to(&receiver, Transport::Grpc)
            .succeed();

        let telemetry = receiver.telemetry();
        assert_eq!(
            (program_kernels(&finished.ledger()).len(), telemetry.total(LAUNCHES, &[])),
            (14_500, 14_500.0)
        );
        let is_made = |point: &Point| point.text("rocm.kernel.short_name").starts_with("made");
        assert!(
            telemetry
                .latest(LAUNCHES)
                .into_iter()
                .all(|it| it.get("otel.metric.overflow").is_some() || is_made(it))
        );
        let unnamed = telemetry.total("rocm.otel.repairs", &[("rocm.otel.repair", "name_overflow")]);
        assert!((500.0..800.0).contains(&unnamed), "{unnamed}");
        let failure = [("rocm.api.name", "hipMalloc"), ("error.type", "hipErrorOutOfMemory")];
        assert_eq!(telemetry.total("rocm.api.errors", &failure), 1.0);
    });
}
