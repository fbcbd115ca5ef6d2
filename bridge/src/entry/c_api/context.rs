//! The C API's functions for span contexts, ranges and marks.
//!
//! # Safety
//! Each pointer must be null, or valid for what the header declares.

use std::ffi::{c_char, c_int, c_void};

use libc::{EINVAL, ENOENT, ENOSPC};
use rocm_otel_config::TraceParent;
use rocm_otel_config::tracestate::{self, Sampling};
use rocm_otel_model::{Context, Repair, SpanRef};

use super::{Outcome, status};
use crate::context::abi::{RawContext, Versioned};
use crate::context::providers::Provider;
use crate::context::{ThreadRecord, context, misuse, providers};
use crate::os::bytes;
use crate::recorder;
use crate::recorder::{ranges, steps, with_thread};

const MAX_LINKS: usize = 128;

#[inline]
fn push(context: Option<Context>) -> Outcome {
    let context = context.ok_or(EINVAL)?;
    with_thread(|thread| thread.contexts.push(context));
    Ok(())
}

// These two can't panic or set `errno`, so they skip the cost of `contain`.
#[unsafe(no_mangle)]
extern "C" fn rocm_otel_push_context(
    trace_id: Option<&[u8; 16]>,
    span_id: Option<&[u8; 8]>,
    flags: u8,
) -> c_int {
    let (Some(trace_id), Some(span_id)) = (trace_id, span_id) else { return EINVAL };
    push(context(*trace_id, *span_id, flags, Sampling::default())).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn rocm_otel_pop_context() -> c_int {
    if with_thread(|thread| thread.pop_context()) {
        return 0;
    }
    misuse::count(Repair::Unbalanced, 1);
    ENOENT
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocm_otel_push(raw: *const RawContext) -> c_int {
    status(|| {
        // SAFETY: the module's safety rule.
        let raw = unsafe { RawContext::read(raw) }?;
        let context = raw.context().filter(|_| raw.link_count == 0 || !raw.links.is_null()).ok_or(EINVAL)?;
        if raw.link_count > 0 {
            // SAFETY: the module's safety rule, and the pointer is not null.
            let links = unsafe { std::slice::from_raw_parts(raw.links, raw.link_count.min(MAX_LINKS)) };
            let links: Option<Vec<_>> =
                links.iter().map(|link| SpanRef::new(link.trace_id, link.span_id)).collect();
            let links = links.ok_or(EINVAL)?;
            misuse::count(Repair::LinkOverflow, raw.link_count - links.len());
            if context.sampled {
                recorder::link(context.span, links);
            }
        }
        push(Some(context))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocm_otel_push_traceparent(traceparent: *const c_char, state: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the module's safety rule.
        let [header, state] = [traceparent, state].map(|text| str::from_utf8(unsafe { bytes(text) }?).ok());
        let parent = header.and_then(|header| TraceParent::parse(header).ok()).ok_or(EINVAL)?;
        let sampling = state.map(tracestate::sampling).unwrap_or_default();
        push(context(parent.trace_id, parent.span_id, parent.sampled.into(), sampling))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocm_otel_end_context(trace_id: Option<&[u8; 16]>, span_id: Option<&[u8; 8]>) -> c_int {
    status(|| {
        let span = SpanRef::new(*trace_id.ok_or(EINVAL)?, *span_id.ok_or(EINVAL)?).ok_or(EINVAL)?;
        steps::end_span(span);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocm_otel_add_context_provider(provider: Option<Provider>) -> c_int {
    status(|| providers::add(provider.ok_or(EINVAL)?).then_some(()).ok_or(ENOSPC))
}

#[unsafe(no_mangle)]
extern "C" fn rocm_otel_remove_context_provider(provider: Option<Provider>) -> c_int {
    status(|| providers::remove(provider.ok_or(EINVAL)?).then_some(()).ok_or(ENOENT))
}

#[unsafe(no_mangle)]
extern "C" fn rocm_otel_thread_record() -> *mut c_void {
    with_thread(|thread| thread.contexts.record.as_ptr().cast())
}

/// The record may gain fields at its end, and whoever writes it may be of another release.
#[unsafe(no_mangle)]
extern "C" fn rocm_otel_thread_record_size() -> usize {
    size_of::<ThreadRecord>()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocm_otel_push_range(name: *const c_char) -> c_int {
    // SAFETY: the module's safety rule.
    status(|| unsafe { bytes(name) }.map(|name| _ = ranges::push(name)).ok_or(EINVAL))
}

#[unsafe(no_mangle)]
extern "C" fn rocm_otel_pop_range() -> c_int {
    status(|| ranges::pop().map(drop).ok_or(ENOENT))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocm_otel_mark(text: *const c_char) -> c_int {
    // SAFETY: the module's safety rule.
    status(|| unsafe { bytes(text) }.map(ranges::mark).ok_or(EINVAL))
}
