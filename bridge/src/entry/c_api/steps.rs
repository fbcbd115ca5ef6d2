//! The functions that begin and end a step.

use std::ffi::c_int;
use std::mem::offset_of;

use libc::{EINVAL, ENOENT};
use rocm_otel_model::{Export, Repair, Request, Step};

use super::status;
use crate::context::abi::{RawRequest, RawStep, Versioned, read_prefix};
use crate::context::misuse;
use crate::os::bytes;
use crate::os::fork::is_forked;
use crate::recorder::{ranges, steps, with_thread};

const MAX_REQUESTS: usize = 1_024;
/// Requests in further phases count as having none.
const MAX_PHASES: usize = 16;
/// Keeps the sum of the weights finite.
const MAX_WEIGHT: f64 = 1e18;

/// # Safety
/// `raw` must be null, or valid for what the header declares, as must the pointers in it.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocm_otel_begin_step(raw: *const RawStep) -> c_int {
    // SAFETY: guaranteed by the caller.
    status(|| unsafe {
        let raw = RawStep::read(raw)?;
        if raw.request_count > 0
            && (raw.requests.is_null() || raw.request_size < offset_of!(RawRequest, randomness))
        {
            return Err(EINVAL);
        }
        let mut phases: Vec<&[u8]> = Vec::new();
        let requests = (0..raw.request_count.min(MAX_REQUESTS)).map(|index| {
            let request = read_prefix(raw.requests.byte_add(index * raw.request_size), raw.request_size);
            let phase = bytes(request.phase).filter(|phase| !phase.is_empty()).and_then(|phase| {
                if !phases.contains(&phase) && phases.len() < MAX_PHASES {
                    phases.push(phase);
                }
                let index = phases.iter().position(|known| *known == phase);
                if index.is_none() {
                    misuse::count(Repair::RequestOverflow, 1);
                }
                index.map(|index| index as u8)
            });
            let weight = Some(if request.weight == 0.0 { 1.0 } else { request.weight.min(MAX_WEIGHT) })
                .filter(|_| request.weight >= 0.0)?;
            Some(Request { context: request.context()?, phase, weight })
        });
        let requests = requests.collect::<Option<Vec<_>>>().ok_or(EINVAL)?;
        if raw.request_count > requests.len() {
            misuse::count(Repair::RequestOverflow, raw.request_count - requests.len());
        }
        // A forked child can't use HIP, and another thread may have held the steps' lock at the fork.
        if !is_forked() {
            steps::begin(Box::new(Step {
                serial: 0,
                name: ranges::text(bytes(raw.name).unwrap_or_default(), "step"),
                number: raw.number,
                start: 0,
                end: 0,
                export: Export::No,
                enclosing: with_thread(|thread| thread.contexts.span()).map(|context| context.span),
                requests,
                phases: phases.into_iter().map(|phase| ranges::text(phase, "")).collect(),
            }));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocm_otel_end_step() -> c_int {
    status(|| {
        if is_forked() || steps::end() {
            return Ok(());
        }
        misuse::count(Repair::Unbalanced, 1);
        Err(ENOENT)
    })
}
