//! Measures what an agent and a gateway need for eight processes at the default budget of spans, and scales
//! that to a fleet. `docs/deployment.md` has the figures.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use rocm_otel_backends::{Prometheus, Server, Tiers};
use rocm_otel_harness::{Hip, Mode, Receiver, Release};
use serde_json::json;

const PROCESSES: u32 = 8;
/// Longer than a gateway holds a trace, and than the first metrics take.
const WARM_UP: Duration = Duration::from_secs(65);
const WINDOW: Duration = Duration::from_secs(120);

/// What a process has used so far.
struct Usage {
    cpu_seconds: f64,
    bytes_read: f64,
    bytes_written: f64,
    peak_mib: f64,
}

impl Usage {
    fn of(server: &Server) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{}/{file}", server.pid()));
        let field = |text: &str, name: &str| -> Result<f64> {
            let rest = text.split_once(name).with_context(|| format!("no {name}"))?.1;
            Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
        };
        let (stat, io) = (read("stat")?, read("io")?);
        let ticks = stat.rsplit_once(") ").context("a bad stat")?.1.split(' ').skip(11).take(2);
        Ok(Self {
            cpu_seconds: ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0,
            bytes_read: field(&io, "rchar:")?,
            bytes_written: field(&io, "wchar:")?,
            peak_mib: field(&read("status")?, "VmHWM:")? / 1024.0,
        })
    }
}

fn measure(hip: &Hip) -> Result<()> {
    let (backend, prometheus) = (Receiver::start_in(Mode::DiscardSpans), Prometheus::start(&[])?);
    let tiers = Tiers::start(1, &[backend.endpoint()], &prometheus.endpoint(), &json!({}))?;
    let servers = [&tiers.agents[0].server, &tiers.gateways[0].server, &prometheus.server];
    let read = || servers.into_iter().map(Usage::of).collect::<Result<Vec<_>>>();
    let idle = read()?;

    // Each serves requests of its own, several times as many as its budget has room for.
    let start = |number: u32| {
        let run = hip.program("shard").run().traced().env("ROCM_OTEL_ENDPOINT", tiers.agents[0].http.url());
        let mut shard = run.env("ROCM_OTEL_SPAN_BURST", "0").timeout(Duration::from_secs(3600)).spawn();
        shard.expect_line("ready");
        shard.send_line(&format!("pace {} {} 50", number * 1_000_000, number * 1_000_000 + 999_999));
        shard
    };
    let _shards: Vec<_> = (1..=PROCESSES).map(start).collect();
    thread::sleep(WARM_UP);
    let (before, started) = (read()?, Instant::now());
    thread::sleep(WINDOW);
    let (after, seconds) = (read()?, started.elapsed().as_secs_f64());

    let total = |query: &str| anyhow::Ok(prometheus.query(query)?.first().context("no data")?.value);
    let window = WINDOW.as_secs();
    let spans =
        total(&format!(r#"sum(rate(rocm_otel_records_total{{rocm_otel_outcome="exported"}}[{window}s]))"#))?;
    let lost = total(r#"sum(rocm_otel_records_total{rocm_otel_outcome="lost"})"#)?;
    let series = total(r#"count({instance!=""})"#)?;
    let of_kernels = total(r#"count({rocm_kernel_id!=""})"#)?;
    let each_kernel = of_kernels / total("count(rocm_kernel_launches_total)")?;
    let others = (series - of_kernels) / f64::from(PROCESSES);
    println!("{PROCESSES} processes for {seconds:.0} s, which lost {lost} records.");
    println!("A kernel has {each_kernel} series, and a process {others} more.");

    let rate = |server: usize, of: fn(&Usage) -> f64| (of(&after[server]) - of(&before[server])) / seconds;
    let (agent, gateway, metrics) = (0, 1, 2);
    println!(
        "The agent takes {:.3} cores and {:.0} MiB for {:.0} kB/s, and an idle gateway {:.0} MiB.\n",
        rate(agent, |it| it.cpu_seconds),
        after[agent].peak_mib,
        rate(agent, |it| it.bytes_read) / 1e3,
        idle[gateway].peak_mib,
    );
    println!("{:<42}{:>12}{:>12}{:>12}", "GPUs, with a process each", PROCESSES, 1_000, 10_000);
    for (name, figure) in [
        ("Spans a second", spans),
        ("To the gateways, MB/s", rate(gateway, |it| it.bytes_read) / 1e6),
        ("From the gateways, MB/s", rate(gateway, |it| it.bytes_written) / 1e6),
        ("The gateways' cores", rate(gateway, |it| it.cpu_seconds)),
        ("The gateways' memory over idle, GiB", (after[gateway].peak_mib - idle[gateway].peak_mib) / 1024.0),
        ("Series", series),
        ("To Prometheus, MB/s", rate(metrics, |it| it.bytes_read) / 1e6),
    ] {
        let scaled = |gpus: f64| figure * gpus / f64::from(PROCESSES);
        println!("{name:<42}{figure:>12.4}{:>12.2}{:>12.1}", scaled(1e3), scaled(1e4));
    }
    Ok(())
}

fn main() {
    Hip::test(Release::Conda, |hip| measure(hip).unwrap());
}
