//! Traces the workload into a temporary folder, and checks its spans against what it did.

use std::ffi::c_int;
use std::path::Path;
use std::{env, fs};

use itertools::Itertools;
use rocm_otel_config::var;
use rocm_otel_import::otlp::{Attributes, Line, Span};
use rocm_otel_model::names::attr;

use super::workload::{COPY_BYTES, KERNEL, LAUNCHES, WORKGROUP};
use super::{Finding, Libraries, probe};
use crate::child;
use crate::launch::Plan;

const REPORT: &str = "Please report it, with all of this output.";
/// What the GPU's clock may be off by, after the runtime has translated it.
const SLACK_NS: u64 = 1_000_000;

pub fn run(libraries: &Libraries, plan: Option<&Plan>, gpus: c_int) -> Vec<Finding> {
    let (Some(plan), Some(hip), 1..) = (plan, libraries.find("amdhip64"), gpus) else {
        return vec![Finding::problem(
            "It needs good settings, and a HIP that sees a GPU",
            "See to the problems above.",
        )];
    };
    let mut found = Vec::new();
    match trace(libraries, &hip.path, plan, &mut found) {
        Ok((gpus, files)) => found.extend(check_spans(gpus, &files)),
        Err(finding) => found.push(finding),
    }
    found
}

/// Returns the number of GPUs that the workload ran on, and the text of its output files.
fn trace(
    libraries: &Libraries,
    hip: &Path,
    plan: &Plan,
    found: &mut Vec<Finding>,
) -> Result<(usize, Vec<String>), Finding> {
    let setup_failed = |why: String| Finding::problem(format!("It could not be run: {why}"), "Check TMPDIR.");
    let folder = tempfile::tempdir().map_err(|why| setup_failed(why.to_string()))?;
    let mut command = probe::command(libraries, "workload", hip).map_err(setup_failed)?;
    command.envs(&plan.variables);
    // Only the source is kept of the user's settings, so that nothing is sent to their endpoint.
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.chain(plan.variables.keys().cloned()).filter(|name| name != var::SOURCE) {
        if ["OTEL_", "ROCM_OTEL_", "TRACE"].iter().any(|start| name.starts_with(start)) {
            command.env_remove(name);
        }
    }
    command.env(var::OUTPUT, folder.path()).env(var::DETAIL, "all").env(var::EXIT_TIMEOUT, "30s");

    let failed = |why: String| {
        let advice = "If programs that use hipRTC run here without rocm-otel, please report it, with all of this output.";
        Finding::problem(format!("The workload failed: {why}"), advice)
    };
    let output = child::run(&mut command).map_err(failed)?;
    let messages = output.stderr.lines().filter(|line| line.starts_with("rocm-otel"));
    found.extend(messages.map(Finding::note));
    let gpus = probe::read(&output).map_err(failed)?;
    if !output.status.success() {
        found
            .push(Finding::problem(format!("The workload ran, but ended with {}", output.failure()), REPORT));
    }
    let files = fs::read_dir(folder.path()).into_iter().flatten();
    Ok((gpus, files.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok()).collect()))
}

/// A span, and the attributes of its resource.
type SpanWithResource<'a> = (&'a Span<'a>, &'a Attributes<'a>);

/// The workload uses one GPU after another, so the order of the calls tells which GPU each belongs to.
fn check_spans(gpus: usize, files: &[String]) -> Vec<Finding> {
    let lines: Vec<Line> =
        files.iter().flat_map(|text| text.lines()).flat_map(serde_json::from_str).collect();
    let groups = lines.iter().flat_map(|line| &line.resource_spans);
    let spans: &Vec<SpanWithResource> =
        &groups.flat_map(|group| group.spans().map(|span| (span, &group.resource.attributes))).collect();
    let calls = |name: &str| {
        let named = spans.iter().map(|(span, _)| *span).filter(|span| span.name == name);
        named.sorted_by_key(|call| call.times()).collect_vec()
    };
    let [copies, launches, waits] = ["hipMemcpy", "hipModuleLaunchKernel", "hipDeviceSynchronize"].map(calls);
    let (seen, made) = (copies.len() + launches.len() + waits.len(), gpus * (LAUNCHES.len() + 2));
    if (copies.len(), waits.len(), seen) != (gpus, gpus, made) {
        return vec![Finding::problem(format!("{seen} spans came of the workload's {made} calls"), REPORT)];
    }
    let finding =
        |(gpu, launches): (usize, &[&Span])| match check_gpu(spans, copies[gpu], launches, waits[gpu]) {
            Ok(summary) => Finding::fine(format!("Device {gpu}, {summary}")),
            Err(why) => Finding::problem(format!("Device {gpu}: {why}"), REPORT),
        };
    launches.chunks(LAUNCHES.len()).enumerate().map(finding).collect()
}

fn check_gpu(
    spans: &[SpanWithResource],
    copy: &Span,
    launches: &[&Span],
    wait: &Span,
) -> Result<String, String> {
    let work = |call: &Span, name: &str| -> Result<Vec<&SpanWithResource>, String> {
        let is_under =
            |span: &Span| span.parent_span_id.0 == call.span_id.0 && span.trace_id.0 == call.trace_id.0;
        let work: Vec<_> = spans.iter().filter(|(span, _)| is_under(span) && span.name == name).collect();
        let (earliest, latest) = (call.times().0.saturating_sub(SLACK_NS), wait.times().1 + SLACK_NS);
        let mut times = work.iter().map(|(span, _)| span.times());
        match times.find(|&(start, end)| start < earliest || end <= start || end > latest) {
            Some(_) => Err(format!("the times of `{name}` are not between its call and the synchronisation")),
            None if work.is_empty() => Err(format!("{} has no `{name}` under it", call.name)),
            None => Ok(work),
        }
    };
    let (mut durations, mut gpu) = (Vec::new(), &Attributes::default());
    for (launch, groups) in launches.iter().zip(LAUNCHES) {
        let [&(kernel, resource)] = work(launch, &KERNEL.to_string_lossy())?[..] else {
            return Err("a launch has several kernels".into());
        };
        if kernel.attributes.integer(attr::KERNEL_GRID_SIZE) != Some((groups * WORKGROUP).into()) {
            return Err("a kernel has another's size".into());
        }
        let (start, end) = kernel.times();
        durations.push(format!("{:.1}", (end - start) as f64 / 1e3));
        gpu = resource;
    }
    work(copy, "copy host_to_device")?;
    if copy.attributes.integer(attr::COPY_BYTES) != Some(COPY_BYTES as u64) {
        return Err("the copy has the wrong size".into());
    }
    let (model, address) = (gpu.text(attr::HW_MODEL), gpu.text(attr::GPU_PCI_ADDRESS));
    if address.is_empty() {
        return Err("its kernels are on a GPU that the driver does not describe".into());
    }
    Ok(format!(
        "{model} at {address}: a copy and kernels of {} µs are under their calls",
        durations.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// One span of a line, and its resource.
    struct Written {
        span: Value,
        resource: Value,
    }

    /// The spans of a good run on one GPU. Times are in milliseconds.
    fn good() -> Vec<Written> {
        let span = |id: u64, parent: u64, name: &str, [start, end]: [u64; 2], (key, number): (&str, u64)| {
            Written {
                span: json!({
                    "spanId": id.to_string(), "parentSpanId": parent.to_string(), "name": name,
                    "startTimeUnixNano": (start * 1_000_000).to_string(), "endTimeUnixNano": (end * 1_000_000).to_string(),
                    "attributes": [{"key": key, "value": {"intValue": number.to_string()}}],
                }),
                resource: json!({"attributes": [{"key": attr::GPU_PCI_ADDRESS, "value": {"stringValue": "0000:41:00.0"}}]}),
            }
        };
        let mut spans = vec![
            span(1, 0, "hipMemcpy", [10, 12], (attr::COPY_BYTES, COPY_BYTES as u64)),
            span(2, 1, "copy host_to_device", [11, 12], ("", 0)),
            span(3, 0, "hipDeviceSynchronize", [150, 160], ("", 0)),
        ];
        for groups in LAUNCHES.map(u64::from) {
            let size = (attr::KERNEL_GRID_SIZE, groups * 64);
            spans.push(span(groups, 0, "hipModuleLaunchKernel", [groups, groups + 1], size));
            spans.push(span(groups + 10, groups, "rocm_otel_self_test", [groups + 1, groups + 2], size));
        }
        spans
    }

    #[test]
    fn each_way_for_spans_to_be_wrong_fails_it() {
        let conclusion = |corrupt: fn(&mut Vec<Written>)| {
            let mut spans = good();
            corrupt(&mut spans);
            let line = |Written { span, resource }| {
                json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]})
                    .to_string()
            };
            let finding = check_spans(1, &spans.into_iter().map(line).collect::<Vec<_>>()).remove(0);
            finding.advice.map_or("fine".to_owned(), |_| finding.text)
        };
        assert_eq!(conclusion(|_| {}), "fine");
        assert!(conclusion(Vec::clear).starts_with("0 spans"));
        assert!(conclusion(|spans| drop(spans.remove(1))).contains("no `copy"));
        assert!(
            conclusion(|spans| spans[8].span["parentSpanId"] = "0".into())
                .contains("no `rocm_otel_self_test`")
        );
        assert!(conclusion(|spans| spans[8].span["endTimeUnixNano"] = "900000000".into()).contains("times"));
        assert!(conclusion(|spans| spans[8].span["attributes"] = json!([])).contains("size"));
        assert!(conclusion(|spans| spans[8].resource = json!({})).contains("does not describe"));
    }
}
