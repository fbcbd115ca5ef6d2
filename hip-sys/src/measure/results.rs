//! The results of the experiments. They are plain numbers, since a child that crashes may write anything.

use std::fmt;

use crate::calls::READ;
use crate::{Layout, StatusQuery};

/// What rules out tracing a HIP through its callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Incompatibility {
    Crashes = 1,
    Hangs,
    Phases,
    UserWords,
    CorrelationId,
    Status,
}

impl fmt::Display for Incompatibility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Crashes => "it crashes when a call is traced",
            Self::Hangs => "it hangs when a call is traced",
            Self::Phases => "it does not call a tracer's enter and exit functions as expected",
            Self::UserWords => "it leaves a tracer no room in a call's data",
            Self::CorrelationId => "it takes a call's correlation id from an unexpected place",
            Self::Status => "a call's status can't be read without changing the program's last error",
        })
    }
}

/// How a function's arguments compare with the bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Untried,
    Agrees,
    Differs,
    /// The call did not reach the tracer.
    NotTraced,
    /// HIP reports it as another function, whose arguments it is read by.
    Alias,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Results {
    /// Where the tracer's words begin, or 0.
    pub api_data_bytes: usize,
    /// Not 0 if the child has had to wait for a lock, which no thread of its own could release.
    pub was_blocked: u8,
    /// Not 0 once HIP has completed a call that the tracer declined.
    pub has_run: u8,
    incompatibility: u8,
    status_query: u8,
    comparisons: [u8; READ.len()],
    /// Where each function's `_spt` variant calls the tracer from, or 0.
    pub per_thread_callers: [usize; READ.len()],
}

pub const QUERIES: [StatusQuery; 2] = [StatusQuery::PeekAtLastError, StatusQuery::ExtGetLastError];

impl Results {
    pub const NONE: Self = Self {
        api_data_bytes: 0,
        was_blocked: 0,
        has_run: 0,
        incompatibility: 0,
        status_query: 0,
        comparisons: [0; READ.len()],
        per_thread_callers: [0; READ.len()],
    };

    pub fn set_incompatibility(&mut self, incompatibility: Incompatibility) {
        self.incompatibility = incompatibility as u8;
    }

    pub fn incompatibility(&self) -> Option<Incompatibility> {
        use Incompatibility::*;
        [Crashes, Hangs, Phases, UserWords, CorrelationId, Status]
            .into_iter()
            .find(|it| *it as u8 == self.incompatibility)
    }

    /// This is set last, and so confirms the layout.
    pub fn set_status_query(&mut self, query: StatusQuery) {
        self.status_query = query as u8 + 1;
    }

    pub fn layout(&self) -> Option<Layout> {
        let query = QUERIES.into_iter().find(|query| *query as u8 + 1 == self.status_query)?;
        Layout::new(self.api_data_bytes, query)
    }

    /// Why there is neither a layout nor an incompatibility.
    pub fn inconclusive_reason(&self) -> &'static str {
        match (self.has_run, self.api_data_bytes) {
            (0, _) => "HIP does not work in a child process",
            (_, 0) => "HIP keeps no call's data on the stack",
            _ => "HIP does not show where it keeps a call's correlation id",
        }
    }

    pub fn set_comparison(&mut self, function: usize, comparison: Comparison, per_thread_caller: usize) {
        if let Some(places) =
            self.per_thread_callers.get_mut(function).zip(self.comparisons.get_mut(function))
        {
            (*places.0, *places.1) = (per_thread_caller, comparison as u8);
        }
    }

    pub fn comparison(&self, function: usize) -> Comparison {
        let is_it = |comparison: &Comparison| self.comparisons.get(function) == Some(&(*comparison as u8));
        [Comparison::Untried, Comparison::Agrees, Comparison::NotTraced, Comparison::Alias]
            .into_iter()
            .find(is_it)
            .unwrap_or(Comparison::Differs)
    }
}
