//! KFD events, on which the runtime's threads sleep until the device raises them.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::abi::EventData;
use crate::{Errno, lock};

pub const MAX_EVENTS: usize = 4096;

#[derive(Clone, Copy, Default)]
struct Event {
    used: bool,
    auto_reset: bool,
    signalled: bool,
    age: u64,
    /// The GPU whose memory fault it reports, or 0.
    faulted: u32,
}

impl Event {
    fn fired_for(&self, wait: &EventData) -> bool {
        self.signalled || (wait.last_event_age != 0 && wait.last_event_age != self.age)
    }
}

struct Table {
    events: Vec<Event>,
    sleepers: usize,
    /// The events that report memory faults.
    for_faults: Vec<u32>,
}

impl Table {
    fn event(&mut self, id: u32) -> &mut Event {
        &mut self.events[id as usize % MAX_EVENTS]
    }
}

pub struct Events {
    table: Mutex<Table>,
    raised: Condvar,
}

impl Events {
    pub fn new() -> Self {
        let table = Table { events: vec![Event::default(); MAX_EVENTS], sleepers: 0, for_faults: Vec::new() };
        Self { table: Mutex::new(table), raised: Condvar::new() }
    }

    /// The id of a new event. It is never 0, which in a signal means none.
    pub fn create(&self, auto_reset: bool) -> Result<u32, Errno> {
        let mut table = lock(&self.table);
        let id = (1..MAX_EVENTS as u32).find(|&id| !table.event(id).used).ok_or(libc::ENOSPC)?;
        *table.event(id) = Event { used: true, auto_reset, signalled: false, age: 1, faulted: 0 };
        Ok(id)
    }

    pub fn destroy(&self, id: u32) {
        let mut table = lock(&self.table);
        table.event(id).used = false;
        table.for_faults.retain(|other| *other != id);
    }

    /// Makes it one that [`Events::fault`] raises.
    pub fn watch_for_faults(&self, id: u32) {
        lock(&self.table).for_faults.push(id);
    }

    /// Tells the runtime that a kernel on this GPU has touched a page that is not present.
    pub fn fault(&self, gpu_id: u32) {
        let ids = lock(&self.table).for_faults.clone();
        for id in ids {
            lock(&self.table).event(id).faulted = gpu_id;
            self.raise(id);
        }
    }

    pub fn reset(&self, id: u32) {
        lock(&self.table).event(id).signalled = false;
    }

    pub fn raise(&self, id: u32) {
        let mut table = lock(&self.table);
        let event = table.event(id);
        event.signalled = true;
        event.age += 1;
        // A notification is a system call even when nobody sleeps.
        let wanted = table.sleepers > 0;
        drop(table);
        if wanted {
            self.raised.notify_all();
        }
    }

    /// Sleeps until one of `waits` has fired, or `all` have. False if the time ran out first.
    pub fn wait(&self, waits: &mut [EventData], all: bool, timeout: Duration) -> bool {
        let start = Instant::now();
        let mut table = lock(&self.table);
        let needed = if all { waits.len() } else { 1 };
        while waits.iter().filter(|wait| table.event(wait.event_id).fired_for(wait)).count() < needed {
            let Some(left) = timeout.checked_sub(start.elapsed()) else { return false };
            table.sleepers += 1;
            table = self.raised.wait_timeout(table, left).unwrap_or_else(PoisonError::into_inner).0;
            table.sleepers -= 1;
        }
        for wait in waits {
            let event = table.event(wait.event_id);
            if wait.last_event_age != 0 {
                wait.last_event_age = event.age;
            }
            if event.faulted != 0 {
                // In the union's other member, the cause is in the first word and the GPU in the fourth.
                (wait.last_event_age, wait.other_data[2]) = (1, event.faulted.into());
            }
            event.signalled &= !event.auto_reset;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_on(event_id: u32, last_event_age: u64) -> EventData {
        EventData { event_id, last_event_age, ..EventData::default() }
    }

    #[test]
    fn every_waiter_that_tracks_ages_sees_a_raise_once() {
        let events = Events::new();
        let id = events.create(true).unwrap();
        events.raise(id);
        for mut waiter in [[wait_on(id, 1)], [wait_on(id, 1)]] {
            assert!(events.wait(&mut waiter, false, Duration::ZERO));
            assert!(!events.wait(&mut waiter, false, Duration::ZERO));
        }
    }

    #[test]
    fn a_wait_for_all_ends_with_the_last_raise() {
        let events = Events::new();
        let ids = [events.create(true).unwrap(), events.create(true).unwrap()];
        let mut waits = ids.map(|id| wait_on(id, 0));
        events.raise(ids[0]);
        assert!(!events.wait(&mut waits, true, Duration::ZERO));
        std::thread::scope(|scope| {
            scope.spawn(|| events.raise(ids[1]));
            assert!(events.wait(&mut waits, true, Duration::from_secs(60)));
        });
    }
}
