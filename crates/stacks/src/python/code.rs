//! Reads a code object and its strings, without the GIL. All that is read is immutable, but for a cached hash.

use std::slice;

use super::layout::{BYTES_DATA, FrameKind, LENGTH, Layout, STRING_HASH, STRING_STATE};
use super::{lines, read};
use crate::hash;
use crate::raw::RawFrame;

/// A longer name or path loses its start.
const MAX_CHARACTERS: usize = 1_024;
const NO_HASH: i64 = -1;

/// A code object that one of this thread's frames keeps alive.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    address: usize,
    layout: &'a Layout,
}

impl<'a> Code<'a> {
    /// # Safety
    /// `address` must be that of a code object with this `layout`, which lives for as long as the result.
    #[inline(always)]
    pub unsafe fn at(address: usize, layout: &'a Layout) -> Self {
        Self { address, layout }
    }

    /// A field of the code object, or of a string or bytes that it holds.
    #[inline(always)]
    fn field<T: Copy>(self, object: usize, offset: usize) -> T {
        // SAFETY: the code object is alive and owns the others, and each offset is its layout's for that type.
        unsafe { read(object + self.layout.header + offset) }
    }

    #[inline(always)]
    fn member(self, offset: usize) -> usize {
        self.field(self.address, offset)
    }

    /// It is 0 only in the interpreter's own trampolines.
    #[inline(always)]
    pub fn first_line(self) -> i32 {
        self.field(self.address, self.layout.first_line)
    }

    #[inline(always)]
    fn line_table(self) -> &'a [u8] {
        let table = self.member(self.layout.line_table);
        // SAFETY: it is a bytes object, which the code object owns.
        unsafe {
            slice::from_raw_parts((table + self.layout.header + BYTES_DATA) as _, self.field(table, LENGTH))
        }
    }

    /// The characters of a string, and the bytes in each. An instance of a subclass of `str` has none here.
    #[inline]
    fn characters(self, string: usize) -> (&'a [u8], usize) {
        let state = self.field::<u32>(string, STRING_STATE) >> self.layout.kind_shift;
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        if !is_compact || width == 0 {
            return (&[], 1);
        }
        let offset = if is_ascii { self.layout.characters.0 } else { self.layout.characters.1 };
        let length = self.field::<usize>(string, LENGTH);
        let kept = length.min(MAX_CHARACTERS);
        let start = string + self.layout.header + offset + (length - kept) * width;
        // SAFETY: a compact string is followed by its characters.
        (unsafe { slice::from_raw_parts(start as _, kept * width) }, width)
    }

    fn text(self, offset: usize) -> String {
        let (bytes, width) = self.characters(self.member(offset));
        let point = |bytes: &[u8]| bytes.iter().rev().fold(0, |point, byte| point << 8 | u32::from(*byte));
        bytes
            .chunks(width)
            .map(|it| char::from_u32(point(it)).unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect()
    }

    #[inline(always)]
    fn hash_of_text(self, offset: usize) -> u64 {
        let string = self.member(offset);
        match self.field(string, STRING_HASH) {
            NO_HASH => hash::of_bytes(self.characters(string).0),
            cached => cached.cast_unsigned(),
        }
    }

    /// The address alone would not do, since generated code often takes the place of code that has been freed.
    #[inline(always)]
    pub fn hash(self) -> u64 {
        let table = self.line_table();
        let start =
            table.first_chunk().map_or_else(|| hash::of_bytes(table), |start| u64::from_ne_bytes(*start));
        let names =
            self.hash_of_text(self.layout.name).rotate_left(17) ^ self.hash_of_text(self.layout.filename);
        let lines = (table.len() as u64) << 32 ^ u64::from(self.first_line().cast_unsigned());
        hash::add(hash::add(self.address as u64, names), start.rotate_left(23) ^ lines)
    }

    /// The frame at the instruction with this index.
    pub fn raw_frame(self, instruction: usize) -> RawFrame {
        let decode = match self.layout.frame_kind {
            FrameKind::Object => lines::from_line_table,
            FrameKind::WithCFrame | FrameKind::WithEntryFrame => lines::from_location_table,
        };
        RawFrame::Python {
            function: self.text(self.layout.qualified_name),
            file: self.text(self.layout.filename),
            line: decode(self.line_table(), self.first_line(), instruction).unwrap_or(0),
        }
    }
}
