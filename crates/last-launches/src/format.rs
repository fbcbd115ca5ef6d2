//! Version 2 of the format: 1 MiB of little-endian 64-bit words. Users keep these files, so a change needs a
//! new version, and the reader has to go on reading this one. Version 1 has zeros for the ending and the kernels.
//!
//! | Words | Hold |
//! |---|---|
//! | 0 to 7, and 511 | The header's fields |
//! | 8 to 510 | Lines of `key=value` that tell whose file it is, then zeros |
//! | 256 times 40 | A slot for each thread |
//! | The rest | Names: a word with the number, kind and length, then the text, padded to whole words |

use std::ops::Range;

pub(crate) const WORDS: usize = (1 << 20) / 8;

pub(crate) const MAGIC: usize = 0;
pub(crate) const MAGIC_WORD: u64 = u64::from_le_bytes(*b"ROCMLAST");
pub(crate) const VERSION: usize = 1;
pub(crate) const THIS_VERSION: u64 = 2;
/// 1 if the file is the process's own memory, and 0 if it is a copy that trails it.
pub(crate) const IS_MAPPED: usize = 2;
/// 1 while tracing is switched off, when the slots are out of date.
pub(crate) const IS_PAUSED: usize = 3;
/// How many words of [`NAMES`] are complete.
pub(crate) const NAMES_USED: usize = 4;
/// How many threads have found no slot.
pub(crate) const LEFT_OUT: usize = 5;
/// 1 once the runtime has reported that a kernel faulted.
pub(crate) const HAS_FAULTED: usize = 6;
/// The [`Ending`].
pub(crate) const ENDING: usize = 7;
pub(crate) const OWNER: Range<usize> = 8..511;
/// How many kernels the process had launched a moment ago, in graphs too.
pub(crate) const ALL_KERNELS: usize = 511;

pub(crate) const SLOT_WORDS: usize = 40;
pub(crate) const SLOTS: Range<usize> = 512..512 + 256 * SLOT_WORDS;
/// In a slot: the thread's id, or 0.
pub(crate) const THREAD: usize = 0;
/// Set in the id of a thread that has ended.
pub(crate) const ENDED: u64 = 1 << 32;
/// How many launches it has had. The next goes to that place in [`RING`], modulo its length.
pub(crate) const COUNT: usize = 1;
/// The [`PackedCall`] of the call that the thread is in, or 0.
pub(crate) const CALL: usize = 2;
/// The [`PackedCall`] of the kernel that this call is launching, or 0.
pub(crate) const LAUNCHING: usize = 3;
/// How many kernels it has launched outside graphs, with those of the slot's earlier threads.
pub(crate) const KERNELS: usize = 4;
pub(crate) const RING: Range<usize> = 8..SLOT_WORDS;
/// Set in the [`PackedCall`] of a launch that its thread has waited for.
pub(crate) const FINISHED: u64 = 1 << 63;

pub(crate) const NAMES: Range<usize> = SLOTS.end..WORDS;
pub(crate) const MAX_NAME_LEN: usize = 1_024;

const NO_DEVICE: u64 = 0xfff;

/// How the process has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// Without warning, by an `_exit` that reports failure, or not yet.
    #[default]
    Abrupt = 0,
    /// By an exit or an `exec`.
    Orderly = 1,
    /// By a signal that it was told of beforehand.
    Terminated = 2,
    /// By an exit at which its last spans or metrics could not be written.
    Unwritten = 3,
    /// As [`Ending::Terminated`], when its GPUs had finished all its launches, whether or not it had waited for them.
    TerminatedIdle = 4,
}

/// What a name is that of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A function of the runtime's.
    Function = 1,
    /// A kernel, by its symbol.
    Kernel = 2,
}

/// The number of a name, and a stream, in one word.
#[derive(Clone, Copy)]
pub struct PackedCall(pub u64);

impl PackedCall {
    /// A stream alone, for [`PackedCall::named`]: a device's ordinal, and its own id.
    #[inline(always)]
    pub fn on(stream: Option<(u16, u32)>) -> Self {
        let (device, id) =
            stream.map_or((NO_DEVICE, 0), |(device, id)| (u64::from(device).min(NO_DEVICE), id));
        Self(device << 32 | u64::from(id))
    }

    /// Gives a name, of 19 bits at most, to a packed call that has none.
    #[inline(always)]
    pub fn named(self, name: u32) -> Self {
        Self(u64::from(name) << 44 | self.0)
    }

    /// The number of its name.
    pub fn name(self) -> u32 {
        ((self.0 & !FINISHED) >> 44) as u32
    }

    /// Its device and its stream.
    pub fn stream(self) -> Option<(u16, u32)> {
        let device = Some(self.0 >> 32 & NO_DEVICE).filter(|device| *device != NO_DEVICE)?;
        Some((device as u16, self.0 as u32))
    }
}
