//! Stores each of the process's stacks once, in bounded memory.
//!
//! When the table is full a new generation begins, and the stacks that are still in use are stored again. The previous
//! generation is kept for the records that are on their way.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{iter, mem, thread};

use crossbeam_channel::{Receiver, Sender};
use rocm_otel_model::{Stack, StackId};
use rustc_hash::FxHashMap;

use crate::raw::RawFrame;
use crate::symbolizer::Symbolizer;

/// The memory of one generation, and that of the stacks which wait for the symbolizer.
const MAX_BYTES: usize = if cfg!(test) { 1 << 16 } else { 4 << 20 };
const MAX_QUEUED_BYTES: usize = 2 * MAX_BYTES;
/// What a stack takes besides its frames.
const STACK_BYTES: usize = 160;
/// New stacks come in bursts, and each batch of them reads its objects' files anew.
const BATCH_DELAY: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Generation {
    ids: FxHashMap<u64, StackId>,
    first_id: u32,
    stacks: Vec<Arc<Stack>>,
}

impl Generation {
    fn next_id(&self) -> u32 {
        self.first_id.wrapping_add(self.stacks.len() as u32)
    }
}

struct Job {
    stack: Arc<Stack>,
    frames: Vec<RawFrame>,
    bytes: usize,
}

/// The stacks of all threads.
pub struct StackTable {
    /// The current one, and the previous one.
    generations: Mutex<[Generation; 2]>,
    generation: AtomicU32,
    jobs: (Sender<Job>, Receiver<Job>),
    queued_bytes: AtomicUsize,
    submitted: AtomicU64,
    resolved: AtomicU64,
    /// The value of `resolved` when a wait last timed out.
    stalled_at: AtomicU64,
}

impl Default for StackTable {
    fn default() -> Self {
        Self {
            generations: Mutex::default(),
            generation: AtomicU32::new(0),
            jobs: crossbeam_channel::unbounded(),
            queued_bytes: AtomicUsize::new(0),
            submitted: AtomicU64::new(0),
            resolved: AtomicU64::new(0),
            stalled_at: AtomicU64::new(u64::MAX),
        }
    }
}

impl StackTable {
    /// The stack with this id, unless it was stored two generations ago.
    pub fn get(&self, id: StackId) -> Option<Arc<Stack>> {
        self.lock().iter().find_map(|it| it.stacks.get(id.get().wrapping_sub(it.first_id) as usize)).cloned()
    }

    /// Changes when the ids that have been given out should no longer be used for new records.
    #[inline]
    pub(crate) fn generation(&self) -> u32 {
        self.generation.load(Relaxed)
    }

    pub(crate) fn find(&self, hash: u64) -> Option<StackId> {
        let [current, _] = &*self.lock();
        current.ids.get(&hash).copied()
    }

    /// Stores a stack, unless the symbolizer is too far behind.
    pub(crate) fn insert(&self, hash: u64, frames: Vec<RawFrame>) -> Option<StackId> {
        (self.queued_bytes.load(Relaxed) < MAX_QUEUED_BYTES).then_some(())?;
        let stack = Arc::new(Stack::new());
        let id = {
            let [current, _] = &mut *self.lock();
            if let Some(id) = current.ids.get(&hash) {
                return Some(*id);
            }
            // The numbers wrap around, and 0 is no id.
            let id = iter::repeat_with(|| {
                let id = current.next_id();
                current.stacks.push(Arc::clone(&stack));
                id
            })
            .find_map(StackId::new)?;
            current.ids.insert(hash, id);
            id
        };
        let bytes = STACK_BYTES + frames.iter().map(RawFrame::bytes).sum::<usize>();
        self.queued_bytes.fetch_add(bytes, Relaxed);
        self.submitted.fetch_add(1, Relaxed);
        self.jobs.0.send(Job { stack, frames, bytes }).ok().map(|()| id)
    }

    /// Resolves the names of new stacks, and never returns. It reads files, so it needs a thread of its own.
    pub fn run_symbolizer(&self) {
        let (mut symbolizer, mut stored) = (Symbolizer::new(), 0);
        while let Ok(first) = self.jobs.1.recv() {
            thread::sleep(BATCH_DELAY);
            let batch: Vec<_> = iter::once(first).chain(self.jobs.1.try_iter()).collect();
            symbolizer.read_symbols(batch.iter().flat_map(|job| &job.frames));
            for Job { stack, frames, bytes } in batch {
                let resolved = stack.get_or_init(|| symbolizer.resolve(frames));
                stored += STACK_BYTES + size_of_val(&resolved.frames[..]);
                self.queued_bytes.fetch_sub(bytes, Relaxed);
                self.resolved.fetch_add(1, Release);
            }
            if stored + symbolizer.bytes() > MAX_BYTES {
                self.begin_generation();
                stored = 0;
                symbolizer.clear();
            }
        }
    }

    fn begin_generation(&self) {
        let mut generations = self.lock();
        let [current, previous] = &mut *generations;
        let next = Generation { first_id: current.next_id(), ..Generation::default() };
        let oldest = mem::replace(previous, mem::replace(current, next));
        self.generation.fetch_add(1, Relaxed);
        // The application's threads must not wait while it is freed.
        drop(generations);
        drop(oldest);
    }

    /// Waits until the stacks stored so far have their names, or for `timeout`. It does not wait twice for a symbolizer
    /// that is stuck.
    pub fn wait_for_symbols(&self, timeout: Duration) {
        let (submitted, start) = (self.submitted.load(Relaxed), Instant::now());
        loop {
            let resolved = self.resolved.load(Acquire);
            if resolved >= submitted || resolved == self.stalled_at.load(Relaxed) {
                return;
            } else if start.elapsed() >= timeout {
                return self.stalled_at.store(resolved, Relaxed);
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn lock(&self) -> MutexGuard<'_, [Generation; 2]> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(number: u64) -> Vec<RawFrame> {
        vec![RawFrame::Range(number.to_string().into_bytes())]
    }

    #[test]
    fn endless_stacks_are_each_found_by_their_id_and_take_bounded_memory() {
        let table: &StackTable = Box::leak(Box::default());
        table.lock()[0].first_id = u32::MAX - 500;
        thread::spawn(|| table.run_symbolizer());
        for batch in 0..40 {
            let numbers = 100 * batch..100 * (batch + 1);
            let ids: Vec<_> = numbers.clone().map(|it| table.insert(it, range(it)).unwrap()).collect();
            table.wait_for_symbols(Duration::from_secs(60));
            for (number, id) in numbers.zip(ids) {
                assert_eq!(table.get(id).unwrap().get().unwrap().frames[0].function, number.to_string());
            }
            assert!(table.lock().iter().all(|it| it.stacks.len() <= MAX_BYTES / STACK_BYTES + 100));
        }
        assert!(table.generation() > 5 && table.find(0).is_none());
    }

    #[test]
    fn without_a_symbolizer_stacks_are_refused_once_its_queue_is_full() {
        let table = StackTable::default();
        assert_eq!(table.insert(0, range(0)), table.insert(0, range(0)));
        let stored = (1..100_000).filter_map(|it| table.insert(it, range(it))).count();
        assert!((100..=MAX_QUEUED_BYTES / STACK_BYTES).contains(&stored), "{stored}");
        table.wait_for_symbols(Duration::from_millis(1));
        // This would not return if it waited again.
        table.wait_for_symbols(Duration::MAX);
    }
}
