//! `rocm-otel ctl`: sends a request to running processes, and shows their answers.

use std::ffi::c_int;
use std::io;

use anyhow::{Context, anyhow, bail};
use rocm_otel_control::{Request, State, Status};
use rocm_otel_report::text::{Page, record_counts, units};

use crate::{FAILED, console};

#[derive(clap::Args)]
#[command(override_usage = "rocm-otel ctl <PID|--all> status
       rocm-otel ctl <PID|--all> detail <auto|tail|all|metrics|off>
       rocm-otel ctl <PID|--all> capture <DURATION>
       rocm-otel ctl <PID|--all> dump [DURATION]")]
pub struct Arguments {
    /// Ask each of your traced processes (as root, everyone's)
    #[arg(long)]
    all: bool,
    /// The process id unless --all is given, then the request
    #[arg(required = true)]
    words: Vec<String>,
}

impl Arguments {
    /// The process, or `None` for all, and the request.
    pub fn resolve(&self) -> anyhow::Result<(Option<u32>, Request)> {
        let (pid, words) = match &self.words[..] {
            [pid, words @ ..] if !self.all => {
                let pid =
                    pid.parse().map_err(|_| anyhow!("\"{pid}\" is not a process id; give one, or --all"))?;
                (Some(pid), words)
            }
            words => (None, words),
        };
        if words.is_empty() {
            bail!("say what to ask for: status, detail LEVEL, capture DURATION or dump [DURATION]");
        }
        Ok((pid, words.join(" ").parse()?))
    }
}

/// Asks one process, or all.
pub fn send(pid: Option<u32>, request: Request) -> anyhow::Result<c_int> {
    let answers = match pid {
        Some(pid) => vec![(pid, rocm_otel_control::send(pid, request))],
        None => rocm_otel_control::send_to_all(request).context("can't list the processes")?,
    };
    if answers.is_empty() {
        bail!("no traced process was found");
    }
    let mut page = Page::for_stream(&io::stdout());
    let mut exit_status = 0;
    for (pid, answer) in answers {
        match answer {
            Ok(status) if request == Request::Status => describe(&mut page, &status),
            Ok(status) if matches!(request, Request::Dump(_)) => page.plain(&format!(
                "{}; exporting {} held spans",
                headline(&status),
                units::count(status.dumped_spans as f64)
            )),
            Ok(status) => page.plain(&headline(&status)),
            Err(why) => {
                console::eprint(format_args!("process {pid} {why}"));
                exit_status = FAILED;
            }
        }
    }
    console::print(page.into_text())?;
    Ok(exit_status)
}

fn headline(status: &Status) -> String {
    let state = match &status.state {
        State::Active => format!("active, detail {}", status.detail),
        State::Off => "off".to_owned(),
        State::SteppedAside { reason } => format!("stepped aside: {reason}"),
        State::Unknown => "in a state that this version does not know".to_owned(),
    };
    let capture =
        status.capture_left.map(|left| format!(", capturing for {}", units::seconds(left.as_secs_f64())));
    format!("{} (pid {}): {state}{}", status.service_name, status.pid, capture.unwrap_or_default())
}

fn describe(page: &mut Page, status: &Status) {
    page.heading(&headline(status));
    let field = |page: &mut Page, name: &str, value: &str| page.line(&format!("{name:<12} {value}"));
    let runtime = status.runtime.as_ref().map(|runtime| format!("HIP {}, {}", runtime.version, runtime.path));
    field(page, "runtime", runtime.as_deref().unwrap_or("none found"));
    if let Some(source) = &status.source {
        field(page, "source", &format!("{}, because {}", source.name, source.reason));
    }
    if let Some(sdk) = &status.sdk {
        field(page, "SDK", &format!("rocprofiler-sdk {}, {}", sdk.version, sdk.path));
        field(page, "SDK's leak", &units::bytes(sdk.leaked_bytes as f64));
        for context in &sdk.contexts {
            let state = match (context.valid, context.active) {
                (true, true) => "valid, active",
                (true, false) => "valid, stopped",
                (false, _) => {
                    &format!("not valid: {}", context.problem.as_deref().unwrap_or("no reason given"))
                }
            };
            field(page, "context", &format!("{}: {state}", context.name));
        }
    }
    for gpu in &status.gpus {
        field(page, &format!("GPU {}", gpu.index), &format!("{} ({}), {}", gpu.model, gpu.arch, gpu.id));
    }
    for hang in &status.hangs {
        let number = hang.sequence.map(|sequence| format!(" {sequence}")).unwrap_or_default();
        let place =
            hang.stream.zip(hang.device).map(|(id, device)| format!(" on stream {id} of device {device}"));
        let (place, time) = (place.unwrap_or_default(), units::seconds(hang.seconds));
        page.gap();
        field(page, "HANG", &format!("waiting for {}{number}{place} for {time}", hang.awaited));
        if !hang.last_kernels.is_empty() {
            field(page, "last kernels", &hang.last_kernels.join(", "));
        }
        for communicator in &hang.communicators {
            field(page, "communicator", communicator);
        }
    }
    for destination in &status.destinations {
        page.gap();
        field(page, "destination", &destination.address);
        field(page, "projected", &format!("{} a day", units::bytes(destination.bytes_per_day as f64)));
        field(page, "queued spans", &units::count(destination.queued_spans as f64));
        if let Some(error) = &destination.last_error {
            field(page, "last error", error);
        }
        page.table(&record_counts(&destination.records));
    }
}
