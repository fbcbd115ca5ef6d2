//! What Prometheus makes of our metrics.

use std::collections::BTreeSet;

use rocm_otel_backends::{Jaeger, Prometheus};
use rocm_otel_runtimes::Backend;
use rocm_otel_tests::{Run, artifacts};

use crate::support::{check_exemplars, traced, with_hip};

/// Sends each signal straight to its back end, with no Collector between.
fn direct(run: Run, jaeger: &Jaeger, prometheus: &Prometheus) -> Run {
    traced(run, &jaeger.http.url())
        .env("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", prometheus.endpoint() + "/v1/metrics")
        .env("ROCM_OTEL_OUTPUT", "out")
}

#[test]
fn two_processes_on_two_gpus_share_no_series_and_their_exemplars_lead_to_jaeger() {
    with_hip(&[Backend::Jaeger, Backend::Prometheus], |hip| {
        let jaeger = Jaeger::start()?;
        let prometheus = Prometheus::start(&["--enable-feature=exemplar-storage".into()])?;
        let machine = tempfile::tempdir()?;
        // As workers of one service would, they inherit all that could tell them apart. Each uses both GPUs.
        let run = Run::command_line(hip.runtime.command_line(&artifacts::example("inference"), &[]))
            .gpus(2)
            .env("VGPU_STATE_DIR", machine.path())
            .env("OTEL_SERVICE_NAME", "inference")
            .env("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=inherited")
            .env("ROCM_OTEL_SPAN_BURST", "1000")
            .env("OTEL_METRIC_EXPORT_INTERVAL", "2000");
        let run = direct(run, &jaeger, &prometheus);
        let runs = [run.clone().spawn(), run.spawn()].map(|running| running.succeed());

        for finished in &runs {
            let written = finished.telemetry_in("out");
            let instance = written.spans[0].resource.text("service.instance.id");
            let mut sent: Vec<_> = (written.latest("rocm.kernel.launches").iter())
                .map(|it| {
                    (it.text("hw.id").to_owned(), it.text("rocm.kernel.id").to_owned(), it.number() as u64)
                })
                .collect();
            let stored = prometheus.query(&format!("rocm_kernel_launches_total{{instance={instance:?}}}"))?;
            let mut stored: Vec<_> = (stored.iter())
                .map(|it| (it.labels["hw_id"].clone(), it.labels["rocm_kernel_id"].clone(), it.value as u64))
                .collect();
            sent.sort();
            stored.sort();
            assert_eq!(stored, sent);
            assert_eq!(sent.iter().map(|series| &series.0).collect::<BTreeSet<_>>().len(), 2);

            // Each point has a series of its own, which for a histogram is that of its count.
            let names: BTreeSet<_> = written.points.iter().map(|point| point.name.as_str()).collect();
            let points: usize =
                names.iter().filter(|it| !it.starts_with("otel.")).map(|it| written.latest(it).len()).sum();
            let series = format!(
                r#"{{instance={instance:?}, __name__=~"(rocm|hw)_.*", __name__!~".*_(sum|bucket)"}}"#
            );
            assert_eq!(prometheus.query(&series)?.len(), points);
        }
        assert_eq!(
            prometheus.query(r#"otel_sdk_exporter_metric_data_point_exported_total{error_type!=""}"#)?.len(),
            0
        );
        for histogram in ["kernel_duration", "queue_delay", "copy_duration", "sync_duration"] {
            check_exemplars(&prometheus, &jaeger, &format!("rocm_{histogram}_seconds_bucket"))?;
        }
        prometheus.server.stop()
    });
}

#[test]
fn exponential_histograms_become_native_ones_and_exports_in_quick_succession_are_all_taken() {
    with_hip(&[Backend::Jaeger, Backend::Prometheus], |hip| {
        let (jaeger, prometheus) = (Jaeger::start()?, Prometheus::start(&[])?);
        let rounds = ["launch 0 1", "sync", "flush 100000"].repeat(30);
        let run = direct(hip.program("workload").run().arg("start").args(rounds), &jaeger, &prometheus).env(
            "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
            "base2_exponential_bucket_histogram",
        );
        let finished = run.env("OTEL_METRIC_EXPORT_INTERVAL", "1").kernel_time(100_000, 0).succeed();
        assert_eq!(finished.messages(), [""; 0]);

        let value = |query: &str| prometheus.query(query).map(|result| result[0].value);
        assert_eq!(value("histogram_count(rocm_kernel_duration_seconds)")?, 30.0);
        let median = value("histogram_quantile(0.5, rocm_kernel_duration_seconds)")?;
        assert!((median / 100e-6 - 1.0).abs() < 0.01, "{median}");
        prometheus.server.stop()
    });
}
