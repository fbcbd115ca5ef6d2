//! Counts of what became of each record, by the type of its span.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Index, IndexMut};

use serde::{Deserialize, Serialize};

/// Defines an enum whose values have public names.
#[macro_export]
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// Every value, in the order of the discriminants.
            pub const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];

            /// The public name.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

named_enum! {
    /// The values of `rocm.span.type`.
    SpanType {
        /// A call into a runtime.
        Api = "api",
        /// A kernel's execution.
        Kernel = "kernel",
        /// A copy's execution.
        Copy = "copy",
        /// A fill's execution.
        Fill = "fill",
        /// A change to a queue's scratch memory.
        Scratch = "scratch",
        /// A call into a communication library, of which its other ranks have spans too.
        Collective = "collective",
        /// A range that the application named.
        Range = "range",
        /// A training step or a serving batch.
        Step = "step",
        /// The root for work that has no context.
        Activity = "activity",
        /// A span that stands for several records.
        Summary = "summary",
        /// A wait that has outlasted the hang timeout, so far.
        Hang = "hang",
    }
}

named_enum! {
    /// The values of `rocm.otel.outcome`.
    Outcome {
        /// Delivered as a span.
        Exported = "exported",
        /// Part of a summary span.
        Folded = "folded",
        /// Left out by sampling or by the detail level.
        Skipped = "skipped",
        /// Wanted, and not delivered.
        Lost = "lost",
    }
}

/// Counts of records, indexed by `(SpanType, Outcome)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordCounts([[u64; Outcome::ALL.len()]; SpanType::ALL.len()]);

impl RecordCounts {
    /// The count for one outcome, over all types.
    pub fn total(&self, outcome: Outcome) -> u64 {
        SpanType::ALL.iter().map(|&span_type| self[(span_type, outcome)]).sum()
    }
}

impl Index<(SpanType, Outcome)> for RecordCounts {
    type Output = u64;

    fn index(&self, (span_type, outcome): (SpanType, Outcome)) -> &u64 {
        &self.0[span_type as usize][outcome as usize]
    }
}

impl IndexMut<(SpanType, Outcome)> for RecordCounts {
    fn index_mut(&mut self, (span_type, outcome): (SpanType, Outcome)) -> &mut u64 {
        &mut self.0[span_type as usize][outcome as usize]
    }
}

impl AddAssign<&RecordCounts> for RecordCounts {
    fn add_assign(&mut self, other: &RecordCounts) {
        for (own, added) in self.0.iter_mut().flatten().zip(other.0.iter().flatten()) {
            *own += added;
        }
    }
}

/// Counts by `rocm.span.type`, then by `rocm.otel.outcome`. The keys are text, so that those of a
/// later version survive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedRecordCounts(pub BTreeMap<String, BTreeMap<String, u64>>);

impl From<&RecordCounts> for NamedRecordCounts {
    fn from(counts: &RecordCounts) -> Self {
        let row = |span_type: SpanType| {
            let counts =
                Outcome::ALL.map(|outcome| (outcome.as_str().to_owned(), counts[(span_type, outcome)]));
            (span_type.as_str().to_owned(), counts.into())
        };
        Self(SpanType::ALL.map(row).into())
    }
}
