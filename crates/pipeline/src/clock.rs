//! Converts the sources' steady time to wall time, which may drift from it and step.

use std::collections::VecDeque;

use rocm_otel_model::{Call, Export, SECOND};

/// A change smaller than this is the noise of reading two clocks.
const TOLERANCE_NS: u64 = 1_000;
/// Calls are converted within moments of their end, so a short history serves.
const HISTORY: usize = 256;
/// An operation can't end this much later than the clock's last reading.
const FUTURE: u64 = 60 * SECOND;

pub(crate) fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / SECOND as f64
}

/// Both clocks, read at one instant.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    /// The clock that records use.
    pub steady: u64,
    /// Nanoseconds since the Unix epoch.
    pub unix: u64,
}

/// Wall time less steady time. A call, the calls within it and their GPU work all use one offset, so a
/// step changes no duration and puts no kernel before its launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offset(i64);

impl Offset {
    fn of(reading: ClockReading) -> Self {
        Self(reading.unix.wrapping_sub(reading.steady) as i64)
    }

    pub(crate) fn unix(self, steady: u64) -> u64 {
        steady.saturating_add_signed(self.0)
    }

    pub(crate) fn times(self, (start, end): (u64, u64)) -> (u64, u64) {
        (self.unix(start), self.unix(end))
    }

    pub(crate) fn distance(self, other: Self) -> u64 {
        self.0.abs_diff(other.0)
    }
}

/// When and on which thread a call, a range or an event happened, and whether it is exported.
#[derive(Clone, Copy)]
pub(crate) struct CallInfo {
    pub(crate) thread: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) offset: Offset,
    pub(crate) export: Export,
    pub(crate) opens_unit: bool,
}

impl CallInfo {
    pub(crate) fn of(call: &Call, offset: Offset) -> Self {
        let Call { thread, start, end, export, opens_unit, .. } = *call;
        Self { thread, start, end: end.max(start), offset, export, opens_unit }
    }

    /// Its start and end in wall time.
    pub(crate) fn times(&self) -> (u64, u64) {
        self.offset.times((self.start, self.end))
    }
}

pub(crate) struct Clock {
    /// How many ticks have ended.
    pub(crate) tick: u64,
    /// When the recording ends, if the records are played back from one.
    pub(crate) recording_end: Option<u64>,
    now: u64,
    current: Offset,
    /// Earlier offsets, oldest first, each with the last steady time at which it was seen to hold.
    past: VecDeque<(u64, Offset)>,
}

impl Clock {
    pub(crate) fn new(reading: ClockReading) -> Self {
        let current = Offset::of(reading);
        Self { tick: 0, recording_end: None, now: reading.steady, current, past: VecDeque::new() }
    }

    pub(crate) fn advance(&mut self, reading: ClockReading) {
        let offset = Offset::of(reading);
        if offset.distance(self.current) > TOLERANCE_NS {
            if self.past.len() == HISTORY {
                self.past.pop_front();
            }
            self.past.push_back((self.now, self.current));
            self.current = offset;
        }
        self.now = self.now.max(reading.steady);
    }

    /// The steady time of the last reading.
    pub(crate) fn now(&self) -> u64 {
        self.now
    }

    /// The steady times of two recent wall times.
    pub(crate) fn steady(&self, (start, end): (u64, u64)) -> (u64, u64) {
        Offset(-self.current.0).times((start, end))
    }

    pub(crate) fn now_unix(&self) -> u64 {
        self.current.unix(self.now)
    }

    pub(crate) fn call_info(&self, thread: u32, (start, end): (u64, u64), export: Export) -> CallInfo {
        CallInfo {
            thread,
            start,
            end: end.max(start),
            offset: self.offset_at(start),
            export,
            opens_unit: false,
        }
    }

    /// Whether GPU work can have had these times.
    pub(crate) fn is_plausible(&self, start: u64, end: u64) -> bool {
        0 < start && start <= end && end <= self.recording_end.unwrap_or(self.now + FUTURE)
    }

    /// The offset that held at a steady time.
    pub(crate) fn offset_at(&self, steady: u64) -> Offset {
        let held = self.past.iter().rev().take_while(|(until, _)| steady <= *until).last();
        held.map_or(self.current, |(_, offset)| *offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: u64 = 1_700_000_000_000_000_000;

    #[test]
    fn a_time_before_a_step_keeps_the_old_offset() {
        let mut clock = Clock::new(ClockReading { steady: 100, unix: EPOCH + 100 });
        clock.advance(ClockReading { steady: 200, unix: EPOCH + 200 });
        clock.advance(ClockReading { steady: 300, unix: EPOCH - 5_000_000 + 300 });
        assert_eq!(clock.offset_at(150).unix(150), EPOCH + 150);
        assert_eq!(clock.offset_at(290).unix(290), EPOCH - 5_000_000 + 290);
    }

    #[test]
    fn drift_is_followed_and_noise_is_not() {
        let mut clock = Clock::new(ClockReading { steady: 0, unix: EPOCH });
        clock.advance(ClockReading { steady: 1_000, unix: EPOCH + 1_300 });
        assert_eq!(clock.now_unix(), EPOCH + 1_000);
        for second in 1..=100_000 {
            let steady = second * 1_000_000_000;
            let unix = EPOCH + steady + second * 700;
            clock.advance(ClockReading { steady, unix });
            assert!(clock.now_unix().abs_diff(unix) <= TOLERANCE_NS);
        }
        assert!(clock.past.len() <= HISTORY);
    }
}
