//! The stacks from which calls are made.

use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use crate::names::attr;
use crate::{Frame, Symbol, Value};

/// The source's number for a [`Stack`], which it stores once.
pub type StackId = NonZeroU32;

/// Where a call was made.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(2))] // Its padding would keep a record from fitting in two cache lines.
pub struct CallStack {
    /// Its functions and operators.
    pub code: Option<StackId>,
    /// The ranges that were open.
    pub ranges: Option<StackId>,
    /// How many timed calls it stands for in the profile. 0 keeps it out of the profile.
    pub weight: u16,
}

/// A stack whose names another thread is resolving, or has resolved.
pub type Stack = OnceLock<ResolvedStack>;

/// A stack with its names.
#[derive(Debug, Default)]
pub struct ResolvedStack {
    /// The innermost first.
    pub frames: Vec<Arc<Frame>>,
    /// The innermost frame of the user's own code.
    pub location: Option<Arc<Frame>>,
    /// The operator that the user's code, or autograd, has called.
    pub operator: Option<Arc<Frame>>,
}

impl ResolvedStack {
    /// Calls `visit` for each attribute that spans and samples get from it.
    #[inline]
    pub fn attributes(&self, visit: &mut impl FnMut(&'static str, Value<'_>)) {
        if let Some(operator) = &self.operator {
            visit(attr::OPERATOR, Value::Str(&operator.function));
        }
        let Some(Frame { function, file, line, .. }) = self.location.as_deref() else { return };
        visit(attr::CODE_FUNCTION_NAME, Value::Str(function));
        if !file.is_empty() {
            visit(attr::CODE_FILE_PATH, Value::Str(file));
        }
        if *line > 0 {
            visit(attr::CODE_LINE_NUMBER, Value::Int((*line).into()));
        }
    }
}

/// A launch that was captured into a graph.
#[derive(Clone, Debug)]
pub struct CapturedLaunch {
    /// Its kernel.
    pub kernel: Symbol,
    /// Its work-items.
    pub grid: [u32; 3],
    /// Its functions and operators.
    pub code: Option<Arc<Stack>>,
    /// The ranges that were opened during the capture.
    pub ranges: Option<Arc<Stack>>,
}
