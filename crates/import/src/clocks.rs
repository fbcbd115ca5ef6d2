//! Places a capture in wall time. Its timestamps count from the machine's boot, whose time no file records.

use rocm_otel_model::SECOND;
use rocm_otel_pipeline::ClockReading;
use rustc_hash::FxHashMap;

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

/// A process's first and last timestamps, and its index.
type Member = ((u64, u64), usize);

impl Schedule {
    /// Processes that share a clock keep their offsets. Returns `None` if the capture would begin before 1970.
    pub fn new(processes: &[Process], anchor: Anchor) -> Option<Self> {
        let (Anchor::Start(time) | Anchor::End(time)) = anchor;
        let starts = vec![ClockReading { steady: 0, unix: time }; processes.len()];
        let mut schedule = Self { starts, clocks: 0, extent: (time, time) };
        let mut hosts = FxHashMap::<_, Vec<_>>::default();
        for (index, process) in processes.iter().enumerate() {
            hosts.entry(&process.host).or_default().extend(process.extent().map(|extent| (extent, index)));
        }
        for mut members in hosts.into_values() {
            members.sort_unstable();
            let mut rest = &members[..];
            while let Some(&((first, mut last), _)) = rest.first() {
                let follows = |((start, end), _): &&Member| {
                    let follows = *start <= last + MAX_GAP;
                    last = if follows { last.max(*end) } else { last };
                    follows
                };
                let (clock, later) = rest.split_at(rest.iter().take_while(follows).count());
                schedule.pin(clock, (first, last), anchor)?;
                rest = later;
            }
        }
        Some(schedule)
    }

    fn pin(&mut self, members: &[Member], (first, last): (u64, u64), anchor: Anchor) -> Option<()> {
        let begins = match anchor {
            Anchor::Start(time) => time,
            Anchor::End(time) => time.checked_sub(last - first)?,
        };
        self.extent = (self.extent.0.min(begins), self.extent.1.max(begins.checked_add(last - first)?));
        for &((steady, _), index) in members {
            self.starts[index] = ClockReading { steady, unix: begins + (steady - first) };
        }
        self.clocks += 1;
        Some(())
    }
}
