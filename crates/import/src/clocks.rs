//! Places a capture in wall time. Its timestamps count from the machine's boot, whose time no file records.

use itertools::Itertools;
use rocm_otel_model::SECOND;
use rocm_otel_pipeline::ClockReading;

use crate::capture::Process;

/// Processes this far apart are taken to be of different machines or boots.
const MAX_GAP: u64 = 600 * SECOND;

/// What the capture is pinned to, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug)]
pub enum Anchor {
    /// Its first record starts then.
    Start(u64),
    /// Its last record ends then.
    End(u64),
}

/// Where each process lies in wall time.
#[derive(Debug)]
pub struct Schedule {
    /// For each process, its start on both clocks.
    pub starts: Vec<ClockReading>,
    /// How many unrelated clocks the processes have. Each is aligned to the anchor separately.
    pub clocks: usize,
    /// The wall time of the first record's start and the last one's end.
    pub extent: (u64, u64),
}

impl Schedule {
    /// Processes that share a clock keep their offsets. Returns `None` if the capture would begin before 1970.
    pub fn new(processes: &[Process], anchor: Anchor) -> Option<Self> {
        let (Anchor::Start(time) | Anchor::End(time)) = anchor;
        let starts = vec![ClockReading { steady: 0, unix: time }; processes.len()];
        let mut schedule = Self { starts, clocks: 0, extent: (time, time) };
        let timed = processes.iter().zip(0..).filter_map(|(it, index)| Some((&it.host, it.extent()?, index)));
        let mut timed = timed.sorted().peekable();
        while let Some((host, (first, mut last), index)) = timed.next() {
            // The processes on one clock, each with its first timestamp.
            let mut members = vec![(index, first)];
            while let Some((_, (start, end), index)) =
                timed.next_if(|&(its_host, (start, _), _)| its_host == host && start <= last + MAX_GAP)
            {
                members.push((index, start));
                last = last.max(end);
            }
            let begins = match anchor {
                Anchor::Start(time) => time,
                Anchor::End(time) => time.checked_sub(last - first)?,
            };
            let ends = begins.checked_add(last - first)?;
            schedule.extent = (schedule.extent.0.min(begins), schedule.extent.1.max(ends));
            for (index, steady) in members {
                schedule.starts[index] = ClockReading { steady, unix: begins + (steady - first) };
            }
            schedule.clocks += 1;
        }
        Some(schedule)
    }
}
