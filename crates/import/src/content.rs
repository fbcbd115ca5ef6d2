//! Opens a file read-only, decompresses it within the limits, and decodes text to UTF-8.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::error::Result;
use crate::limits;

pub const GZIP: &[u8] = b"\x1f\x8b";
/// Enough to see past white space, and to the signature of a tar archive.
pub const PEEKED_BYTES: usize = 4_096;

pub type Stream<'a> = Box<dyn Read + 'a>;

pub struct Content<'a> {
    /// The first bytes of `stream`.
    pub start: Vec<u8>,
    /// All of the content. Text with a byte-order mark has been converted to UTF-8, and other bytes are unchanged.
    pub stream: Stream<'a>,
    pub path: &'a Path,
    /// Whether `path` is a regular, uncompressed file, which a reader may open again.
    pub is_plain: bool,
}

/// Counts the bytes that are read from a file.
pub struct ByteCounter<'a> {
    pub taken: Cell<u64>,
    pub report: &'a dyn Fn(u64),
}

pub fn open<'a>(path: &'a Path, counter: &'a ByteCounter) -> Result<Content<'a>> {
    let file = File::open(path)?;
    let mut is_plain = file.metadata()?.is_file();
    let (start, mut stream) = peek(Box::new(Counted(file, counter)))?;
    if start.starts_with(GZIP) {
        let decoder = MultiGzDecoder::new(BufReader::with_capacity(32 << 10, stream));
        (stream, is_plain) = (Box::new(Decompressor { decoder, counter, unpacked: 0 }), false);
    }
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream);
    let (start, stream) = peek(Box::new(decoded))?;
    Ok(Content { start, stream, path, is_plain })
}

/// Returns the first bytes of `stream`, and a stream that still has all of them.
fn peek(mut stream: Stream<'_>) -> Result<(Vec<u8>, Stream<'_>)> {
    let mut start = Vec::new();
    stream.by_ref().take(PEEKED_BYTES as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

struct Counted<'a>(File, &'a ByteCounter<'a>);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, ByteCounter { taken, report }) = self;
        let count = file.read(buffer)?;
        taken.set(taken.get() + count as u64);
        report(count as u64);
        Ok(count)
    }
}

struct Decompressor<'a> {
    decoder: MultiGzDecoder<BufReader<Stream<'a>>>,
    counter: &'a ByteCounter<'a>,
    unpacked: u64,
}

impl Read for Decompressor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|why| {
            let state = if why.kind() == ErrorKind::UnexpectedEof { "truncated" } else { "corrupt" };
            io::Error::other(format!(
                "the gzip data is {state} near its byte {} ({why})",
                self.counter.taken.get()
            ))
        })?;
        self.unpacked += count as u64;
        let by_ratio = self.counter.taken.get().saturating_mul(limits::UNPACKED_RATIO);
        let limit = if self.unpacked > limits::UNPACKED_BYTES {
            format!("{} GiB", limits::UNPACKED_BYTES >> 30)
        } else if self.unpacked > by_ratio.max(limits::UNPACKED_FREELY) {
            format!("{} times its size", limits::UNPACKED_RATIO)
        } else {
            return Ok(count);
        };
        Err(io::Error::other(format!("the file unpacks to more than the limit of {limit}")))
    }
}
