//! The ways in which what a source gives can't be used as it is.

/// The values of `rocm.otel.repair`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Repair {
    /// An operation seemed to start before its launch, and was moved.
    BeforeLaunch,
    /// An operation's times were missing, reversed or in the future.
    ImpossibleTime,
    /// A cooperative kernel's times include HIP's preparation for it.
    ImpreciseTime,
    /// Timed work that is not exported never had its record.
    MissingRecord,
    /// A replay's work may be missing from the totals.
    UncountedReplay,
    /// A collective went without its kernel, since too many were waiting.
    UnmatchedCollective,
    /// An allocation was one too many to follow.
    UntrackedAllocation,
    /// The size of a copy was not known.
    UnsizedCopy,
    /// A source had no room for a record.
    DroppedRecord,
    /// A context was nested too deeply.
    ContextOverflow,
    /// A range was nested too deeply, or was one too many to keep open.
    RangeOverflow,
    /// A hang was one too many to report.
    HangOverflow,
    /// A link was one too many.
    LinkOverflow,
    /// A request was one too many for its step, or to follow.
    RequestOverflow,
    /// A summary or a step lacks some of its work, or may, since a table was full.
    SummaryOverflow,
    /// A mark was one too many for its range.
    MarkOverflow,
    /// A context, a range or a step was ended with none open.
    Unbalanced,
    /// A kernel's span went without its counter values.
    UnmatchedCounters,
    /// A counter's value was no number, or the counter was one too many.
    UnusableCounter,
    /// There was no room for the name of a launch's kernel, or of a call's function.
    NameOverflow,
    /// A communicator was one too many to follow.
    CommunicatorOverflow,
}

impl Repair {
    /// Its value of `rocm.otel.repair`.
    pub fn name(self) -> &'static str {
        match self {
            Self::BeforeLaunch => "before_launch",
            Self::ImpossibleTime => "impossible_time",
            Self::ImpreciseTime => "imprecise_time",
            Self::MissingRecord => "missing_record",
            Self::UncountedReplay => "uncounted_replay",
            Self::UnmatchedCollective => "unmatched_collective",
            Self::UntrackedAllocation => "untracked_allocation",
            Self::UnsizedCopy => "unsized_copy",
            Self::DroppedRecord => "dropped_record",
            Self::ContextOverflow => "context_overflow",
            Self::RangeOverflow => "range_overflow",
            Self::HangOverflow => "hang_overflow",
            Self::LinkOverflow => "link_overflow",
            Self::RequestOverflow => "request_overflow",
            Self::SummaryOverflow => "summary_overflow",
            Self::MarkOverflow => "mark_overflow",
            Self::Unbalanced => "unbalanced",
            Self::UnmatchedCounters => "unmatched_counters",
            Self::UnusableCounter => "unusable_counter",
            Self::NameOverflow => "name_overflow",
            Self::CommunicatorOverflow => "communicator_overflow",
        }
    }
}
