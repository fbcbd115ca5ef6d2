//! Prints spans as an indented tree without ids or times, so that a wrong parent shows in a snapshot's diff.

use std::fmt::{self, Write};

use crate::{Span, Telemetry};

/// Spans as text: siblings by start time, and a run of identical subtrees once, marked `x100`.
#[must_use]
pub struct Tree<'a> {
    telemetry: &'a Telemetry,
    attributes: &'a [&'a str],
    keep: Box<dyn Fn(&Span) -> bool + 'a>,
}

impl<'a> Tree<'a> {
    pub(crate) fn new(telemetry: &'a Telemetry) -> Self {
        Self { telemetry, attributes: &[], keep: Box::new(|_| true) }
    }

    /// Shows these attributes on the spans that have them.
    pub fn attributes(self, attributes: &'a [&'a str]) -> Self {
        Self { attributes, ..self }
    }

    /// Shows only the spans that `keep` accepts, and their ancestors.
    pub fn only(self, keep: impl Fn(&Span) -> bool + 'a) -> Self {
        Self { keep: Box::new(keep), ..self }
    }

    fn siblings<'s>(&self, spans: impl IntoIterator<Item = &'s Span>, depth: usize) -> String {
        let subtrees: Vec<_> = spans.into_iter().filter_map(|span| self.subtree(span, depth)).collect();
        let mut text = String::new();
        for run in subtrees.chunk_by(|a, b| a == b) {
            let (line, children) = &run[0];
            let count = if run.len() > 1 { format!(" x{}", run.len()) } else { String::new() };
            write!(text, "{}{line}{count}\n{children}", "  ".repeat(depth)).unwrap();
        }
        text
    }

    fn subtree(&self, span: &Span, depth: usize) -> Option<(String, String)> {
        let children = self.siblings(self.telemetry.children(span), depth + 1);
        if children.is_empty() && !(self.keep)(span) {
            return None;
        }
        let mut words = vec![span.name.clone()];
        words.extend(span.gpu().map(|index| format!("[gpu {index}]")));
        words.extend(self.attributes.iter().filter_map(|key| Some(format!("{key}={}", span.get(key)?))));
        words.extend(span.error.as_ref().map(|_| "(error)".into()));
        if depth == 0 && span.parent_id.is_some() {
            words.push("(parent not exported)".into());
        }
        Some((words.join(" "), children))
    }
}

impl fmt::Display for Tree<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let tops = self.telemetry.spans.iter().filter(|span| self.telemetry.parent(span).is_none());
        out.write_str(&self.siblings(tops, 0))
    }
}
