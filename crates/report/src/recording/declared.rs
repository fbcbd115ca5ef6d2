//! The steps and requests that a program declared, as their own spans describe them.

use rocm_otel_import::otlp::Span;
use rocm_otel_model::names::attr;
use rocm_otel_model::{PerCause, SlowCause};

use crate::strings::Strings;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Step,
    /// A `gpu summary`.
    Request,
    /// A phase of a request that steps served. The work is under those steps.
    Phase,
}

/// Times are nanoseconds, and texts are numbers in the recording's strings.
pub struct Declared {
    pub role: Role,
    /// The id of the span that its calls descend from.
    pub root: u64,
    pub span_id: u64,
    pub trace: u32,
    pub name: u32,
    pub number: Option<u64>,
    pub start: u64,
    pub end: u64,
    pub size: [u64; 2],
    pub host_time: Option<u64>,
    pub wait_time: u64,
    pub kernels: Option<u64>,
    /// Where its time went on the GPU, by its attributes.
    pub parts: Option<PerCause<u64>>,
    /// It was exported for being slow or failing, or on demand, and so is no sample of its like.
    pub is_outlier: bool,
    /// What the library found: the excess, the cause and the detail.
    pub verdict: Option<(u64, u32, u32)>,
}

impl Declared {
    pub fn of(span: &Span, span_type: &str, strings: &mut Strings) -> Option<Self> {
        let (attributes, (start, end)) = (&span.attributes, span.times());
        let time = |key| attributes.number(key).map(|seconds| ((seconds * 1e9) as u64).min(end - start));
        let count = |key| attributes.integer(key).unwrap_or(0);
        let (span_id, phase) = (span.span_id.span_id(), attributes.text(attr::STEP_PHASE));
        let (role, root, size) = match span_type {
            "step" => (Role::Step, span_id, [attr::STEP_PREFILL_TOKENS, attr::STEP_DECODE_TOKENS].map(count)),
            _ if span.name == "gpu summary" => (Role::Request, span.parent_span_id.span_id(), [0; 2]),
            // The length of a prompt shows only in its GPU time.
            _ if phase == "prefill" => (Role::Phase, 0, [time(attr::SUMMARY_GPU_TIME).unwrap_or(0), 0]),
            _ if span.name.starts_with("gpu ") => (Role::Phase, 0, [count(attr::SUMMARY_STEPS), 0]),
            _ => return None,
        };
        let kernel_keys = [attr::SUMMARY_KERNEL_TIME, attr::STEP_GPU_TIME, attr::SUMMARY_STEP_TIME];
        let parts =
            kernel_keys.into_iter().find_map(time).or((phase == "queue").then_some(0)).map(|on_gpu| {
                let (mut parts, contention) = (PerCause::default(), time(attr::SUMMARY_CONTENTION_TIME));
                parts[SlowCause::Kernel] = on_gpu.saturating_sub(contention.unwrap_or(0));
                parts[SlowCause::Collective] = time(attr::SUMMARY_COLLECTIVE_TIME).unwrap_or(0);
                parts[SlowCause::Copy] = time(attr::SUMMARY_COPY_TIME).unwrap_or(0);
                parts[SlowCause::Queue] = match &*phase {
                    "queue" => end - start,
                    _ => time(attr::SUMMARY_QUEUE_TIME).or(contention).unwrap_or(0),
                };
                parts
            });
        let [cause, detail] =
            [attr::SLOW_CAUSE, attr::SLOW_DETAIL].map(|key| strings.number(&attributes.text(key)));
        let verdict = (cause != 0).then(|| (time(attr::SLOW_EXCESS).unwrap_or(0), cause, detail));
        Some(Self {
            role,
            root,
            span_id,
            trace: strings.number(&span.trace_id.0),
            name: strings.number(&span.name),
            number: attributes.integer(attr::STEP_NUMBER),
            start,
            end,
            size,
            host_time: time(attr::STEP_HOST_TIME),
            wait_time: time(attr::SUMMARY_WAIT_TIME).unwrap_or(0),
            kernels: attributes.integer(attr::SUMMARY_KERNELS),
            parts,
            is_outlier: !attributes.text(attr::SAMPLING_REASON).is_empty(),
            verdict,
        })
    }
}
