//! Numbered steps of the whole process: a training step, or a server's batch.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::Context;
use crate::abi::{self, BRIDGE, Name};

/// Counts the steps begun, so that a guard which outlives its step does not end the next one.
static LATEST: AtomicU64 = AtomicU64::new(0);

/// A request that a step serves.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    context: Context,
    phase: Option<&'a str>,
    weight: f64,
    arrival: Option<SystemTime>,
    preemptions: u32,
}

impl<'a> Request<'a> {
    /// The request whose span is `context`. Call [`Request::end`] after its last step.
    pub const fn new(context: Context) -> Self {
        Self { context, phase: None, weight: 1.0, arrival: None, preemptions: 0 }
    }

    /// Names what this step does for it, such as `prefill` or `decode`. It gets a summary for each phase.
    pub const fn with_phase(self, phase: &'a str) -> Self {
        Self { phase: Some(phase), ..self }
    }

    /// Sets its part of the step, such as its tokens. The default is 1.
    pub const fn with_weight(self, weight: f64) -> Self {
        Self { weight, ..self }
    }

    /// Says when the server received it, so that its wait for a first step gets a span.
    pub const fn with_arrival(self, arrival: SystemTime) -> Self {
        Self { arrival: Some(arrival), ..self }
    }

    /// Says how often the server has put it back in the queue so far.
    pub const fn with_preemptions(self, preemptions: u32) -> Self {
        Self { preemptions, ..self }
    }

    /// Says that no more steps will serve it, whether or not any has, so that its summaries are exported.
    pub fn end(&self) {
        match BRIDGE.end_request {
            // SAFETY: the struct lasts for the call, which copies it.
            Some(end) => _ = unsafe { end(&self.describe(None), size_of::<abi::Request>()) },
            None => self.context.end(),
        }
    }

    fn describe(&self, phase: Option<&Name>) -> abi::Request {
        let arrival = self.arrival.and_then(|arrival| arrival.duration_since(UNIX_EPOCH).ok());
        abi::Request {
            trace_id: self.context.trace_id,
            span_id: self.context.span_id,
            flags: self.context.flags,
            phase: phase.map_or(ptr::null(), Name::as_ptr),
            weight: self.weight,
            randomness: self.context.randomness.unwrap_or(0),
            has_randomness: self.context.randomness.is_some().into(),
            arrival: arrival.and_then(|since| since.as_nanos().try_into().ok()).unwrap_or(0),
            preemptions: self.preemptions,
            is_root: 0,
        }
    }
}

/// Begins a step, which has a trace of its own and covers every thread that has no context of its own.
/// The host leaves it when the guard is dropped, or the next step begins. Its span lasts until its GPU work has ended.
pub fn step(name: &str, number: u64) -> StepGuard {
    step_serving(name, number, &[])
}

/// As [`step`], for a step whose GPU time is shared out among requests.
pub fn step_serving(name: &str, number: u64, requests: &[Request]) -> StepGuard {
    let Some(begin) = BRIDGE.begin_step else { return StepGuard { sequence: None } };
    let name = Name::new(name);
    let phases: Vec<_> = requests.iter().map(|request| request.phase.map(Name::new)).collect();
    let requests: Vec<_> =
        requests.iter().zip(&phases).map(|(it, phase)| it.describe(phase.as_ref())).collect();
    let step = abi::Step {
        size: size_of::<abi::Step>(),
        name: name.as_ptr(),
        number,
        requests: requests.as_ptr(),
        request_count: requests.len(),
        request_size: size_of::<abi::Request>(),
        tokens: [0; 2],
    };
    // SAFETY: the struct and all that it points to last for the call, which copies them.
    let begun = unsafe { begin(&step) } == 0;
    StepGuard { sequence: begun.then(|| LATEST.fetch_add(1, Ordering::Relaxed) + 1) }
}

/// Ends its step when dropped. A step is the process's, so the guard may cross threads and `await`s.
#[derive(Debug)]
#[must_use = "the step lasts only until the guard is dropped"]
pub struct StepGuard {
    sequence: Option<u64>,
}

impl Drop for StepGuard {
    fn drop(&mut self) {
        if self.sequence == Some(LATEST.load(Ordering::Relaxed))
            && let Some(end) = BRIDGE.end_step
        {
            // SAFETY: it takes no argument.
            unsafe { end() };
        }
    }
}
