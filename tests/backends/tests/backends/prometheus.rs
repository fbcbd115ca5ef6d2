//! How Prometheus stores and queries the exported metrics.

use std::collections::BTreeSet;
use std::fs;

use rocm_otel_backends::{Jaeger, Prometheus};
use rocm_otel_harness::{Run, artifacts};
use rocm_otel_runtimes::{Backend, workspace};

use crate::queries::{self, between, items, text};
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
        // Like the workers of one service, both processes inherit the same identifying settings. Each uses
        // both GPUs.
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

            // Each point has one series of its own. An exporter's own metrics go only to its destination.
            let names: BTreeSet<_> = written.points.iter().map(|point| point.name.as_str()).collect();
            let is_exporters = |name: &str| name.starts_with("otel.") || name == "rocm.otel.profile.samples";
            let points: usize =
                names.iter().filter(|it| !is_exporters(it)).map(|it| written.latest(it).len()).sum();
            let series = format!(r#"{{instance={instance:?}, __name__=~"(rocm|hw)_.*"}}"#);
            assert_eq!(prometheus.query(&series)?.len(), points);
        }
        assert_eq!(
            prometheus.query(r#"otel_sdk_exporter_metric_data_point_exported_total{error_type!=""}"#)?.len(),
            0
        );
        for histogram in ["kernel_duration", "queue_delay", "copy_duration", "sync_duration"] {
            check_exemplars(&prometheus, &jaeger, &format!("rocm_{histogram}_seconds"))?;
        }
        prometheus.server.stop()
    });
}

#[test]
fn the_dashboards_percentiles_are_right_and_exports_in_quick_succession_are_all_taken() {
    with_hip(&[Backend::Jaeger, Backend::Prometheus], |hip| {
        let (jaeger, prometheus) = (Jaeger::start()?, Prometheus::start(&[])?);
        let rounds = ["launch 0 1", "sync", "flush 100000"].repeat(30);
        let run = direct(hip.program("workload").run().arg("start").args(rounds), &jaeger, &prometheus);
        let finished = run.env("OTEL_METRIC_EXPORT_INTERVAL", "1").kernel_time(105_000, 0).succeed();
        assert_eq!(finished.messages(), [""; 0]);

        let value = |query: &str| prometheus.query(query).map(|result| result[0].value);
        assert_eq!(value("histogram_count(rocm_kernel_duration_seconds)")?, 30.0);
        let mut panels = queries::in_the_dashboard(".*", ".*").into_iter();
        let slowest = value(&panels.find(|it| it.text.contains("rocm_kernel_duration")).unwrap().text)?;
        assert!((slowest / 105e-6 - 1.0).abs() < 0.01, "{slowest}");
        prometheus.server.stop()
    });
}

#[test]
fn five_hundred_kernels_take_under_2000_series_and_a_short_process_has_rates() {
    with_hip(&[Backend::Prometheus], |hip| {
        let prometheus = Prometheus::start(&["--enable-feature=created-timestamp-zero-ingestion".into()])?;
        let run = hip.program("many_names").run().arg(hip.kernels_of("long_names")).args(["5", "1", "20"]);
        traced(run, &prometheus.endpoint())
            .env("OTEL_TRACES_EXPORTER", "none")
            .kernel_time(1_000, 1)
            .succeed();

        let all = prometheus.query(r#"{__name__!=""}"#)?;
        println!("{} series", all.len());
        assert!((1_000..=2_000).contains(&all.len()));
        assert!(all.iter().flat_map(|series| series.labels.values()).all(|label| label.len() <= 128));
        assert_eq!(prometheus.query("sum(rocm_kernel_launches_total)")?[0].value, 10_000.0);
        assert_eq!(prometheus.query("rate(rocm_kernel_time_seconds_total[4m]) > 0")?.len(), 500);
        prometheus.server.stop()
    });
}

/// A rate needs two points, and a window of four intervals still has them when an export fails.
#[test]
fn every_window_spans_four_exports() {
    let alerts = fs::read_to_string(workspace::root().join("docker/alerts.yaml")).unwrap();
    let panels = queries::in_the_dashboard("", "").into_iter().map(|query| query.text);
    for query in queries::in_the_manual("promql").into_iter().chain(panels).chain([alerts]) {
        for window in between(&query, "[", "]") {
            let minutes = window.strip_suffix('m').map(|minutes| minutes.parse::<u32>().unwrap());
            assert!(window.ends_with('h') || minutes.is_some_and(|minutes| minutes >= 4), "{query}");
        }
    }
    // Grafana makes `$__rate_interval` four times this, whatever the data source says.
    for panel in items(&queries::dashboard()["panels"]).iter().filter(|panel| panel["type"] != "row") {
        for target in items(&panel["targets"]) {
            assert!(
                !text(&target["expr"]).contains("$__rate_interval") || target["interval"] == "1m",
                "{target}"
            );
        }
    }
}
