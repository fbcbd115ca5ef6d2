//! The entries of an object's global offset table, through which it calls other libraries.

use std::ffi::{CStr, c_char, c_void};
use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::Object;
use super::image::Image;

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const R_X86_64_GLOB_DAT: u32 = 6;
const R_X86_64_JUMP_SLOT: u32 = 7;
const PAGE_BYTES: usize = 4_096;

/// `Elf64_Rela`, with the two halves of its `r_info`.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// A function that a pinned object imports.
#[derive(Clone, Copy, Debug)]
pub struct Import {
    entry: &'static AtomicPtr<c_void>,
    is_read_only: bool,
    /// The function that the object calls, or will once the loader has bound it.
    pub target: *mut c_void,
}

impl Object {
    /// Finds its import of the function `symbol`, and pins it.
    pub fn import(&self, symbol: &CStr) -> Option<Import> {
        let open = self.pin()?;
        let find = |image: &Image| entry_of(image, symbol).map(|entry| (entry, is_read_only(image, entry)));
        let (entry, is_read_only) = self.read_image(find)?;
        // SAFETY: it is an aligned word of an object that is never unloaded.
        let entry = unsafe { AtomicPtr::from_ptr(entry as *mut *mut c_void) };
        // Until its first call, a lazily bound entry leads back into the object.
        let bound = Some(entry.load(Ordering::Acquire)).filter(|it| !it.is_null() && !self.holds(*it));
        Some(Import { entry, is_read_only, target: bound.or_else(|| open.lookup(symbol))? })
    }
}

impl Import {
    /// Has the object call `function` from now on.
    ///
    /// # Safety
    /// `function` must have the import's type, and no other thread may be changing the table.
    pub unsafe fn redirect(self, function: *mut c_void) -> io::Result<()> {
        let page = (self.entry.as_ptr().addr() & !(PAGE_BYTES - 1)) as *mut c_void;
        // SAFETY: the page is the table's, and stays readable.
        let protect =
            |access| match !self.is_read_only || unsafe { libc::mprotect(page, PAGE_BYTES, access) } == 0 {
                true => Ok(()),
                false => Err(io::Error::last_os_error()),
            };
        protect(libc::PROT_READ | libc::PROT_WRITE)?;
        self.entry.store(function, Ordering::Release);
        protect(libc::PROT_READ)
    }
}

fn entry_of(image: &Image, symbol: &CStr) -> Option<usize> {
    let (symbols, names) = (image.dynamic_address(DT_SYMTAB)?, image.dynamic_address(DT_STRTAB)?);
    let relocations = |(table, bytes)| {
        let count = image.dynamic_entry(bytes)? / size_of::<Relocation>();
        // SAFETY: the dynamic section describes a mapped table of that size.
        Some(unsafe { std::slice::from_raw_parts(image.dynamic_address(table)? as *const Relocation, count) })
    };
    let is_wanted = |relocation: &&Relocation| {
        // SAFETY: such a relocation names an entry of the symbol table, whose name is in the string table.
        matches!(relocation.kind, R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT)
            && unsafe {
                let entry = &*(symbols as *const libc::Elf64_Sym).add(relocation.symbol as usize);
                CStr::from_ptr((names as *const c_char).add(entry.st_name as usize)) == symbol
            }
    };
    let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(relocations);
    tables.flatten().find(is_wanted).map(|relocation| image.base.wrapping_add(relocation.offset))
}

/// The loader protects only the whole pages of the `RELRO` segment.
fn is_read_only(image: &Image, entry: usize) -> bool {
    image.ranges(libc::PT_GNU_RELRO).any(|it| (it.start..it.end & !(PAGE_BYTES - 1)).contains(&entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirected_import_is_called_in_place_of_its_target() {
        extern "C" fn constant() -> libc::gid_t {
            4_711
        }
        // SAFETY: it has no preconditions.
        let ask = std::hint::black_box(|| unsafe { libc::getegid() });
        let (before, program) = (ask(), Object::containing(constant as *const c_void).unwrap());
        let import = program.import(c"getegid").unwrap();
        assert!(program.import(c"not_imported").is_none());
        // SAFETY: both functions have its type.
        unsafe { import.redirect(constant as *mut c_void) }.unwrap();
        assert_eq!(ask(), 4_711);
        // SAFETY: as above.
        unsafe { import.redirect(import.target) }.unwrap();
        assert_eq!(ask(), before);
    }
}
