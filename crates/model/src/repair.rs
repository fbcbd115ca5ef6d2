//! The ways in which what a source gives can't be used as it is.

crate::named_enum! {
    /// The values of `rocm.otel.repair`.
    Repair {
        /// An operation seemed to start before its launch, and was moved.
        BeforeLaunch = "before_launch",
        /// An operation's times were missing, reversed or in the future.
        ImpossibleTime = "impossible_time",
        /// A cooperative kernel's times include HIP's preparation for it.
        ImpreciseTime = "imprecise_time",
        /// Timed work that is not exported never had its record.
        MissingRecord = "missing_record",
        /// A replay's work may be missing from the totals.
        UncountedReplay = "uncounted_replay",
        /// A collective went without its kernel, since too many were waiting.
        UnmatchedCollective = "unmatched_collective",
        /// An allocation was one too many to follow.
        UntrackedAllocation = "untracked_allocation",
        /// The size of a copy was not known.
        UnsizedCopy = "unsized_copy",
        /// A source had no room for a record.
        DroppedRecord = "dropped_record",
        /// A context was nested too deeply.
        ContextOverflow = "context_overflow",
        /// A range was nested too deeply, or was one too many to keep open.
        RangeOverflow = "range_overflow",
        /// A hang was one too many to report.
        HangOverflow = "hang_overflow",
        /// A link was one too many.
        LinkOverflow = "link_overflow",
        /// A request was one too many for its step, or to follow.
        RequestOverflow = "request_overflow",
        /// A summary or a step lacks some of its work, or may, since a table was full.
        SummaryOverflow = "summary_overflow",
        /// A mark was one too many for its range.
        MarkOverflow = "mark_overflow",
        /// A context, a range or a step was ended with none open.
        Unbalanced = "unbalanced",
        /// A kernel's span went without its counter values.
        UnmatchedCounters = "unmatched_counters",
        /// A counter's value was no number, or the counter was one too many.
        UnusableCounter = "unusable_counter",
        /// There was no room for the name of a launch's kernel, or of a call's function.
        NameOverflow = "name_overflow",
        /// A call went without its stack, or a profile's sample without some frames, since a table was full.
        StackTableOverflow = "stack_table_overflow",
        /// A communicator was one too many to follow.
        CommunicatorOverflow = "communicator_overflow",
    }
}
