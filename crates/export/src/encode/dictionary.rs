//! The tables that the samples of one request of profiles refer to.
//!
//! An entry is kept as it goes on the wire. Equal entries are thus equal bytes, and the tables' size is known
//! at every moment.

use std::marker::PhantomData;
use std::sync::Arc;

use indexmap::IndexSet;
use rocm_otel_model::names::attr;
use rocm_otel_model::{Frame, SpanRef, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::buffer::Buffer;
use super::common::any_value;
use super::writer::{Field, VALUE, Writer};

const MAPPINGS: Field = Field(1, "mappingTable");
const LOCATIONS: Field = Field(2, "locationTable");
const FUNCTIONS: Field = Field(3, "functionTable");
const LINKS: Field = Field(4, "linkTable");
const STRINGS: Field = Field(5, "stringTable");
const ATTRIBUTES: Field = Field(6, "attributeTable");
const STACKS: Field = Field(7, "stackTable");
/// In the order of their numbers.
const TABLES: [Field; 7] = [MAPPINGS, LOCATIONS, FUNCTIONS, LINKS, STRINGS, ATTRIBUTES, STACKS];

/// The length of each table at some moment.
pub(super) struct Mark([usize; TABLES.len()]);

pub(super) struct Dictionary<'a, W> {
    tables: [IndexSet<Box<[u8]>, FxBuildHasher>; TABLES.len()],
    bytes: usize,
    /// Locations by the address of their frame, which most stacks share. The frames live for `'a`.
    locations: FxHashMap<*const Frame, u32>,
    entry: Buffer,
    borrows: PhantomData<(&'a Frame, W)>,
}

/// Writes an index unless it is 0, so that an entry which refers to nothing is its table's first.
pub(super) fn index<W: Writer>(out: &mut Buffer, field: Field, index: u32) {
    if index != 0 {
        W::uint32(out, field, index);
    }
}

/// The same for a list of indices, unless it is empty.
pub(super) fn indices<W: Writer>(out: &mut Buffer, field: Field, indices: &[u32]) {
    if !indices.is_empty() {
        W::uint32s(out, field, indices);
    }
}

impl<'a, W: Writer> Dictionary<'a, W> {
    /// Each table begins with its zero value.
    pub fn new() -> Self {
        let (tables, locations, entry) = Default::default();
        let mut dictionary = Self { tables, bytes: 0, locations, entry, borrows: PhantomData };
        for table in [MAPPINGS, LOCATIONS, FUNCTIONS, ATTRIBUTES, STACKS] {
            dictionary.message(table, |_| {});
        }
        dictionary.string("");
        dictionary.link(None);
        dictionary
    }

    /// The size of all entries.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn mark(&self) -> Mark {
        Mark(self.tables.each_ref().map(IndexSet::len))
    }

    /// Writes the tables, without the entries that came after `mark`.
    pub fn write(&self, out: &mut Buffer, mark: &Mark) {
        for ((field, table), length) in TABLES.into_iter().zip(&self.tables).zip(mark.0) {
            W::list(out, field, |out| table.iter().take(length).for_each(|entry| W::items(out, entry)));
        }
    }

    pub fn string(&mut self, text: &str) -> u32 {
        self.intern(STRINGS, |out| W::string_item(out, STRINGS, text))
    }

    pub fn attribute(&mut self, key: &str, value: Value<'_>) -> u32 {
        let key = self.string(key);
        self.message(ATTRIBUTES, |out| {
            index::<W>(out, Field(1, "keyStrindex"), key);
            W::message(out, VALUE, |out| any_value::<W>(out, value, usize::MAX));
        })
    }

    pub fn link(&mut self, span: Option<SpanRef>) -> u32 {
        self.message(LINKS, |out| {
            W::id(out, Field(1, "traceId"), span.map_or([0; 16], |span| span.trace_id.0));
            W::id(out, Field(2, "spanId"), span.map_or(0, |span| span.span_id.0.get()).to_be_bytes());
        })
    }

    pub fn stack(&mut self, frames: &'a [Arc<Frame>]) -> u32 {
        let locations: Vec<_> = frames.iter().map(|frame| self.location(frame)).collect();
        self.message(STACKS, |out| indices::<W>(out, Field(1, "locationIndices"), &locations))
    }

    fn location(&mut self, frame: &'a Frame) -> u32 {
        const LINES: Field = Field(3, "lines");
        if let Some(&known) = self.locations.get(&std::ptr::from_ref(frame)) {
            return known;
        }
        let (name, file) = (self.string(&frame.function), self.string(&frame.file));
        let function = self.message(FUNCTIONS, |out| {
            index::<W>(out, Field(1, "nameStrindex"), name);
            index::<W>(out, Field(3, "filenameStrindex"), file);
        });
        let frame_type = self.attribute(attr::PROFILE_FRAME_TYPE, Value::Str(frame.frame_type.as_str()));
        let location = self.message(LOCATIONS, |out| {
            W::list(out, LINES, |out| {
                W::item::<1>(out, LINES, |out| {
                    index::<W>(out, Field(1, "functionIndex"), function);
                    if frame.line != 0 {
                        W::int64(out, Field(2, "line"), frame.line.into());
                    }
                });
            });
            indices::<W>(out, Field(4, "attributeIndices"), &[frame_type]);
        });
        self.locations.insert(frame, location);
        location
    }

    fn message(&mut self, table: Field, body: impl FnOnce(&mut Buffer)) -> u32 {
        self.intern(table, |out| W::item::<1>(out, table, body))
    }

    /// The index of the entry that `write` writes, which is added if it is new.
    fn intern(&mut self, table: Field, write: impl FnOnce(&mut Buffer)) -> u32 {
        self.entry.truncate(0);
        write(&mut self.entry);
        let (table, entry) = (&mut self.tables[usize::from(table.0) - 1], self.entry.as_slice());
        let index = table.get_index_of(entry).unwrap_or_else(|| {
            self.bytes += entry.len();
            table.insert_full(entry.into()).0
        });
        index as u32
    }
}
