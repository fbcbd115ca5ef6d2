//! Reads an ELF object in memory, without asking the loader.

use std::ffi::CStr;
use std::ops::Range;

/// An object that stays mapped while this lives, as it does while `dl_iterate_phdr` shows it.
pub struct Image<'a> {
    /// What the loader has added to its addresses.
    pub base: usize,
    /// Its program headers.
    pub headers: &'a [libc::Elf64_Phdr],
}

impl Image<'_> {
    /// The addresses that its program headers of a kind describe.
    pub fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.ranges_with(kind, 0)
    }

    /// The ranges of a kind that have all of `flags`.
    pub fn ranges_with(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |it| it.p_type == kind && it.p_flags & flags == flags).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            start..start.saturating_add(header.p_memsz as usize)
        })
    }

    /// The addresses at which it is mapped.
    pub fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        self.ranges(libc::PT_LOAD)
    }

    pub(crate) fn dynamic_entry(&self, tag: usize) -> Option<usize> {
        let section = self.ranges(libc::PT_DYNAMIC).next()?;
        let count = section.len() / size_of::<[usize; 2]>();
        // SAFETY: the loader has mapped the dynamic section, an array of tags and values.
        let entries = unsafe { std::slice::from_raw_parts(section.start as *const [usize; 2], count) };
        entries.iter().take_while(|[it, _]| *it != 0).find(|[it, _]| *it == tag).map(|[_, value]| *value)
    }

    /// The same for an entry that is an address.
    pub(crate) fn dynamic_address(&self, tag: usize) -> Option<usize> {
        // The loader relocates the entry, except in a read-only section such as the vDSO's.
        self.dynamic_entry(tag)
            .map(|value| if value < self.base { value.wrapping_add(self.base) } else { value })
    }

    /// False if the object's hash table rules `symbol` out, which takes a few loads. Objects that have
    /// only the old kind of table are all let through.
    pub(crate) fn may_define(&self, symbol: &CStr) -> bool {
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let Some(table) = self.dynamic_address(DT_GNU_HASH) else {
            return self.ranges(libc::PT_DYNAMIC).next().is_some();
        };
        let word = |index: usize| {
            let address = table
                .checked_add(index * 4)
                .filter(|address| self.segments().any(|segment| segment.contains(address)))?;
            // SAFETY: the address is in a mapped segment, and the table is aligned.
            Some(unsafe { *(address as *const u32) } as usize)
        };
        let hash = symbol
            .to_bytes()
            .iter()
            .fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add((*byte).into()))
            as usize;
        let search = || {
            let (buckets, first_hashed, filter_words) = (word(0)?, word(1)?, word(2)?);
            let bucket_table = 4 + 2 * filter_words;
            let first = word(bucket_table + hash.checked_rem(buckets)?)?;
            // An empty bucket holds 0, which is below the first hashed symbol.
            for link in bucket_table + buckets + first.checked_sub(first_hashed.max(1))?.. {
                let entry = word(link)?;
                if entry | 1 == hash | 1 || entry & 1 == 1 {
                    return Some(entry | 1 == hash | 1);
                }
            }
            None
        };
        search().unwrap_or(false)
    }
}
