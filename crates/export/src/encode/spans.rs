//! Trace requests. Spans are spelled out straight into the buffer, with no allocation for each.

use std::collections::VecDeque;
use std::sync::Arc;

use rocm_otel_config::Limits as SpanLimits;
use rocm_otel_model::{Attributes, Event, Link, Resource, SpanData, Value};

use super::buffer::Buffer;
use super::common::{Envelope, attribute};
use super::json::Json;
use super::protobuf::Protobuf;
use super::writer::{Field, Writer};
use super::{Format, Limits};
use crate::counts::SpanCounts;

const TRACES: Envelope = Envelope {
    resources: Field(1, "resourceSpans"),
    scopes: Field(2, "scopeSpans"),
    items: Field(2, "spans"),
};
const KIND_INTERNAL: u32 = 1;
const STATUS_ERROR: u32 = 2;
const FLAG_SAMPLED: u32 = 1;

/// Turns spans into as many requests as the limits call for.
pub struct SpanRequests<'a, S> {
    /// What is left to encode. Each resource appears once, and no run is empty.
    resources: VecDeque<(&'a Resource, VecDeque<&'a [S]>)>,
    format: Format,
    limits: Limits,
}

impl<'a, S: SpanData> SpanRequests<'a, S> {
    /// Takes runs of spans, and brings together those of the same resource.
    pub fn new(
        runs: impl IntoIterator<Item = (&'a Resource, &'a [S])>,
        format: Format,
        limits: Limits,
    ) -> Self {
        let mut resources = VecDeque::<(&Resource, VecDeque<_>)>::new();
        for (resource, spans) in runs.into_iter().filter(|(_, spans)| !spans.is_empty()) {
            match resources.iter_mut().find(|(known, _)| Arc::ptr_eq(known, resource) || *known == resource) {
                Some((_, runs)) => runs.push_back(spans),
                None => resources.push_back((resource, VecDeque::from([spans]))),
            }
        }
        Self { resources, format, limits }
    }

    /// Replaces the contents of `out` by the next request, and says which spans it holds.
    pub fn next_into(&mut self, out: &mut Vec<u8>) -> Option<SpanCounts> {
        (!self.resources.is_empty()).then(|| match self.format {
            Format::Protobuf => Buffer::fill(out, |out| self.request::<Protobuf>(out)),
            Format::Json => Buffer::fill(out, |out| self.request::<Json>(out)),
        })
    }

    fn request<W: Writer>(&mut self, out: &mut Buffer) -> SpanCounts {
        let mut counts = SpanCounts::default();
        W::root(out, |out| {
            W::list(out, TRACES.resources, |out| {
                while let Some((resource, runs)) = self.resources.front_mut() {
                    let (mark, before) = (out.len(), counts);
                    TRACES.resource::<W>(out, resource, |out| {
                        fill::<W, S>(out, runs, &self.limits, &mut counts)
                    });
                    if counts == before {
                        out.truncate(mark);
                    }
                    if !runs.is_empty() {
                        break;
                    }
                    self.resources.pop_front();
                }
            });
        });
        counts
    }
}

/// Moves spans from `runs` into the request until it is full.
fn fill<W: Writer, S: SpanData>(
    out: &mut Buffer,
    runs: &mut VecDeque<&[S]>,
    limits: &Limits,
    counts: &mut SpanCounts,
) {
    let mut held = counts.total() as usize;
    while let Some(run) = runs.front_mut() {
        while let Some((next, rest)) = run.split_first() {
            let mark = out.len();
            W::item::<2>(out, TRACES.items, |out| span::<W, S>(out, next, &limits.span));
            if held > 0 && (out.len() > limits.request_bytes || held >= limits.request_spans) {
                return out.truncate(mark);
            }
            counts.add_one(next.span_type());
            held += 1;
            *run = rest;
        }
        runs.pop_front();
    }
}

#[inline(never)]
fn span<W: Writer, S: SpanData>(out: &mut Buffer, span: &S, limits: &SpanLimits) {
    let head = span.head();
    W::id(out, Field(1, "traceId"), head.trace_id.0);
    W::id(out, Field(2, "spanId"), head.span_id.0.get().to_be_bytes());
    if !head.trace_state.is_empty() {
        W::string(out, Field(3, "traceState"), head.trace_state);
    }
    if let Some(parent) = head.parent {
        W::id(out, Field(4, "parentSpanId"), parent.0.get().to_be_bytes());
    }
    W::string(out, Field(5, "name"), head.name);
    W::uint32(out, Field(6, "kind"), KIND_INTERNAL);
    W::fixed64(out, Field(7, "startTimeUnixNano"), head.start_unix_ns);
    W::fixed64(out, Field(8, "endTimeUnixNano"), head.end_unix_ns);

    let (mut seen, attribute_count, value_length) = (0, limits.attribute_count, value_length(limits));
    W::list(
        out,
        Field(9, "attributes"),
        #[inline(always)]
        |out| {
            // Inlined, it meets each key and each type of value as a constant.
            span.attributes(&mut std::convert::identity(
                #[inline(always)]
                |key: &str, value: Value<'_>| {
                    seen += 1;
                    if seen <= attribute_count {
                        attribute::<W>(out, Field(9, "attributes"), key, value, value_length);
                    }
                },
            ));
        },
    );
    dropped::<W>(out, Field(10, "droppedAttributesCount"), seen, limits.attribute_count);

    if !head.events.is_empty() {
        events::<W>(out, head.events, limits);
    }
    if !head.links.is_empty() {
        links::<W>(out, head.links, limits);
    }
    if let Some(message) = head.error {
        W::message(out, Field(15, "status"), |out| {
            W::string(out, Field(2, "message"), message);
            W::uint32(out, Field(3, "code"), STATUS_ERROR);
        });
    }
    W::fixed32(out, Field(16, "flags"), FLAG_SAMPLED);
}

fn events<W: Writer>(out: &mut Buffer, events: &[Event], limits: &SpanLimits) {
    const EVENTS: Field = Field(11, "events");
    W::list(out, EVENTS, |out| {
        for event in events.iter().take(limits.event_count) {
            W::item::<1>(out, EVENTS, |out| {
                W::fixed64(out, Field(1, "timeUnixNano"), event.time_unix_ns);
                W::string(out, Field(2, "name"), &event.name);
                limited_attributes::<W>(out, 3, &event.attributes, limits);
            });
        }
    });
    dropped::<W>(out, Field(12, "droppedEventsCount"), events.len(), limits.event_count);
}

fn links<W: Writer>(out: &mut Buffer, links: &[Link], limits: &SpanLimits) {
    const LINKS: Field = Field(13, "links");
    W::list(out, LINKS, |out| {
        for link in links.iter().take(limits.link_count) {
            W::item::<1>(out, LINKS, |out| {
                W::id(out, Field(1, "traceId"), link.trace_id.0);
                W::id(out, Field(2, "spanId"), link.span_id.0.get().to_be_bytes());
                limited_attributes::<W>(out, 4, &link.attributes, limits);
            });
        }
    });
    dropped::<W>(out, Field(14, "droppedLinksCount"), links.len(), limits.link_count);
}

/// Writes attributes as field `number`, and how many were dropped as the next field.
fn limited_attributes<W: Writer>(out: &mut Buffer, number: u8, attributes: &Attributes, limits: &SpanLimits) {
    let field = Field(number, "attributes");
    W::list(out, field, |out| {
        for (key, value) in attributes.iter().take(limits.attribute_count) {
            attribute::<W>(out, field, key, value, value_length(limits));
        }
    });
    let count = attributes.iter().count();
    dropped::<W>(out, Field(number + 1, "droppedAttributesCount"), count, limits.attribute_count);
}

#[inline(always)]
fn value_length(limits: &SpanLimits) -> usize {
    limits.attribute_value_length.unwrap_or(usize::MAX)
}

#[inline(always)]
fn dropped<W: Writer>(out: &mut Buffer, field: Field, count: usize, limit: usize) {
    if count > limit {
        W::uint32(out, field, u32::try_from(count - limit).unwrap_or(u32::MAX));
    }
}
