//! `rcclApiFuncTable`, through which RCCL's exported functions reach their implementations. It is there for
//! tracers, which see every call by replacing its entries, however the caller found the function.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::Release};

use rocm_otel_preload::Object;

use crate::Function;

const WORD: usize = size_of::<usize>();
/// The entries of ROCm 6.3's table. Later releases append theirs.
const FIRST_ENTRIES: usize = 37;
/// The order of tables that are longer than the first and shorter than this is not known.
const LATER_ENTRIES: usize = 41;
/// Far more than any release has.
const MAX_ENTRIES: usize = 256;

impl Function {
    /// Its place in the table.
    const fn place(self) -> Option<usize> {
        Some(match self {
            Self::ncclAllGather => 0,
            Self::ncclAllReduce => 1,
            Self::ncclAllToAll => 2,
            Self::ncclAllToAllv => 3,
            Self::ncclBroadcast => 4,
            Self::ncclGather => 5,
            Self::ncclReduce => 6,
            Self::ncclReduceScatter => 7,
            Self::ncclScatter => 8,
            Self::ncclSend => 9,
            Self::ncclRecv => 10,
            Self::ncclGroupStart => 13,
            Self::ncclGroupEnd => 14,
            Self::ncclGetVersion => 15,
            Self::ncclCommInitRank => 17,
            Self::ncclCommInitAll => 18,
            Self::ncclCommInitRankConfig => 19,
            Self::ncclCommDestroy => 21,
            Self::ncclCommAbort => 22,
            Self::ncclCommSplit => 23,
            Self::ncclCommCount => 27,
            Self::ncclCommCuDevice => 28,
            Self::ncclCommUserRank => 29,
            Self::ncclAllReduceWithBias => 37,
            Self::ncclCommShrink => 38,
            Self::ncclAlltoAll => 41,
            Self::ncclAlltoAllv => 42,
            Self::ncclBcast | Self::ncclGroupSimulateEnd | Self::ncclCommInitRankScalable => return None,
        })
    }
}

/// The entries of one RCCL's table, which follow its size in bytes.
#[derive(Clone, Copy)]
pub struct Table<'a>(&'a [AtomicUsize]);

impl<'a> Table<'a> {
    /// The table at `address`, if its layout is known.
    ///
    /// # Safety
    /// It must be a table that RCCL has filled in, and RCCL must stay loaded.
    pub unsafe fn at(address: *mut c_void) -> Option<Self> {
        // SAFETY: the caller's promise. A table begins with its size.
        let words = unsafe { std::slice::from_raw_parts(address.cast(), *address.cast::<usize>() / WORD) };
        Self::beginning(words)
    }

    fn beginning(words: &'a [AtomicUsize]) -> Option<Self> {
        let bytes = words.first()?.load(Relaxed);
        let entries = (bytes / WORD).checked_sub(1).filter(|_| bytes.is_multiple_of(WORD))?;
        let is_known = entries == FIRST_ENTRIES || (LATER_ENTRIES..=MAX_ENTRIES).contains(&entries);
        words.get(1..=entries).filter(|_| is_known).map(Self)
    }

    /// The one table among the variables of the RCCL that holds `address`. A build without
    /// rocprofiler-register does not register its table.
    ///
    /// # Safety
    /// That RCCL must stay loaded.
    pub unsafe fn search(address: *const c_void) -> Option<Self> {
        let rccl = Object::containing(address)?;
        let code = rccl.code();
        let mut found = rccl.variables().into_iter().flat_map(|words| Self::among(words, &code));
        found.next().filter(|_| found.next().is_none())
    }

    /// The runs of `words` that are a size, and as many addresses of `code` as that says.
    fn among(words: &'a [AtomicUsize], code: &[Range<usize>]) -> impl Iterator<Item = Self> {
        let is_code = |address: usize| code.iter().any(|range| range.contains(&address));
        let tables = (0..words.len()).filter_map(|start| Self::beginning(words.get(start..)?));
        tables.filter(move |table| {
            let entries = || table.0.iter().map(|entry| entry.load(Relaxed));
            // Only a few functions have been retired.
            entries().filter(|it| *it == 0).count() < 8 && entries().all(|it| it == 0 || is_code(it))
        })
    }

    /// Where it is.
    pub fn address(self) -> *const c_void {
        self.0.as_ptr().cast()
    }

    fn entry(self, function: Function) -> Option<&'a AtomicUsize> {
        self.0.get(function.place()?).filter(|entry| entry.load(Relaxed) != 0)
    }

    /// What a call of `function` now reaches, if it goes through the table.
    pub fn get(self, function: Function) -> Option<*const c_void> {
        self.entry(function).map(|entry| entry.load(Relaxed) as *const c_void)
    }

    /// Has such calls reach `replacement`.
    ///
    /// # Safety
    /// It must have the function's type.
    pub unsafe fn replace(self, function: Function, replacement: *const c_void) {
        self.entry(function).inspect(|entry| entry.store(replacement.addr(), Release));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: Range<usize> = 0x10_0000..0x20_0000;

    fn found_in(words: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let words: Vec<_> = words.into_iter().map(AtomicUsize::new).collect();
        Table::among(&words, &[CODE]).map(|table| table.0.len()).collect()
    }

    fn table(entries: usize) -> Vec<usize> {
        [WORD * (entries + 1)].into_iter().chain(CODE.take(entries)).collect()
    }

    #[test]
    fn a_table_is_found_among_an_objects_variables_once_it_is_filled_in() {
        static WORDS: [AtomicUsize; FIRST_ENTRIES + 1] = [const { AtomicUsize::new(0) }; FIRST_ENTRIES + 1];
        let function = table as *const c_void;
        // SAFETY: the test's executable stays loaded.
        let search = || unsafe { Table::search(function) }.map(Table::address);
        assert_eq!(search(), None);
        WORDS.iter().for_each(|word| word.store(function.addr(), Relaxed));
        WORDS[0].store(size_of_val(&WORDS), Relaxed);
        assert_eq!(search(), Some(WORDS[1].as_ptr().cast_const().cast()));
    }

    #[test]
    fn a_table_is_a_known_size_and_as_many_functions() {
        let mut retired = table(46);
        retired[3..5].fill(0);
        assert_eq!(found_in([vec![7, 0], retired, vec![0; 9], table(37)].concat()), [46, 37]);

        let (mut with_data, mut cut_short) = (table(46), table(46));
        with_data[46] = CODE.end;
        cut_short.pop();
        let only_zeros = [vec![WORD * 47], vec![0; 46]].concat();
        for words in
            [with_data, cut_short, only_zeros, table(36), table(38), table(300), table(10 * MAX_ENTRIES)]
        {
            assert_eq!(found_in(words), [0; 0]);
        }
    }
}
