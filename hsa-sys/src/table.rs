//! The tables through which ROCr makes every call, and in which a tool may replace entries.

use std::sync::atomic::{AtomicUsize, Ordering::AcqRel, Ordering::Acquire};

use crate::generated::tables::{AMD, CORE};
use crate::generated::types::ApiTableVersion;

/// The root table, `HsaApiTable`. Every table is a version and then pointers, and the version's `minor_id`
/// is its size in bytes.
#[repr(C)]
pub struct ApiTable {
    /// Says what follows. The major version is 2 in ROCm 6.0, and 3 from 6.1.
    pub version: ApiTableVersion,
}

const _: () = assert!(size_of::<ApiTable>() == 16);
const ROOT_MAJOR: u32 = 3;

/// A function's place in its table.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub index: usize,
    pub returns_status: bool,
}

pub(crate) const fn at(index: usize, returns_status: u8) -> Slot {
    Slot { index, returns_status: returns_status == 1 }
}

/// The tables of one ROCr. Each is empty if its version is unknown, and shorter in an older release.
#[derive(Clone, Copy)]
pub struct Tables {
    core: &'static [AtomicUsize],
    amd: &'static [AtomicUsize],
    pub(crate) tools: &'static [AtomicUsize],
}

impl Tables {
    /// `None` if the root table's version is unknown.
    ///
    /// # Safety
    /// `root` must be what ROCr passed to `OnLoad`, and the result be used only while that ROCr is loaded.
    pub unsafe fn of(root: *mut ApiTable) -> Option<Self> {
        // SAFETY: the caller's promise. The root's entries are tables, or null.
        unsafe {
            let root = entries(root, ROOT_MAJOR)?;
            let table = |index: usize, major| {
                root.get(index).and_then(|entry| entries(entry.load(Acquire) as _, major)).unwrap_or_default()
            };
            Some(Self { core: table(0, 2), amd: table(1, 2), tools: table(4, 1) })
        }
    }

    /// Each function's entry, if this release has it, in the order of [`functions`].
    pub(crate) fn function_entries(self) -> impl Iterator<Item = Option<&'static AtomicUsize>> {
        let core = CORE.iter().map(move |(_, slot)| self.core.get(slot.index));
        core.chain(AMD.iter().map(move |(_, slot)| self.amd.get(slot.index)))
    }

    pub(crate) fn entry(self, function: &str) -> Option<&'static AtomicUsize> {
        self.function_entries().zip(functions()).find(|(_, (name, _))| *name == function)?.0
    }
}

/// The functions of the core API and of AMD's extension.
pub(crate) fn functions() -> impl Iterator<Item = &'static (&'static str, Slot)> {
    CORE.iter().chain(AMD)
}

/// # Safety
/// `table` is null, or one of ROCr's tables.
unsafe fn entries(table: *mut ApiTable, major: u32) -> Option<&'static [AtomicUsize]> {
    // SAFETY: the caller's promise. A table is as long as its version says.
    unsafe {
        let version =
            table.as_ref().map(|table| table.version).filter(|version| version.major_id == major)?;
        let count = (version.minor_id as usize).checked_sub(size_of::<ApiTable>())? / size_of::<usize>();
        Some(std::slice::from_raw_parts(table.add(1).cast(), count))
    }
}

/// What an entry held before it was replaced: ROCr's function, another tool's, or nothing.
pub(crate) struct Original(AtomicUsize);

impl Original {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Puts `function` into `entry`. ROCr resets its tables when it shuts down, so this may be repeated.
    pub fn replace(&self, entry: &AtomicUsize, function: *const ()) {
        let before = entry.load(Acquire);
        if before != function as usize {
            self.0.swap(before, AcqRel);
            entry.swap(function as usize, AcqRel);
        }
    }

    /// Remembers what `entry` holds, and leaves it so.
    pub fn remember(&self, entry: &AtomicUsize) {
        self.0.swap(entry.load(Acquire), AcqRel);
    }

    /// # Safety
    /// `F` must be the entry's type of function pointer.
    #[inline]
    pub unsafe fn get<F>(&self) -> Option<F> {
        const { assert!(size_of::<Option<F>>() == size_of::<usize>()) };
        // SAFETY: the caller's promise, and null is `None`.
        unsafe { std::mem::transmute_copy(&self.0.load(Acquire)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(major: usize, entries: &[usize]) -> *mut ApiTable {
        let version = [major | (16 + 8 * entries.len()) << 32, 0];
        [&version, entries].concat().leak().as_mut_ptr().cast()
    }

    #[test]
    fn nothing_is_reached_beyond_a_tables_size_or_in_a_version_that_is_unknown() {
        let (core, amd) = (table(2, &[7; 8]) as usize, table(3, &[7; 80]) as usize);
        // SAFETY: these are laid out as ROCr's tables, and never freed.
        let [known, unknown] = [3, 4].map(|major| unsafe { Tables::of(table(major, &[core, amd, 0, 0])) });
        assert!(unknown.is_none());
        let tables = known.unwrap();
        assert_eq!(tables.function_entries().flatten().count(), 8);
        assert!(tables.entry("hsa_queue_create").is_some() && tables.entry("hsa_queue_destroy").is_none());
        assert!(tables.tools.is_empty());
    }

    #[test]
    fn an_entry_that_is_replaced_twice_does_not_lead_back_to_itself() {
        let (entry, original) = (AtomicUsize::new(1), Original::new());
        for _ in 0..2 {
            original.replace(&entry, std::ptr::without_provenance(2));
        }
        assert_eq!((entry.into_inner(), original.0.into_inner()), (2, 1));
    }
}
