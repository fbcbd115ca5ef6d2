//! GPU time by stack, as the exporter sees it.

use std::sync::Arc;

use crate::{Attributes, Resource, SpanRef};

crate::named_enum! {
    /// The values of `profile.frame.type`.
    FrameType {
        /// A Python function.
        Python = "cpython",
        /// A compiled function.
        Native = "native",
        /// A framework's operator.
        Operator = "operator",
        /// One of the application's ranges.
        Range = "range",
        /// A kernel, a copy or a fill, by the name of its span.
        Gpu = "gpu",
    }
}

/// One entry of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// What kind of thing it is.
    pub frame_type: FrameType,
    /// Its name.
    pub function: String,
    /// Its source file, relative to its package or the working directory. Empty if that is not known.
    pub file: String,
    /// 0 if it is not known.
    pub line: u32,
}

impl Frame {
    /// A frame without a source file.
    pub fn named(frame_type: FrameType, function: impl Into<String>) -> Self {
        Self { frame_type, function: function.into(), file: String::new(), line: 0 }
    }
}

/// The GPU work that one process has finished in an interval. Successive profiles add up.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Profile {
    pub resource: Resource,
    pub start_unix_ns: u64,
    pub end_unix_ns: u64,
    pub samples: Vec<Sample>,
}

/// Work with one stack. A profile may have several samples of a stack, each with another link or none.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The leaf first: the GPU's work, then code and operators, then ranges.
    pub frames: Vec<Arc<Frame>>,
    /// The `code.*` attributes and `rocm.operator`, as the work's spans have them.
    pub attributes: Attributes,
    /// The estimated GPU time, with sampling weights applied.
    pub nanoseconds: u64,
    /// The estimated number of executions.
    pub count: u64,
    /// The span of the one execution that the sample stands for.
    pub link: Option<SpanRef>,
}
