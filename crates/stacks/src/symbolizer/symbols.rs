//! Finds the functions, files and lines of addresses in an object's file.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use addr2line::Context;
use addr2line::gimli::{self, DwarfSections, EndianSlice, SectionId};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};
use rocm_otel_preload::Descriptor;

use crate::raw::ObjectFile;

/// A mapped file that is cut short raises SIGBUS, as when a plugin is unloaded and overwritten. So only larger files
/// than this are mapped, of which little is read.
const MAX_READ_BYTES: u64 = 16 << 20;
const MAX_DECOMPRESSED_BYTES: u64 = 64 << 20;
const MAX_INLINED: usize = 32;

type Elf<'a> = ElfFile64<'a, LittleEndian>;
type Slice<'a> = EndianSlice<'a, gimli::LittleEndian>;

/// A function that is running at an address.
#[derive(Default)]
pub struct Symbol {
    /// Mangled, or empty if it is not known.
    pub name: String,
    pub file: PathBuf,
    /// The folder in which it was compiled.
    pub build_folder: PathBuf,
    pub line: u32,
}

/// The functions at each of the sorted `addresses`, with inlined ones first. They have files and lines if the object has
/// debug information and that `is_wanted`.
pub fn look_up(object: &ObjectFile, addresses: &[u64], is_wanted: bool) -> Option<Vec<Vec<Symbol>>> {
    let bytes = read(&object.path)?;
    let elf = Elf::parse((*bytes).as_ref()).ok()?;
    let headers = object::pod::bytes_of_slice(elf.elf_program_headers());
    (build_id(&elf) == object.build_id && headers == object.program_headers).then_some(())?;
    let has_dwarf = elf.section_by_name(".debug_line").is_some();
    let debug_bytes = (is_wanted && !has_dwarf).then(|| debug_file(object, &elf)).flatten();
    let debug = debug_bytes.as_ref().and_then(|bytes| Elf::parse((**bytes).as_ref()).ok());
    let names = function_names([Some(&elf), debug.as_ref()].into_iter().flatten(), addresses);
    let sections = DwarfSections::load(|id| {
        Ok::<_, ()>(
            is_wanted.then(|| section(debug.as_ref().unwrap_or(&elf), id)).flatten().unwrap_or_default(),
        )
    });
    let sections = sections.ok()?;
    let dwarf = Context::from_dwarf(sections.borrow(|it| Slice::new(it, gimli::LittleEndian))).ok();
    let symbols = addresses.iter().zip(names).map(|(address, name)| {
        let mut symbols = dwarf.as_ref().and_then(|it| inlined_calls(it, *address)).unwrap_or_default();
        // The symbol table has the qualified name of a static function too.
        let outermost = symbols.pop().unwrap_or_default();
        symbols.push(Symbol { name: name.map_or(outermost.name, str::to_owned), ..outermost });
        symbols
    });
    Some(symbols.collect())
}

fn read(path: &Path) -> Option<Box<dyn AsRef<[u8]>>> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let descriptor = Descriptor::open(|| File::options().read(true).custom_flags(flags).open(path)).ok()?;
    let file = descriptor.own().ok()?;
    let length = file.metadata().ok().filter(fs::Metadata::is_file)?.len();
    if length > MAX_READ_BYTES {
        // SAFETY: it is mapped only during one look-up, and a change to a loaded object would crash its process anyway.
        return Some(Box::new(unsafe { memmap2::Mmap::map(file) }.ok()?));
    }
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut bytes).ok()?;
    Some(Box::new(bytes))
}

fn build_id<'a>(elf: &Elf<'a>) -> &'a [u8] {
    elf.build_id().ok().flatten().unwrap_or_default()
}

/// The file that holds a stripped object's debug information, in the places where gdb looks.
fn debug_file(object: &ObjectFile, elf: &Elf) -> Option<Box<dyn AsRef<[u8]>>> {
    let digits: String = object.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    let by_id = digits
        .split_at_checked(2)
        .map(|(first, rest)| format!("/usr/lib/debug/.build-id/{first}/{rest}.debug"));
    let link = elf.gnu_debuglink().ok().flatten().map(|(name, _)| Path::new(OsStr::from_bytes(name)));
    let linked = link
        .zip(fs::canonicalize(&object.path).ok())
        .into_iter()
        .flat_map(|(link, path)| [path.with_file_name(link), path.with_file_name(".debug").join(link)]);
    let mut files = by_id.map(PathBuf::from).into_iter().chain(linked).filter_map(|path| read(&path));
    files.find(|bytes| Elf::parse((**bytes).as_ref()).is_ok_and(|it| build_id(&it) == object.build_id))
}

/// One pass over the symbols takes no memory, whereas an index of libtorch's would take tens of megabytes.
fn function_names<'a>(files: impl Iterator<Item = &'a Elf<'a>>, addresses: &[u64]) -> Vec<Option<&'a str>> {
    let mut names = vec![None; addresses.len()];
    let symbols = files.flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
    for symbol in symbols.filter(|it| it.kind() == SymbolKind::Text) {
        let first = addresses.partition_point(|address| *address < symbol.address());
        let places = addresses.iter().zip(&mut names).skip(first);
        for (_, name) in places.take_while(|(address, _)| **address - symbol.address() < symbol.size()) {
            *name = name.or_else(|| symbol.name().ok());
        }
    }
    names
}

fn section<'a>(elf: &Elf<'a>, id: SectionId) -> Option<Cow<'a, [u8]>> {
    let is_needed = !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugMacro);
    let data = elf.section_by_name(id.name()).filter(|_| is_needed)?.compressed_data().ok()?;
    let fits =
        data.format == object::CompressionFormat::None || data.uncompressed_size <= MAX_DECOMPRESSED_BYTES;
    fits.then(|| data.decompress().ok())?
}

fn inlined_calls(dwarf: &Context<Slice>, address: u64) -> Option<Vec<Symbol>> {
    let unit = dwarf.find_dwarf_and_unit(address).skip_all_loads()?;
    let build_folder = Path::new(OsStr::from_bytes(unit.comp_dir.map_or(&[], |folder| folder.slice())));
    let mut frames = dwarf.find_frames(address).skip_all_loads().ok()?;
    let symbol = |frame: addr2line::Frame<Slice>| Symbol {
        name: frame.function.and_then(|it| Some(it.raw_name().ok()?.into_owned())).unwrap_or_default(),
        file: frame.location.as_ref().and_then(|it| it.file).unwrap_or_default().into(),
        build_folder: build_folder.into(),
        line: frame.location.and_then(|it| it.line).unwrap_or(0),
    };
    let mut symbols: Vec<_> = std::iter::from_fn(|| frames.next().ok().flatten()).map(symbol).collect();
    if symbols.len() > MAX_INLINED {
        symbols.drain(MAX_INLINED - 1..symbols.len() - 1);
    }
    Some(symbols)
}
