//! The Compose file's Collector, Jaeger and Prometheus, with a job in which one thing after another goes wrong.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rocm_otel_backends::{Collector, Jaeger, Prometheus, eventually};
use rocm_otel_harness::{Rccl, Receiver, Run, Telemetry};
use rocm_otel_runtimes::Backend;
use serde_json::json;

use crate::queries::{self, Query, between, items, text};
use crate::support::{check_exemplars, have, traced, yaml};

const HOST: &str = "node7";
const SECOND_GPU: &str = "GPU-5eed000000000002";

#[test]
fn each_alert_comes_with_its_fault_and_every_query_returns_data() {
    Rccl::test(|rccl| {
        if have(&Backend::ALL) {
            run_job(rccl).unwrap();
        }
    });
}

fn run_job(rccl: &Rccl) -> Result<()> {
    let (jaeger, prometheus, tempo) = (Jaeger::start()?, Prometheus::start(&features())?, Receiver::start());
    let variables = [
        ("JAEGER_ENDPOINT", &*jaeger.grpc.url()),
        ("TEMPO_ENDPOINT", &tempo.endpoint()),
        ("METRICS_ENDPOINT", &prometheus.endpoint()),
    ];
    let collector = Collector::start("docker/collector.yaml", &variables, json!({}))?;
    let machine = tempfile::tempdir()?;
    let on_the_machine = |run: Run, service: &str| {
        traced(run, &collector.http.url())
            .gpus(2)
            .env("VGPU_STATE_DIR", machine.path())
            .env("OTEL_SERVICE_NAME", service)
            .env("OTEL_RESOURCE_ATTRIBUTES", format!("host.name={HOST}"))
            .env("OTEL_METRIC_EXPORT_INTERVAL", "1000")
    };
    let job = on_the_machine(rccl.linked("job"), "train").kernel_time(100_000_000, 0);
    let mut job = job.env("ROCM_OTEL_HANG_TIMEOUT", "10s").spawn();
    let mut alerts = Alerts { prometheus: &prometheus, seen: BTreeSet::new() };

    // A loaded machine can hold a rank up, so the job goes on until that has evened out.
    job.expect_line("ready");
    // These make the baseline beside which the late steps are slow.
    job.send_commands(&["even 12"]);
    eventually(|| {
        job.send_commands(&["even 2"]);
        alerts.only(&[])
    })?;
    eventually(|| {
        job.send_commands(&["late 1"]);
        alerts.only(&["GpuStraggler"])
    })?;
    alerts.expect("GpuStraggler", "rocm_communicator_rank", "1")?;

    count_errors(machine.path(), 0, 500)?;
    alerts.expect("GpuCorrectedErrors", "hw_id", SECOND_GPU)?;
    eventually(|| alerts.only(&["GpuCorrectedErrors", "GpuStraggler"]))?;
    count_errors(machine.path(), 1, 500)?;
    alerts.expect("GpuUncorrectedErrors", "hw_id", SECOND_GPU)?;

    let lossy = on_the_machine(rccl.hip.program("workload").run().args(["start", "mixed 1000"]), "lossy");
    lossy.env("ROCM_OTEL_BSP_MAX_QUEUE_SIZE", "4").succeed();
    alerts.expect("GpuRecordsLost", "job", "lossy")?;

    job.send_commands(&["miss"]);
    alerts.expect("GpuHang", "rocm_communicator_rank", "0")?;
    alerts.expect("GpuRankMissing", "rocm_communicator_rank", "1")?;
    alerts.assert_all_were_seen()?;

    for query in queries::in_the_dashboard("train", HOST).iter().chain(&queries::in_the_dashboard(".*", ".*"))
    {
        check_query(&prometheus, Duration::ZERO, query)?;
        if query.shows_exemplars {
            eventually(|| check_exemplars(&prometheus, &jaeger, &query.text))?;
        }
    }
    for text in queries::in_the_manual("promql") {
        // One of them compares with two minutes before.
        check_query(&prometheus, Duration::from_secs(120), &Query { text, ..Query::default() })?;
    }

    job.send_commands(&["join"]);
    eventually(|| {
        alerts.only(&["GpuCorrectedErrors", "GpuRecordsLost", "GpuStraggler", "GpuUncorrectedErrors"])
    })?;
    job.succeed();
    collector.server.stop()?;
    let in_tempo = tempo.telemetry();
    assert_traceql_names_what_spans_have(&in_tempo);
    let collective = in_tempo.named("ncclAllReduce")[0].text("rocm.collective.id");
    assert_eq!(jaeger.search("train", "rocm.collective.id", collective)?.len(), 2, "a trace for each rank");
    jaeger.server.stop()?;
    prometheus.server.stop()
}

/// The features that the Compose file gives Prometheus.
fn features() -> Vec<String> {
    let compose = yaml("docker/compose.yaml");
    let flags: Vec<_> = items(&compose["services"]["prometheus"]["command"]).iter().map(text).collect();
    assert!(flags.contains(&"--web.enable-otlp-receiver"));
    flags.into_iter().filter(|flag| flag.starts_with("--enable-feature")).map(String::from).collect()
}

/// Sets the second GPU's counts of memory errors.
fn count_errors(machine: &Path, uncorrected: u32, corrected: u32) -> Result<()> {
    let folder = machine.join("override/1/ras");
    fs::create_dir_all(&folder)?;
    fs::write(machine.join("counts"), format!("ue: {uncorrected}\nce: {corrected}\n"))?;
    Ok(fs::rename(machine.join("counts"), folder.join("umc_err_count"))?)
}

fn check_query(prometheus: &Prometheus, wait: Duration, query: &Query) -> Result<()> {
    let result = prometheus.query_in(wait, &query.text)?;
    ensure!(result.iter().any(|series| series.value.is_finite()), "no data for {}", query.text);
    for series in result {
        let missing = query.labels.iter().find(|label| !series.labels.contains_key(*label));
        ensure!(missing.is_none(), "{} gives no {missing:?}", query.text);
    }
    Ok(())
}

/// No Tempo runs here, so this checks that some span has each attribute that a query names.
fn assert_traceql_names_what_spans_have(telemetry: &Telemetry) {
    for query in queries::in_the_manual("traceql") {
        let words = query.split(|letter: char| !letter.is_alphanumeric() && !"._".contains(letter));
        let names: Vec<_> = words.filter_map(|word| word.split_once('.')).collect();
        assert!(names.iter().any(|(scope, _)| ["span", "resource"].contains(scope)), "{query}");
        for (scope, key) in names {
            let has = |span: &rocm_otel_harness::Span| match scope {
                "span" => span.get(key).is_some(),
                "resource" => span.resource.get(key).is_some(),
                number => number.parse::<u64>().is_ok(),
            };
            assert!(telemetry.spans.iter().any(has), "no span has {scope}.{key}, as in {query}");
        }
    }
}

/// The alerts that Prometheus itself derives from `docker/alerts.yaml`. One that is pending counts.
struct Alerts<'a> {
    prometheus: &'a Prometheus,
    seen: BTreeSet<String>,
}

impl Alerts<'_> {
    fn rules(&self) -> Result<Vec<serde_json::Value>> {
        let groups = self.prometheus.api("rules", &[])?["groups"].take();
        Ok(items(&groups).iter().flat_map(|group| items(&group["rules"])).cloned().collect())
    }

    /// Waits for one alert of this name, which blames `value` and has each label that its summary shows.
    fn expect(&mut self, name: &str, label: &str, value: &str) -> Result<()> {
        self.seen.insert(name.into());
        eventually(|| {
            let rule = self.rules()?.into_iter().find(|rule| rule["name"] == name).expect("no such rule");
            let [alert] = items(&rule["alerts"]) else { anyhow::bail!("not one alert: {rule}") };
            ensure!(alert["labels"][label] == value, "{alert}");
            let shown = between(text(&rule["annotations"]["summary"]), "$labels.", "}}");
            ensure!(shown.iter().all(|label| alert["labels"][label].is_string()), "{shown:?} of {alert}");
            ensure!(text(&alert["annotations"]["summary"]).contains(HOST), "{alert}");
            Ok(())
        })
    }

    /// Checks that the conditions of these alerts hold and of no others, and that both ranks are recorded.
    fn only(&self, names: &[&str]) -> Result<()> {
        let mut holding = BTreeSet::new();
        for rule in self.rules()? {
            let name = text(&rule["name"]);
            if rule["type"] == "recording" {
                ensure!(self.prometheus.query(name)?.len() == 2, "not two series of {name}");
            } else if !self.prometheus.query(text(&rule["query"]))?.is_empty() {
                holding.insert(name.to_owned());
            }
        }
        ensure!(holding.iter().eq(names), "{holding:?} hold, and not {names:?}");
        Ok(())
    }

    fn assert_all_were_seen(&self) -> Result<()> {
        for rule in self.rules()? {
            assert_eq!(rule["health"], "ok", "{rule}");
            assert!(
                rule["type"] == "recording" || self.seen.contains(text(&rule["name"])),
                "untested: {rule}"
            );
        }
        Ok(())
    }
}
