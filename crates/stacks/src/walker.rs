//! One thread's stacks: merges its kinds of frames, and remembers the ids of the stacks that it has had.

use rocm_otel_config::Stacks;
use rocm_otel_model::StackId;
use rustc_hash::FxHashMap;

use crate::native::NativeWalker;
use crate::operators::{self, Known, KnownOperators, Operators};
use crate::python::{self, PythonStack};
use crate::raw::RawFrame;
use crate::{StackTable, hash};

/// A thread forgets its ids when it has this many, and finds them again in the table.
const MAX_IDS: usize = 1 << 13;

/// Takes the stacks of the thread that made it.
pub struct StackWalker {
    stacks: Stacks,
    python: PythonStack,
    native: NativeWalker,
    known_operators: KnownOperators,
    ids: IdCache,
}

struct IdCache {
    table: &'static StackTable,
    generation: u32,
    by_hash: FxHashMap<u64, StackId>,
    refused: u64,
}

impl IdCache {
    #[inline]
    fn find(&mut self, hash: u64) -> Option<StackId> {
        let generation = self.table.generation();
        if std::mem::replace(&mut self.generation, generation) != generation || self.by_hash.len() >= MAX_IDS
        {
            self.by_hash.clear();
        }
        let in_table =
            |ids: &mut Self| Some(*ids.by_hash.entry(hash).insert_entry(ids.table.find(hash)?).get());
        self.by_hash.get(&hash).copied().or_else(|| in_table(self))
    }

    #[inline]
    fn find_or_insert(&mut self, hash: u64, frames: impl FnOnce() -> Vec<RawFrame>) -> Option<StackId> {
        let id = self.find(hash).or_else(|| self.table.insert(hash, frames()));
        self.refused += u64::from(id.is_none());
        id
    }
}

impl StackWalker {
    /// A walker for the calling thread, which must be the only one to use it.
    pub fn new(table: &'static StackTable, stacks: Stacks) -> Self {
        Self {
            stacks,
            python: PythonStack::default(),
            native: NativeWalker::default(),
            known_operators: KnownOperators::default(),
            ids: IdCache { table, generation: table.generation(), by_hash: FxHashMap::default(), refused: 0 },
        }
    }

    /// The thread's functions and operators, if it has any. `work` stands for what the call does, such as its kernel.
    pub fn code(&mut self, work: u64) -> Option<StackId> {
        let Self { stacks, python, native, known_operators, ids } = self;
        let reader = python::Reader::open();
        let python = python.read(reader.as_ref());
        let native = match *stacks != Stacks::Python || python::is_unknown() {
            true => native.walk(!python.frames.is_empty()),
            false => native.skip(),
        };
        let operators = Operators::open();
        let stack = hash::add(hash::add(python.hash, native.hash), operators.map_or(0, |it| it.hash));
        if operators::is_found() {
            let place = (&native.frames[..], hash::add(python.hash, work));
            let is_known = match operators {
                Some(it) if operators::is_settled() => {
                    known_operators.learn(place, (it, it.records()), stack)
                }
                Some(_) => false,
                None => match known_operators.get(place.0, place.1) {
                    // Its names may have gone with an old generation.
                    Some(Known::With { stack, .. }) => match ids.find(stack) {
                        Some(id) => return Some(id),
                        None => false,
                    },
                    known => known == Some(Known::WithoutOperators),
                },
            };
            if !is_known {
                operators::want_tracking();
            }
        }
        let operators = operators.unwrap_or_default();
        if python.frames.is_empty() && native.frames.is_empty() && operators.hash == 0 {
            return None;
        }
        ids.find_or_insert(stack, || {
            let frames =
                python.raw_frames(reader.as_ref()).chain(native.raw_frames()).chain(operators.raw_frames());
            merge(frames.collect())
        })
    }

    /// A stack of the ranges with these `names`, the outermost first, if there are any.
    pub fn ranges<'a>(
        &mut self,
        names: impl DoubleEndedIterator<Item = &'a [u8]> + Clone,
    ) -> Option<StackId> {
        let hash = names.clone().map(hash::of_bytes).reduce(hash::add)?;
        self.ids.find_or_insert(hash, || names.rev().map(|name| RawFrame::Range(name.to_vec())).collect())
    }

    /// How many stacks the table has had no room for since the last call.
    #[inline]
    pub fn take_refused(&mut self) -> u64 {
        std::mem::take(&mut self.ids.refused)
    }
}

/// Orders frames by their addresses on the native stack, which grows downwards. The stack ends where any kind of its
/// frames was cut off.
fn merge(mut frames: Vec<(usize, RawFrame)>) -> Vec<RawFrame> {
    frames.sort_by_key(|(address, _)| *address);
    let cut = frames.iter().position(|(_, frame)| *frame == RawFrame::Truncated);
    frames.truncate(cut.map_or(usize::MAX, |cut| cut + 1));
    frames.into_iter().map(|(_, frame)| frame).collect()
}
