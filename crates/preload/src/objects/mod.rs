//! Looks into the objects that the process has already loaded, whatever their scope or file name. Nothing
//! here loads a library or leaves an error for `dlerror`.

mod fork_lock;
mod image;
mod imports;
mod walk;
mod writable;

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use libloading::os::unix::Library;

pub use self::image::Image;
pub use self::imports::Import;
use self::walk::select;
pub use self::walk::{after_fork, before_fork, loads};

const ONLY_IN_A_COPY: &CStr = c"rocm_otel_sdk_configure";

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
        let (address, block) = (self.pin()?.lookup(symbol)?.addr(), self.thread_locals()?);
        block
            .contains(&address)
            .then(|| ThreadLocal { module: self.tls_module, offset: address - block.start })
    }

    /// The calling thread's copy of all its thread-local variables. It must have been pinned.
    pub fn thread_locals(&self) -> Option<Range<usize>> {
        let block = ThreadLocal { module: Some(self.tls_module).filter(|module| *module != 0)?, offset: 0 };
        let start = block.address().expose_provenance();
        Some(start..start + self.tls_bytes)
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

    /// The same as a function.
    ///
    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn function<F: Copy>(&self, symbol: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the address is not null, and the caller vouches for its type.
        self.lookup(symbol).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// The address of `symbol` if the object itself defines it.
    pub fn definition(&self, symbol: &CStr) -> Option<*mut c_void> {
        self.lookup(symbol).filter(|address| self.object.holds(*address))
    }
}

/// The definition of `symbol` that follows, in the global scope, the library that this crate is part of.
pub fn next_definition(symbol: &CStr) -> Option<*mut c_void> {
    definition_in(libc::RTLD_NEXT, symbol)
}

/// The first definition of `symbol` in the global scope.
pub fn global_definition(symbol: &CStr) -> Option<*mut c_void> {
    definition_in(libc::RTLD_DEFAULT, symbol)
}

fn definition_in(scope: *mut c_void, symbol: &CStr) -> Option<*mut c_void> {
    // SAFETY: the scope is one of the loader's constants, and the name is a C string.
    let address = unsafe { libc::dlsym(scope, symbol.as_ptr()) };
    if address.is_null() {
        // SAFETY: it has no preconditions. It discards our error, which the application must not find.
        unsafe { libc::dlerror() };
        return None;
    }
    Some(address)
}

/// The definition of `symbol` that the code at `caller` would be bound to without this library: the next in the
/// global scope, else one among the caller's dependencies, else that of any object that defines `marker`.
pub fn real_definition(symbol: &CStr, caller: *const c_void, marker: &CStr) -> Option<*mut c_void> {
    let foreign = |address: &*mut c_void| !is_in_rocm_otel(*address);
    let local = || Object::containing(caller)?.open()?.lookup(symbol).filter(foreign);
    let any = || Object::defining(marker).iter().find_map(|it| it.open()?.definition(symbol).filter(foreign));
    next_definition(symbol).filter(foreign).or_else(local).or_else(any)
}

/// Whether another copy of the library that this crate is part of comes first in the global scope.
pub fn is_second_copy() -> bool {
    let global = Library::this();
    // SAFETY: the symbol is taken only as an address.
    let first = unsafe { global.get::<*mut c_void>(ONLY_IN_A_COPY.to_bytes_with_nul()) };
    let own = Object::containing(is_second_copy as *const _);
    first.ok().zip(own).is_some_and(|(first, own)| !own.holds(first.into_raw()))
}

/// Whether `address` is in any copy of that library. Two copies must not forward calls to each other.
pub fn is_in_rocm_otel(address: *const c_void) -> bool {
    let defines = |object: &Object| object.open().is_some_and(|it| it.definition(ONLY_IN_A_COPY).is_some());
    let is_own = |object: &Object| object.holds(is_in_rocm_otel as *const _);
    Object::containing(address).is_some_and(|object| is_own(&object) || defines(&object))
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
