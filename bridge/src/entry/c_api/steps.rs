//! The functions that begin and end a step, and that end a request that steps have served.

use std::ffi::{c_char, c_int};

use libc::{EINVAL, ENOENT};
use rocm_otel_model::{Repair, Request, Step};

use super::status;
use crate::context::abi::{RawRequest, RawStep, Versioned, read_prefix};
use crate::context::misuse;
use crate::domains::hip::Hip;
use crate::os::bytes;
use crate::os::fork::is_forked;
use crate::recorder::{ranges, steps, with_thread};

const MAX_REQUESTS: usize = 1_024;
/// Up to this many, further requests still keep their share of the step from the others.
const MAX_WEIGHED: usize = 65_536;
/// Requests in further phases count as having none.
const MAX_PHASES: usize = 16;

/// The phases of a step's requests. Most requests have the same pointer as the one before.
#[derive(Default)]
struct Phases<'a> {
    names: Vec<&'a [u8]>,
    last: Option<(*const c_char, u8)>,
}

impl Phases<'_> {
    /// # Safety
    /// `phase` must be null, or a C string that outlasts `self`.
    unsafe fn index(&mut self, phase: *const c_char) -> Option<u8> {
        if let Some((_, index)) = self.last.filter(|(last, _)| *last == phase) {
            return Some(index);
        }
        // SAFETY: guaranteed by the caller.
        let name = unsafe { bytes(phase) }.filter(|name| !name.is_empty())?;
        let index = self.names.iter().position(|known| *known == name).unwrap_or(self.names.len());
        if index == MAX_PHASES {
            misuse::count(Repair::RequestOverflow, 1);
            return None;
        } else if index == self.names.len() {
            self.names.push(name);
        }
        Some(self.last.insert((phase, index as u8)).1)
    }
}

/// The step with its requests. Without explicit counts of tokens, the weights of its requests are taken for them.
///
/// # Safety
/// The pointers in `raw` must be valid for what the header declares.
unsafe fn read_step(raw: &RawStep) -> Option<Step> {
    let is_readable = !raw.requests.is_null() && raw.request_size >= RawRequest::FIRST_SIZE;
    (is_readable || raw.request_count == 0).then_some(())?;
    let (mut phases, mut weights, mut omitted_weight) = (Phases::default(), [0.0; MAX_PHASES], 0.0);
    let mut requests = Vec::with_capacity(raw.request_count.min(MAX_REQUESTS));
    let mut untraced = 0;
    for index in 0..raw.request_count.min(MAX_WEIGHED) {
        // SAFETY: guaranteed by the caller.
        let given = unsafe { read_prefix(raw.requests.byte_add(index * raw.request_size), raw.request_size) };
        // SAFETY: guaranteed by the caller.
        let (phase, weight) = (unsafe { phases.index(given.phase) }, given.weight()?);
        if let Some(sum) = phase.and_then(|phase| weights.get_mut(usize::from(phase))) {
            *sum += weight;
        }
        if !given.is_traced() {
            untraced += 1;
            continue;
        }
        let request = Request { phase, ..given.request()? };
        match requests.len() < MAX_REQUESTS {
            true => requests.push(request),
            false => omitted_weight += weight,
        }
    }
    misuse::count(Repair::RequestOverflow, raw.request_count - untraced - requests.len());
    let weight_of = |phase: &str| {
        let found = phases.names.iter().zip(weights).find(|(name, _)| **name == phase.as_bytes());
        found.map_or(0, |(_, weight)| weight.round() as u64)
    };
    Some(Step {
        // SAFETY: guaranteed by the caller.
        name: ranges::text(unsafe { bytes(raw.name) }.unwrap_or_default(), "step"),
        number: raw.number,
        enclosing: with_thread(|thread| thread.contexts.span()).map(|context| context.span),
        requests,
        omitted_weight,
        tokens: if raw.tokens == [0; 2] { Step::TOKEN_PHASES.map(weight_of) } else { raw.tokens },
        phases: phases.names.iter().map(|phase| ranges::text(phase, "")).collect(),
        ..Step::default()
    })
}

/// # Safety
/// `raw` must be null, or valid for what the header declares, as must the pointers in it.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocm_otel_begin_step(raw: *const RawStep) -> c_int {
    status(|| {
        // SAFETY: guaranteed by the caller.
        let step = unsafe { read_step(&RawStep::read(raw)?) }.ok_or(EINVAL)?;
        // A forked child can't use HIP, and another thread may have held the steps' lock at the fork.
        if !is_forked() {
            steps::begin(Box::new(step));
            Hip::get().inspect(|hip| hip.close_left_steps());
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocm_otel_end_step() -> c_int {
    status(|| {
        if is_forked() || steps::end() {
            Hip::get().inspect(|hip| hip.close_left_steps());
            return Ok(());
        }
        misuse::count(Repair::Unbalanced, 1);
        Err(ENOENT)
    })
}

/// # Safety
/// `raw` must be null, or point at `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocm_otel_end_request(raw: *const RawRequest, size: usize) -> c_int {
    status(|| {
        (!raw.is_null() && size >= RawRequest::FIRST_SIZE).then_some(()).ok_or(EINVAL)?;
        // SAFETY: guaranteed by the caller.
        steps::end_request(unsafe { read_prefix(raw, size) }.request().ok_or(EINVAL)?);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    /// The words of a request of the first release, whose ids repeat these.
    fn request(trace_id: u64, span_id: u64, phase: &CStr, weight: f64) -> [u64; 6] {
        [trace_id, trace_id, span_id, 1, phase.as_ptr() as u64, weight.to_bits()]
    }

    fn read(requests: &[[u64; 6]]) -> Option<Step> {
        let words = [48, 0, 7, requests.as_ptr() as u64, requests.len() as u64, 48, 0, 0];
        // SAFETY: they are a step of the first release, whose pointers outlast the call.
        unsafe { read_step(&RawStep::read(words.as_ptr().cast()).ok()?) }
    }

    #[test]
    fn a_request_without_ids_counts_only_towards_the_tokens() {
        let (traced, untraced) = (request(1, 1, c"decode", 5.0), request(0, 0, c"decode", 0.0));
        let step = read(&[request(0, 0, c"prefill", 300.0), traced, untraced]).unwrap();
        assert_eq!((step.tokens, step.requests.len(), step.omitted_weight), ([300, 6], 1, 0.0));
        assert!(read(&[request(1, 0, c"decode", 1.0)]).is_none());
    }
}
