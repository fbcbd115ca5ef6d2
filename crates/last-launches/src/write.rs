//! The traced process's side. A thread writes only its own slot, with plain stores.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::{fs, io};

use crate::format::*;
use crate::storage::{Storage, WriteMode};

/// A process's file.
pub struct LastLaunches(Storage);

fn put_text(words: &[AtomicU64], text: &[u8]) {
    for (word, bytes) in words.iter().zip(text.chunks(8)) {
        word.store(bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)), Relaxed);
    }
}

impl LastLaunches {
    /// Makes the file of the process `id`, whose `owner` is the attributes that tell it from others. This
    /// takes as long as the file system does.
    pub fn create(folder: &Path, id: &str, owner: &[(&str, String)], mode: WriteMode) -> io::Result<Self> {
        let this = Self(Storage::create(folder, id, mode)?);
        let line =
            |(key, value): &(&str, String)| format!("{key}={:.255}\n", value.replace(['\n', '\0'], " "));
        put_text(
            this.0.words.get(OWNER).unwrap_or_default(),
            owner.iter().map(line).collect::<String>().as_bytes(),
        );
        this.set(IS_MAPPED, this.0.is_mapped.into());
        this.set(VERSION, THIS_VERSION);
        this.set(MAGIC, MAGIC_WORD);
        Ok(this)
    }

    fn set(&self, field: usize, value: u64) {
        // A store of the same value would still have the page written to disk.
        if let Some(word) = self.0.words.get(field).filter(|word| word.load(Relaxed) != value) {
            word.store(value, Release);
        }
    }

    fn names_used(&self) -> usize {
        self.0.words.get(NAMES_USED).map_or(0, |used| used.load(Acquire) as usize).min(NAMES.len())
    }

    /// Says whether launches go unrecorded for now.
    pub fn set_paused(&self, paused: bool) {
        self.set(IS_PAUSED, paused.into());
    }

    /// Says how many kernels the process has launched, with those that no slot counts.
    pub fn set_kernels(&self, kernels: u64) {
        self.set(ALL_KERNELS, kernels);
    }

    /// Says how the process is ending. This is async-signal-safe.
    pub fn set_ending(&self, ending: Ending) {
        self.set(ENDING, ending as u64);
    }

    /// A kernel has faulted, so the file is to stay however the process ends. Says whether it is the first fault.
    pub fn note_fault(&self) -> bool {
        self.0.words.get(HAS_FAULTED).is_some_and(|word| word.swap(1, AcqRel) == 0)
    }

    /// Gives `number` a name, if there is still room. Only one thread may call this at a time.
    pub fn name(&self, number: u32, kind: Kind, text: &str) {
        let text = text.as_bytes().get(..MAX_NAME_LEN).unwrap_or(text.as_bytes());
        let (used, length) = (self.names_used(), 1 + text.len().div_ceil(8));
        let start = NAMES.start + used;
        if let Some([head, rest @ ..]) = self.0.words.get(start..start + length) {
            head.store(u64::from(number) << 32 | (kind as u64) << 16 | text.len() as u64, Relaxed);
            put_text(rest, text);
            self.set(NAMES_USED, (used + length) as u64);
        }
    }

    /// A slot for `thread`: an unused one, or else that of a thread which has ended.
    pub fn claim(&self, thread: u32) -> Option<ThreadSlot> {
        let (slots, _) = self.0.words.get(SLOTS)?.as_chunks::<SLOT_WORDS>();
        let take = |is_free: fn(u64) -> bool| {
            let claim = |owner| is_free(owner).then_some(thread.into());
            slots.iter().find(|slot| slot[THREAD].fetch_update(AcqRel, Acquire, claim).is_ok())
        };
        let Some(slot) = take(|owner| owner == 0).or_else(|| take(|owner| owner & ENDED != 0)) else {
            self.0.words.get(LEFT_OUT)?.fetch_add(1, Relaxed);
            return None;
        };
        [COUNT, CALL, LAUNCHING]
            .into_iter()
            .chain(RING)
            .flat_map(|it| slot.get(it))
            .for_each(|it| it.store(0, Relaxed));
        Some(ThreadSlot(slot))
    }

    /// Whether the file needs no [`Self::copy_out`].
    pub fn is_mapped(&self) -> bool {
        self.0.is_mapped
    }

    /// Brings a file that is not mapped up to date. `written` keeps what it holds.
    pub fn copy_out(&self, written: &mut Vec<u8>) -> io::Result<()> {
        self.0.copy_out(NAMES.start + self.names_used(), written)
    }

    /// The process is ending. This deletes the file if that is in good order and no kernel has faulted. Slots
    /// can still be written.
    pub fn close(&self, ending: Ending) -> io::Result<()> {
        self.set_ending(ending);
        match ending != Ending::Orderly
            || self.0.words.get(HAS_FAULTED).is_some_and(|it| it.load(Acquire) != 0)
        {
            true if self.is_mapped() => Ok(()),
            true => self.copy_out(&mut Vec::new()),
            false => {
                // The file may have been moved.
                self.set(MAGIC, 0);
                fs::remove_file(&self.0.path)
            }
        }
    }
}

/// One thread's part of the file.
pub struct ThreadSlot(&'static [AtomicU64; SLOT_WORDS]);

impl ThreadSlot {
    /// The thread is in a `call`, which may be launching a kernel whose name is known.
    #[inline(always)]
    pub fn enter(&self, call: PackedCall, kernel: Option<PackedCall>) {
        self.0[LAUNCHING].store(kernel.map_or(0, |kernel| kernel.0), Relaxed);
        self.0[CALL].store(call.0, Release);
    }

    /// That call is launching a kernel whose name has only now become known.
    pub fn launch(&self, kernel: PackedCall) {
        self.0[LAUNCHING].store(kernel.0, Release);
    }

    /// That call has returned.
    #[inline(always)]
    pub fn leave(&self) {
        self.0[CALL].store(0, Release);
    }

    /// The thread has launched a kernel.
    #[inline(always)]
    pub fn count_kernel(&self) {
        self.0[KERNELS].store(self.0[KERNELS].load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// The thread has queued work.
    #[inline(always)]
    pub fn queue(&self, work: PackedCall) {
        let count = self.0[COUNT].load(Relaxed);
        if let Some(place) = self.0.get(RING.start + count as usize % RING.len()) {
            place.store(work.0, Relaxed);
        }
        self.0[COUNT].store(count.wrapping_add(1), Release);
    }

    /// The thread has waited for a stream of `device`, or for all of them.
    pub fn waited(&self, device: u16, stream: Option<u32>) {
        for place in self.0.iter().skip(RING.start) {
            let work = PackedCall(place.load(Relaxed));
            let is_covered = |(its_device, id)| its_device == device && stream.is_none_or(|it| it == id);
            if work.0 != 0 && work.0 & FINISHED == 0 && work.stream().is_some_and(is_covered) {
                place.store(work.0 | FINISHED, Relaxed);
            }
        }
    }
}

impl Drop for ThreadSlot {
    fn drop(&mut self) {
        self.leave();
        self.0[THREAD].fetch_or(ENDED, Release);
    }
}
