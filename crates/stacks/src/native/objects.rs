//! Finds the loaded object that an address lies in, without the loader's lock.
//!
//! An object with a frame on the calling thread's stack can't be unloaded meanwhile. But another may have taken the
//! place of one that is remembered, so each is checked once in every walk.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, slice};

use addr2line::gimli::{BaseAddresses, EhFrameHdr, LittleEndian};
use framehop::{ExplicitModuleSectionInfo, Module};
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, NoteIterator};
use rocm_otel_preload::Image;

use crate::hash;
use crate::raw::ObjectFile;

const EXECUTABLE: &str = "/proc/self/exe";
/// An object's first page is mapped whatever its other segments are.
const PAGE: usize = 4_096;

type Elf = FileHeader64<object::LittleEndian>;
type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

static FIND_OBJECT: OnceLock<Option<FindObject>> = OnceLock::new();

/// glibc's `dl_find_object` on x86-64.
#[repr(C)]
pub struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    eh_frame_header: usize,
    reserved: [u64; 7],
}

#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
}

/// Looks for `_dl_find_object`, which glibc has had since 2.35. Says once that it is missing if it `is_required`.
pub fn find(is_required: bool) {
    if FIND_OBJECT.get().is_some() {
        return;
    }
    let address = rocm_otel_preload::global_definition(c"_dl_find_object");
    // SAFETY: that is its type.
    let function = address.map(|address| unsafe { std::mem::transmute::<*mut c_void, FindObject>(address) });
    if FIND_OBJECT.set(function).is_ok() && function.is_none() && is_required {
        tracing::warn!("native stacks need _dl_find_object, which this C library lacks");
    }
}

#[inline]
pub fn can_be_found() -> bool {
    FIND_OBJECT.get().is_some_and(Option::is_some)
}

impl FoundObject {
    /// # Safety
    /// An object at `address` must stay loaded while the result lives.
    #[inline]
    pub unsafe fn at(address: usize) -> Option<Self> {
        let mut found = MaybeUninit::zeroed();
        // SAFETY: the structure has glibc's size, and zeros are valid in it.
        unsafe { ((*FIND_OBJECT.get()?)?(address, found.as_mut_ptr()) == 0).then(|| found.assume_init()) }
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start..self.end
    }

    /// The path that it was loaded by; empty for the executable.
    #[inline]
    fn name(&self) -> &CStr {
        // SAFETY: the object is loaded, so its link map is alive and has a name.
        unsafe { CStr::from_ptr((*self.link_map).name) }
    }

    /// # Safety
    /// The `addresses` must be mapped as part of the object. The result may be read only while that is loaded.
    unsafe fn bytes(addresses: Range<usize>) -> &'static [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(addresses.start as _, addresses.len()) }
    }

    /// The executable's segments may be found one by one, so its headers are taken from the kernel.
    fn image(&self) -> Option<Image<'_>> {
        // SAFETY: the object is loaded. The kernel's entries describe mapped headers, and so does a valid ELF header
        // for those that lie in the same page.
        let image = unsafe {
            let (start, count) = if self.name().is_empty() {
                (libc::getauxval(libc::AT_PHDR) as usize, libc::getauxval(libc::AT_PHNUM) as usize)
            } else {
                let page = Self::bytes(self.start..self.start + PAGE);
                let headers = Elf::parse(page).ok()?.program_headers(object::LittleEndian, page).ok()?;
                (headers.as_ptr().addr(), headers.len())
            };
            (start != 0 && start % 8 == 0).then_some(())?;
            Image { base: (*self.link_map).base, headers: slice::from_raw_parts(start as _, count) }
        };
        let eh_frame_header = image.ranges(libc::PT_GNU_EH_FRAME).next().map_or(0, |it| it.start);
        (eh_frame_header == self.eh_frame_header).then_some(image)
    }
}

/// The bytes from `address` to the end of its segment.
fn rest_of_segment(image: &Image, address: usize) -> Option<&'static [u8]> {
    let segment = image.ranges_with(libc::PT_LOAD, libc::PF_R).find(|it| it.contains(&address))?;
    // SAFETY: the segment is mapped, and its unwind tables are read only for its own frames.
    Some(unsafe { FoundObject::bytes(address..segment.end) })
}

fn build_id(image: &Image) -> Option<&'static [u8]> {
    image.headers.iter().filter(|it| it.p_type == libc::PT_NOTE).find_map(|header| {
        let notes = rest_of_segment(image, image.base.wrapping_add(header.p_vaddr as usize))?;
        let notes = notes.get(..header.p_memsz as usize)?;
        let notes = NoteIterator::<Elf>::new(object::LittleEndian, header.p_align, notes).ok()?;
        let is_build_id = |name, kind| name == ELF_NOTE_GNU && kind == NT_GNU_BUILD_ID;
        Some(
            notes
                .map_while(Result::ok)
                .find(|it| is_build_id(it.name(), it.n_type(object::LittleEndian)))?
                .desc(),
        )
    })
}

fn unwind_tables(image: &Image, header: usize) -> Option<ExplicitModuleSectionInfo<&'static [u8]>> {
    let in_file = |bytes: &[u8]| {
        let start = bytes.as_ptr().addr().wrapping_sub(image.base) as u64;
        Some(start..start + bytes.len() as u64)
    };
    let eh_frame_hdr = rest_of_segment(image, header)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header as u64);
    let parsed = EhFrameHdr::new(eh_frame_hdr, LittleEndian).parse(&bases, 8).ok()?;
    let eh_frame = rest_of_segment(image, parsed.eh_frame_ptr().direct().ok()? as usize)?;
    Some(ExplicitModuleSectionInfo {
        eh_frame_svma: in_file(eh_frame),
        eh_frame: Some(eh_frame),
        eh_frame_hdr_svma: in_file(eh_frame_hdr),
        eh_frame_hdr: Some(eh_frame_hdr),
        ..Default::default()
    })
}

/// Where the object that was loaded by `name` can be opened, and the name of its file.
fn locate(name: &CStr) -> (PathBuf, String) {
    // SAFETY: the kernel or the loader has set these entries, and the second is a C string.
    let name = match unsafe { (libc::getauxval(libc::AT_BASE), libc::getauxval(libc::AT_EXECFN)) } {
        // The program was given to the loader as an argument, so the process's executable is the loader.
        // SAFETY: as above.
        (0, program @ 1..) if name.is_empty() => unsafe { CStr::from_ptr(program as _) },
        _ => name,
    };
    let (path, shown) = match Path::new(OsStr::from_bytes(name.to_bytes())) {
        _ if name.is_empty() => (EXECUTABLE.into(), fs::read_link(EXECUTABLE).unwrap_or_default()),
        // The program may change its directory.
        path => (path::absolute(path).unwrap_or_else(|_| path.into()), path.into()),
    };
    (path, shown.file_name().unwrap_or_default().to_string_lossy().into_owned())
}

/// An object that has had a frame on this thread's stack.
pub struct LoadedObject {
    pub addresses: Range<usize>,
    pub base: usize,
    pub file: Arc<ObjectFile>,
    /// Stands for the file, wherever it is loaded.
    pub hash: u64,
    name: CString,
    eh_frame_header: usize,
    /// Where its build id is, if that is in its first page.
    build_id: Option<usize>,
}

impl LoadedObject {
    /// Also returns its tables for the unwinder.
    #[cold]
    pub fn of(found: &FoundObject) -> (Self, Module<&'static [u8]>) {
        let (image, name) = (found.image(), found.name());
        // SAFETY: the object is loaded.
        let base = unsafe { (*found.link_map).base };
        let build_id = image.as_ref().and_then(build_id).unwrap_or_default();
        let headers = image.as_ref().map_or(&[][..], |image| image.headers).as_ptr_range();
        // SAFETY: they are mapped.
        let program_headers =
            unsafe { FoundObject::bytes(headers.start.addr()..headers.end.addr()) }.to_vec();
        let (path, file_name) = locate(name);
        let object = Self {
            addresses: found.addresses(),
            base,
            hash: [name.to_bytes(), build_id, &program_headers]
                .map(hash::of_bytes)
                .into_iter()
                .fold(0, hash::add),
            file: Arc::new(ObjectFile {
                path,
                name: file_name,
                build_id: build_id.to_vec(),
                program_headers,
            }),
            name: name.to_owned(),
            eh_frame_header: found.eh_frame_header,
            build_id: Some(build_id.as_ptr().addr())
                .filter(|it| *it >= found.start && it + build_id.len() <= found.start + PAGE),
        };
        let tables = image.and_then(|image| unwind_tables(&image, found.eh_frame_header)).unwrap_or_default();
        (object, Module::new(String::new(), found.start as u64..found.end as u64, base as u64, tables))
    }

    /// Whether `found` is still this object.
    #[inline]
    pub fn is(&self, found: &FoundObject) -> bool {
        let known = &self.file.build_id[..];
        (found.addresses(), found.eh_frame_header) == (self.addresses.clone(), self.eh_frame_header)
            // SAFETY: the address is in the first page of the object that has been found.
            && self.build_id.is_none_or(|at| known == unsafe { FoundObject::bytes(at..at + known.len()) })
            && found.name() == &*self.name
    }
}
