//! GPU time by stack, over all processes. It comes from a process's profiles, or from its spans if it has none.

mod from_profiles;
mod from_spans;
mod reader;
mod tree;

use std::ops::AddAssign;

use indexmap::IndexMap;
use rocm_otel_import::otlp::Text;
use rocm_otel_model::FrameType;
use rocm_otel_model::names::attr;
use rustc_hash::FxBuildHasher;

pub use self::reader::Reader;
pub use self::tree::{Frame, NodeId, Tree, Visit};
use crate::intervals::Extent;
use crate::strings::Strings;

/// The sample types of a profile, each with its unit.
pub const TIME: (&str, &str) = ("gpu", "nanoseconds");
pub const COUNT: (&str, &str) = ("samples", "count");
/// How many of a stack's executions keep the links to their spans.
const MAX_LINKS: usize = 4;

type Map<K, V> = IndexMap<K, V, FxBuildHasher>;

/// Names are numbers in `strings`.
#[derive(Default)]
pub struct Profile {
    pub strings: Strings,
    pub tree: Tree,
    /// By the node of their leaf.
    pub stacks: Map<NodeId, Stack>,
    pub operators: Map<u32, Cost>,
    pub lines: Map<CodeLocation, Cost>,
    pub total: Cost,
    /// The part of the total whose stacks the tree had no room for.
    pub overflow: Cost,
    /// Some of it comes from spans that stand for others.
    pub is_weighted: bool,
    pub extent: Extent,
}

/// GPU time and the number of executions, with sampling weights applied.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub nanoseconds: f64,
    pub count: f64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.nanoseconds += other.nanoseconds;
        self.count += other.count;
    }
}

/// The work with one stack.
#[derive(Default)]
pub struct Stack {
    /// The longest executions that have spans, the longest first.
    pub linked: Vec<(SpanIds, Cost)>,
    /// All the others.
    pub unlinked: Cost,
}

impl Stack {
    pub fn total(&self) -> Cost {
        let mut total = self.unlinked;
        self.linked.iter().for_each(|(_, cost)| total += *cost);
        total
    }

    fn add(&mut self, cost: Cost, link: Option<SpanIds>) {
        let Some(link) = link else { return self.unlinked += cost };
        let place = self.linked.partition_point(|(_, other)| other.nanoseconds >= cost.nanoseconds);
        self.linked.insert(place, (link, cost));
        self.linked.drain(MAX_LINKS.min(self.linked.len())..).for_each(|(_, cost)| self.unlinked += cost);
    }
}

#[derive(Clone, Copy)]
pub struct SpanIds {
    pub trace: [u8; 16],
    pub span: u64,
}

impl SpanIds {
    fn parse(trace: &Text, span: &Text) -> Option<Self> {
        let trace = u128::from_str_radix(&trace.0, 16).unwrap_or(0).to_be_bytes();
        Some(Self { trace, span: span.span_id() }).filter(|it| it.span != 0)
    }
}

/// A place in the source. What is not known is 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CodeLocation {
    pub function: u32,
    pub file: u32,
    pub line: u32,
}

/// What launched some work, by its attributes. What is not known is 0.
#[derive(Clone, Copy)]
struct Origin {
    location: CodeLocation,
    operator: u32,
}

impl Profile {
    /// `file:line`, or as much of that as is known.
    pub fn place(&self, location: CodeLocation) -> String {
        match (self.strings.text(location.file), location.line) {
            (file, line) if file.is_empty() || line == 0 => file.to_owned(),
            (file, line) => format!("{file}:{line}"),
        }
    }

    /// A frame without a source file.
    fn frame(&mut self, frame_type: FrameType, name: &str) -> Frame {
        Frame::named(frame_type, self.strings.number(name))
    }

    /// `text` gives the value of an attribute.
    fn origin<T: AsRef<str>>(&mut self, text: impl Fn(&str) -> T) -> Origin {
        let [function, file, operator] = [attr::CODE_FUNCTION_NAME, attr::CODE_FILE_PATH, attr::OPERATOR]
            .map(|key| self.strings.number(text(key).as_ref()));
        let line = text(attr::CODE_LINE_NUMBER).as_ref().parse().unwrap_or(0);
        Origin { location: CodeLocation { function, file, line }, operator }
    }

    /// Adds work whose stack is in the tree, or for which the tree had no room.
    fn add(&mut self, stack: Option<NodeId>, origin: Origin, cost: Cost, link: Option<SpanIds>) {
        let stack = stack.unwrap_or_else(|| {
            self.overflow += cost;
            let frame = self.frame(FrameType::Gpu, "(past the stack limit)");
            self.tree.add_outermost(frame)
        });
        self.stacks.entry(stack).or_default().add(cost, link);
        *self.operators.entry(origin.operator).or_default() += cost;
        *self.lines.entry(origin.location).or_default() += cost;
        self.total += cost;
    }

    /// Every node in preorder, starting with the root. The costliest of siblings comes first.
    pub fn walk(&self) -> Vec<Visit> {
        self.tree.walk(self.stacks.iter().map(|(&node, stack)| (node, stack.total())))
    }
}
