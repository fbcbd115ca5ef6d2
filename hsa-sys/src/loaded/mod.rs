//! Looks into the objects that the process has already loaded, whatever their scope or file name. Nothing
//! here loads a library or leaves an error for `dlerror`.

mod fork_gate;

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use libloading::os::unix::Library;

use self::fork_gate::ForkGate;

const ONLY_IN_A_COPY: &CStr = c"rocm_otel_sdk_configure";

static FORK_GATE: ForkGate = ForkGate(AtomicU64::new(0));

/// A loaded executable or shared library.
#[derive(Clone, Debug)]
pub struct Object {
    /// The loader's number for its thread-local block, or 0.
    tls_module: usize,
    tls_bytes: usize,
    path: PathBuf,
    segments: Vec<Range<usize>>,
}

impl Object {
    /// The object that `address` lies in.
    pub fn containing(address: *const c_void) -> Option<Self> {
        select(|image| image.segments().any(|segment| segment.contains(&address.addr()))).pop()
    }

    /// The objects that may define `symbol`. It opens none: that would wait for another thread's `dlopen`,
    /// and run an object's constructors if the loader has not reached them yet.
    pub fn perhaps_defining(symbol: &CStr) -> Vec<Self> {
        select(|image| image.may_define(symbol))
    }

    /// The objects that themselves define `symbol`, in the order loaded.
    pub fn defining(symbol: &CStr) -> Vec<Self> {
        let mut objects = Self::perhaps_defining(symbol);
        objects.retain(|object| object.open().is_some_and(|open| open.definition(symbol).is_some()));
        objects
    }

    /// The path that it was loaded by; empty for the executable.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Finds a thread-local variable that it defines, and pins it so that the variable stays.
    pub fn thread_local(&self, symbol: &CStr) -> Option<ThreadLocal> {
        let block = ThreadLocal { module: Some(self.tls_module).filter(|module| *module != 0)?, offset: 0 };
        let address = self.pin()?.lookup(symbol)?;
        let offset =
            address.addr().checked_sub(block.address().addr()).filter(|offset| *offset < self.tls_bytes)?;
        Some(ThreadLocal { offset, ..block })
    }

    /// Whether `address` lies in it.
    pub fn holds(&self, address: *const c_void) -> bool {
        self.segments.iter().any(|segment| segment.contains(&address.addr()))
    }

    /// Opens it for looking up symbols, unless it has been unloaded meanwhile.
    pub fn open(&self) -> Option<Open<'_>> {
        self.open_with(0)
    }

    /// Opens it and keeps it loaded for the life of the process.
    pub fn pin(&self) -> Option<Open<'_>> {
        self.open_with(libc::RTLD_NODELETE)
    }

    fn open_with(&self, flags: c_int) -> Option<Open<'_>> {
        let path = Some(&self.path).filter(|path| !path.as_os_str().is_empty());
        // SAFETY: RTLD_NOLOAD brings no new code into the process.
        let library = unsafe { Library::open(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD | flags) }.ok()?;
        Some(Open { object: self, library })
    }
}

/// A thread-local variable of a pinned object, laid out as the ELF ABI's `tls_index`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct ThreadLocal {
    module: usize,
    offset: usize,
}

impl ThreadLocal {
    /// The address of the calling thread's copy.
    #[inline]
    pub fn address(&self) -> *mut c_void {
        unsafe extern "C" {
            fn __tls_get_addr(index: *const ThreadLocal) -> *mut c_void;
        }
        // SAFETY: the module is loaded, and stays so.
        unsafe { __tls_get_addr(self) }
    }
}

/// An [`Object`] that stays loaded while this lives.
pub struct Open<'a> {
    object: &'a Object,
    library: Library,
}

impl Open<'_> {
    /// The address of `symbol` in the object or its dependencies.
    pub fn lookup(&self, symbol: &CStr) -> Option<*mut c_void> {
        // SAFETY: the symbol is taken only as an address.
        let found = unsafe { self.library.get::<*mut c_void>(symbol.to_bytes_with_nul()) }.ok()?;
        Some(found.into_raw()).filter(|address| !address.is_null())
    }

    /// The address of `symbol` if the object itself defines it.
    pub fn definition(&self, symbol: &CStr) -> Option<*mut c_void> {
        self.lookup(symbol).filter(|address| self.object.holds(*address))
    }
}

/// An object as `dl_iterate_phdr` shows it, which keeps it mapped meanwhile.
struct Image<'a> {
    base: usize,
    headers: &'a [libc::Elf64_Phdr],
}

impl Image<'_> {
    fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            start..start.saturating_add(header.p_memsz as usize)
        })
    }

    fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        self.ranges(libc::PT_LOAD)
    }

    fn dynamic_entry(&self, tag: usize) -> Option<usize> {
        let section = self.ranges(libc::PT_DYNAMIC).next()?;
        let count = section.len() / size_of::<[usize; 2]>();
        // SAFETY: the loader has mapped the dynamic section, an array of tags and values.
        let entries = unsafe { std::slice::from_raw_parts(section.start as *const [usize; 2], count) };
        entries.iter().take_while(|[it, _]| *it != 0).find(|[it, _]| *it == tag).map(|[_, value]| *value)
    }

    /// False if the object's hash table rules `symbol` out, which takes a few loads. Objects that have
    /// only the old kind of table are all let through.
    fn may_define(&self, symbol: &CStr) -> bool {
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let Some(table) = self.dynamic_entry(DT_GNU_HASH) else {
            return self.ranges(libc::PT_DYNAMIC).next().is_some();
        };
        // The loader relocates the entry, except in a read-only section such as the vDSO's.
        let table = if table < self.base { table.wrapping_add(self.base) } else { table };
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

/// Pauses for a second in all. The system call is made directly, so that no thread is cancelled in it.
fn patience() -> impl FnMut() -> bool {
    let mut pauses = 0..5_000;
    move || {
        let pause = libc::timespec { tv_sec: 0, tv_nsec: 150_000 };
        // SAFETY: the first pointer is valid, and the second may be null.
        unsafe { libc::syscall(libc::SYS_nanosleep, &pause, std::ptr::null_mut::<libc::timespec>()) };
        pauses.next().is_some()
    }
}

/// Call it as a thread begins to fork, if others may be using this module.
pub fn before_fork() {
    FORK_GATE.before_fork(patience());
}

/// Call it after that, in the parent and in the child.
pub fn after_fork(in_child: bool) {
    FORK_GATE.after_fork(in_child);
}

/// Whether another copy of the library that this crate is part of comes first in the global scope.
pub fn is_second_copy() -> bool {
    let global = Library::this();
    // SAFETY: the symbol is taken only as an address.
    let first = unsafe { global.get::<*mut c_void>(ONLY_IN_A_COPY.to_bytes_with_nul()) };
    let own = Object::containing(is_second_copy as *const _);
    first.ok().zip(own).is_some_and(|(first, own)| !own.holds(first.into_raw()))
}

/// Whether `address` is in any copy of that library. Two that passed a call to each other would never end.
pub fn is_in_a_copy(address: *const c_void) -> bool {
    let defines = |object: &Object| object.open().is_some_and(|it| it.definition(ONLY_IN_A_COPY).is_some());
    let is_own = |object: &Object| object.holds(is_in_a_copy as *const _);
    Object::containing(address).is_some_and(|object| is_own(&object) || defines(&object))
}

/// Grows whenever an object is loaded. Reading it takes a lock that the loader holds only briefly.
pub fn loads() -> u64 {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _size: usize, loads: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that `loads` gave it.
        unsafe { *loads.cast::<u64>() = (*info).dlpi_adds };
        1
    }

    let mut loads = 0u64;
    // SAFETY: `first` takes the pointer for the type that it has, and only during this call.
    FORK_GATE.walk(patience(), || unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut loads).cast()) });
    loads
}

/// The objects that `wanted` accepts. It runs under the loader's lock, so it must not call the loader.
fn select<F: Fn(&Image) -> bool>(wanted: F) -> Vec<Object> {
    unsafe extern "C" fn visit<F: Fn(&Image) -> bool>(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        state: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the state that `select` gave it.
        let (info, (wanted, objects)) = unsafe { (&*info, &mut *state.cast::<(F, Vec<Object>)>()) };
        if info.dlpi_phdr.is_null() || info.dlpi_name.is_null() {
            return 0;
        }
        // SAFETY: the description's array and string are valid during this call.
        let (headers, name) = unsafe {
            (
                std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                CStr::from_ptr(info.dlpi_name),
            )
        };
        let image = Image { base: info.dlpi_addr as usize, headers };
        if wanted(&image) {
            objects.push(Object {
                tls_bytes: image.ranges(libc::PT_TLS).map(|block| block.len()).sum(),
                tls_module: info.dlpi_tls_modid,
                path: OsStr::from_bytes(name.to_bytes()).into(),
                segments: image.segments().collect(),
            });
        }
        0
    }

    let mut state = (wanted, Vec::new());
    // SAFETY: `visit` takes the state for the type that it has, and only during this call.
    FORK_GATE
        .walk(patience(), || unsafe { libc::dl_iterate_phdr(Some(visit::<F>), (&raw mut state).cast()) });
    state.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_belongs_to_its_definer_and_not_to_its_importers() {
        let objects = Object::defining(c"dl_iterate_phdr");
        let [libc] = objects.as_slice() else { panic!("defined by {objects:?}") };
        assert!(libc.path().ends_with("libc.so.6"));
        assert_eq!(select(|image| image.may_define(c"dl_iterate_phdr")).len(), 1);

        let address = libc.open().unwrap().definition(c"dl_iterate_phdr").unwrap();
        assert_eq!(Object::containing(address).unwrap().path(), libc.path());
    }

    #[test]
    fn an_address_outside_every_object_has_none() {
        let heap = Box::new(0_u8);
        assert!(Object::containing((&raw const *heap).cast()).is_none());
    }

    #[test]
    fn a_library_that_is_not_loaded_stays_so() {
        let object =
            Object { tls_module: 0, tls_bytes: 0, path: "libresolv.so.2".into(), segments: Vec::new() };
        assert!(object.pin().is_none());
        assert!(select(|_| true).iter().all(|it| !it.path().ends_with("libresolv.so.2")));
    }
}
