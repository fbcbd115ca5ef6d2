//! Looks into the objects that the process has already loaded, whatever their scope or file name. Nothing
//! here loads a library or leaves an error for `dlerror`.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::Library;

/// A loaded executable or shared library.
#[derive(Clone, Debug)]
pub struct Object {
    path: PathBuf,
    segments: Vec<Range<usize>>,
}

impl Object {
    /// The object that `address` lies in.
    pub fn containing(address: *const c_void) -> Option<Self> {
        select(|image| image.segments().any(|segment| segment.contains(&address.addr()))).pop()
    }

    /// The objects that themselves define `symbol`, in the order loaded.
    pub fn defining(symbol: &CStr) -> Vec<Self> {
        // Opening an object runs its constructors if the loader has not reached them yet, so only those
        // that mention the symbol are opened.
        let mut objects = select(|image| image.mentions(symbol));
        objects.retain(|object| object.open().is_some_and(|open| open.definition(symbol).is_some()));
        objects
    }

    /// The path that it was loaded by; empty for the executable.
    pub fn path(&self) -> &Path {
        &self.path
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

    /// Whether the object's dynamic strings include `symbol`, as they do if it defines or imports it.
    fn mentions(&self, symbol: &CStr) -> bool {
        const DT_STRTAB: usize = 5;
        const DT_STRSZ: usize = 10;
        let (Some(table), Some(bytes)) = (self.dynamic_entry(DT_STRTAB), self.dynamic_entry(DT_STRSZ)) else {
            return false;
        };
        // The loader relocates the entry, except in a read-only section such as the vDSO's.
        let start = if table < self.base { table.wrapping_add(self.base) } else { table };
        let name = symbol.to_bytes_with_nul();
        // A table that patchelf has moved can span segments, so each end is checked by itself.
        let mapped = |address: usize| self.segments().any(|segment| segment.contains(&address));
        mapped(start)
            && mapped(start.wrapping_add(bytes).wrapping_sub(1))
            // SAFETY: the table is mapped: the loader reads it for every lookup.
            && !unsafe { libc::memmem(start as *const c_void, bytes, name.as_ptr().cast(), name.len()) }.is_null()
    }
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
                path: OsStr::from_bytes(name.to_bytes()).into(),
                segments: image.segments().collect(),
            });
        }
        0
    }

    let mut state = (wanted, Vec::new());
    // SAFETY: `visit` takes the state for the type that it has, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(visit::<F>), (&raw mut state).cast()) };
    state.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_belongs_to_its_definer_and_not_to_its_importers() {
        let objects = Object::defining(c"memmem");
        let [libc] = objects.as_slice() else { panic!("defined by {objects:?}") };
        assert!(libc.path().ends_with("libc.so.6"));
        assert!(select(|image| image.mentions(c"memmem")).len() > 1, "this test imports it");

        let address = libc.open().unwrap().definition(c"memmem").unwrap();
        assert_eq!(Object::containing(address).unwrap().path(), libc.path());
    }

    #[test]
    fn an_address_outside_every_object_has_none() {
        let heap = Box::new(0_u8);
        assert!(Object::containing((&raw const *heap).cast()).is_none());
    }

    #[test]
    fn a_library_that_is_not_loaded_stays_so() {
        let object = Object { path: "libresolv.so.2".into(), segments: Vec::new() };
        assert!(object.pin().is_none());
        assert!(select(|_| true).iter().all(|it| !it.path().ends_with("libresolv.so.2")));
    }
}
