//! Reads a file, whatever its bytes.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::format::*;
use crate::storage::is_held;

/// What a process has left.
#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    /// The attributes that tell the process from others.
    pub owner: BTreeMap<String, String>,
    /// Whether it still runs. That is not known of a file that is only a copy.
    pub is_running: Option<bool>,
    /// Whether the runtime reported that a kernel faulted, and did not abort.
    pub has_faulted: bool,
    /// How it has ended.
    pub ending: Ending,
    /// At least how many kernels it has launched. Version 1 does not tell.
    pub kernels: Option<u64>,
    /// Its threads that have launched anything or are in a call. There are none if tracing was off.
    pub threads: Vec<Thread>,
    /// How many more threads there was no room for.
    pub threads_left_out: u64,
}

/// A thread of the process.
#[derive(Debug, PartialEq)]
pub struct Thread {
    /// The operating system's id.
    pub id: u32,
    /// The call that it was in.
    pub call: Option<Entry>,
    /// The kernel that this call was launching, if that was known by then.
    pub launching: Option<Entry>,
    /// Its last launches, copies and fills, oldest first.
    pub launches: Vec<Entry>,
}

/// A call, or work that one has queued.
#[derive(Debug, PartialEq)]
pub struct Entry {
    /// There is none if the file had no room for it.
    pub name: Option<Name>,
    /// The device's ordinal and the stream's id.
    pub stream: Option<(u16, u32)>,
    /// Whether the thread has since waited for that stream or device.
    pub finished: bool,
}

/// The name of a function, or the symbol of a kernel.
pub type Name = (Kind, String);

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

fn text(words: &[u64], length: usize) -> String {
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).take(length).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn names(mut words: &[u64]) -> HashMap<u32, Name> {
    let mut names = HashMap::new();
    while let [head, rest @ ..] = words {
        let length = usize::from(*head as u16);
        let Some((own, rest)) = rest.split_at_checked(length.div_ceil(8)) else { break };
        let kind = if (head >> 16) as u16 == Kind::Kernel as u16 { Kind::Kernel } else { Kind::Function };
        names.insert((head >> 32) as u32, (kind, text(own, length)));
        words = rest;
    }
    names
}

fn thread(slot: &[u64; SLOT_WORDS], names: &HashMap<u32, Name>) -> Option<Thread> {
    let entry = |word: u64| {
        let (name, stream) = (names.get(&PackedCall(word).name()).cloned(), PackedCall(word).stream());
        (word != 0).then_some(Entry { name, stream, finished: word & FINISHED != 0 })
    };
    let (ring, next) = (slot.get(RING)?, slot[COUNT] as usize % RING.len());
    let launches: Vec<_> =
        ring.iter().cycle().skip(next).take(ring.len()).filter_map(|it| entry(*it)).collect();
    let (call, launching) = (entry(slot[CALL]), entry(slot[LAUNCHING]).filter(|_| slot[CALL] != 0));
    (call.is_some() || !launches.is_empty()).then(|| Thread {
        id: slot[THREAD] as u32,
        call,
        launching,
        launches,
    })
}

/// Reads the file at `path`. One that its process did not live to begin, or has closed, has no contents.
pub fn read(path: &Path) -> io::Result<Contents> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(WORDS as u64 * 8).read_to_end(&mut bytes)?;
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let field = |place: usize| words.get(place).copied().unwrap_or(0);
    match (field(MAGIC), field(VERSION)) {
        (0, _) => return Ok(Contents::default()),
        (MAGIC_WORD, 1..=THIS_VERSION) => {}
        (MAGIC_WORD, version) => {
            return Err(invalid(format!("its format, version {version}, needs a later rocm-otel")));
        }
        _ => return Err(invalid("it is not a file of last launches")),
    }
    let (owner, slots) = words.get(OWNER).zip(words.get(SLOTS)).ok_or_else(|| invalid("it is cut short"))?;
    let named = words.get(NAMES.start..).unwrap_or_default();
    let names = names(named.get(..field(NAMES_USED) as usize).unwrap_or(named));
    let slots = slots.as_chunks::<SLOT_WORDS>().0;
    let kernels =
        slots.iter().fold(0u64, |sum, slot| sum.saturating_add(slot[KERNELS])).max(field(ALL_KERNELS));
    let slots = slots.iter().filter(|_| field(IS_PAUSED) == 0);
    let endings = [Ending::Orderly, Ending::Terminated, Ending::Unwritten, Ending::TerminatedIdle];
    let owner = text(owner, usize::MAX);
    Ok(Contents {
        owner: owner
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(k, v)| (k.into(), v.into()))
            .collect(),
        is_running: (field(IS_MAPPED) != 0).then(|| is_held(&file)),
        has_faulted: field(HAS_FAULTED) != 0,
        ending: endings.into_iter().find(|it| *it as u64 == field(ENDING)).unwrap_or_default(),
        kernels: (field(VERSION) > 1).then_some(kernels),
        threads: slots.filter_map(|slot| thread(slot, &names)).collect(),
        threads_left_out: field(LEFT_OUT),
    })
}
