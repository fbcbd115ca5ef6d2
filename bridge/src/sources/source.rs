//! What the rest of the bridge asks of a source.

use rocm_otel_control::Status;

/// A source gets its calls and records from a runtime, and passes them to the domains. These are the events that it
/// can also act on. Each may come whether or not the source is in use.
pub trait Source: Sync {
    /// The process has loaded libraries.
    fn libraries_loaded(&self) {}

    /// The detail has changed.
    fn detail_changed(&self) {}

    /// The worker is about to drain the channel.
    fn tick(&self) {}

    /// An export is about to be made, and it is the last if the process is `exiting`.
    fn before_export(&self, _deadline: u64, _exiting: bool) {}

    /// Why this source currently misses calls although tracing is on, if it does.
    fn pause_reason(&self) -> Option<&'static str> {
        None
    }

    /// Fills in its part of `rocm-otel ctl status`.
    fn describe(&self, _status: &mut Status) {}
}
