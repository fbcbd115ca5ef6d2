//! One destination's profiles that wait or are being sent. They go in order, and are counted in samples.

use std::collections::VecDeque;
use std::sync::Arc;

use rocm_otel_model::{Frame, OwnedValue, Profile, Sample};

/// Profiles are taken while those that wait hold less memory than this, so that none is too large for the queue.
const CAPACITY_BYTES: usize = 32 << 20;

/// A profile, with an estimate of the memory that it holds.
#[derive(Clone)]
pub(crate) struct SizedProfile {
    profile: Arc<Profile>,
    bytes: usize,
}

impl SizedProfile {
    pub fn new(profile: Profile) -> Self {
        let share_of_frame = |frame: &Arc<Frame>| {
            (size_of::<Frame>() + frame.function.capacity() + frame.file.capacity())
                / Arc::strong_count(frame)
        };
        let of_sample = |sample: &Sample| {
            sample.frames.capacity() * size_of::<Arc<Frame>>()
                + sample.frames.iter().map(share_of_frame).sum::<usize>()
                + sample.attributes.iter().count() * size_of::<(String, OwnedValue)>()
        };
        let bytes = size_of::<Profile>()
            + profile.samples.capacity() * size_of::<Sample>()
            + profile.samples.iter().map(of_sample).sum::<usize>();
        Self { profile: Arc::new(profile), bytes }
    }

    pub fn samples(&self) -> u64 {
        self.profile.samples.len() as u64
    }
}

#[derive(Default)]
pub(super) struct ProfileQueue {
    waiting: VecDeque<SizedProfile>,
    waiting_bytes: usize,
    /// How many samples were ever queued.
    pub pushed: u64,
    /// How many of those were handed to the thread.
    pub taken: u64,
    /// How many of those were delivered or given up.
    pub settled: u64,
    /// How many were lost, queued or not, apart from those that the receiver has no service for.
    pub lost: u64,
    /// Whether no more will be sent or counted as delivered.
    pub is_abandoned: bool,
}

impl ProfileQueue {
    /// Says whether there was room.
    pub fn push(&mut self, profile: &SizedProfile) -> bool {
        let has_room = self.waiting_bytes < CAPACITY_BYTES;
        if has_room {
            self.waiting.push_back(profile.clone());
            self.waiting_bytes += profile.bytes;
            self.pushed += profile.samples();
        }
        has_room
    }

    /// Takes the oldest. An abandoned queue keeps its profiles, since freeing them takes time.
    pub fn take(&mut self) -> Option<Arc<Profile>> {
        let oldest = if self.is_abandoned { None } else { self.waiting.pop_front() }?;
        self.waiting_bytes -= oldest.bytes;
        self.taken += oldest.samples();
        Some(oldest.profile)
    }

    /// How many samples the thread has not taken.
    pub fn waiting(&self) -> u64 {
        self.pushed - self.taken
    }

    /// How many samples are left of the profile that is being sent.
    pub fn in_flight(&self) -> u64 {
        self.taken - self.settled
    }

    /// Gives up on every sample.
    pub fn abandon(&mut self) {
        (self.taken, self.settled, self.is_abandoned) = (self.pushed, self.pushed, true);
    }
}
