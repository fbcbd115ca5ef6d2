//! Opens a file for reading alone, unpacks it within the limits, and tells its format by its first bytes.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::error::{Fault, Kind, Result};
use crate::limits;

const GZIP: &[u8] = b"\x1f\x8b";
pub(crate) const SQLITE: &[u8] = b"SQLite format 3\0";
/// Enough to see past white space, and to the mark of a tar archive.
const PEEKED_BYTES: u64 = 4_096;

pub(crate) type Stream<'a> = Box<dyn Read + 'a>;

/// A file's content.
pub(crate) enum Content<'a> {
    /// With its bytes, unless SQLite can open the file as it is.
    Sqlite(Option<Stream<'a>>),
    /// In UTF-8, as is the next.
    Json(Stream<'a>),
    Text(Stream<'a>),
}

/// Counts the bytes that are taken from a file.
pub(crate) struct Meter<'a> {
    pub taken: Cell<u64>,
    pub report: &'a dyn Fn(u64),
}

pub(crate) fn open<'a>(path: &Path, meter: &'a Meter) -> Result<Content<'a>> {
    let file = File::open(path)?;
    let mut is_plain = file.metadata()?.is_file();
    let (mut start, mut stream) = peek(Box::new(Metered(file, meter)))?;
    if start.starts_with(GZIP) {
        let decoder = MultiGzDecoder::new(BufReader::with_capacity(32 << 10, stream));
        (start, stream) = peek(Box::new(Unpacking { decoder, meter, unpacked: 0 }))?;
        is_plain = false;
    }
    if !start.is_empty() && (start.starts_with(SQLITE) || start.len() > 6 && SQLITE.starts_with(&start)) {
        return Ok(Content::Sqlite((!is_plain).then_some(stream)));
    }
    if let Some(packing) = other_packing(&start) {
        return Err(Fault::new(format_args!("this is {packing}; unpack it first")).of_kind(Kind::Foreign));
    }
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream);
    let (start, text) = peek(Box::new(text))?;
    match start.trim_ascii_start() {
        [] if (start.len() as u64) < PEEKED_BYTES => {
            Err(Fault::new("the file is empty").of_kind(Kind::Unknown))
        }
        [b'{', ..] => Ok(Content::Json(text)),
        _ if start.iter().take(32).any(|byte| *byte == 0) => Err(unknown().at("byte 0")),
        _ => Ok(Content::Text(text)),
    }
}

pub(crate) fn unknown() -> Fault {
    Fault::new("unknown format: this is not rocprofv3's JSON, rocpd or CSV, nor rocprof's CSV")
        .of_kind(Kind::Unknown)
}

fn other_packing(start: &[u8]) -> Option<&'static str> {
    let marks: [(usize, &[u8], _); 6] = [
        (257, b"ustar", "a tar archive"),
        (0, b"PK\x03\x04", "a zip archive or a workbook"),
        (0, b"\x28\xb5\x2f\xfd", "compressed with zstd"),
        (0, b"\xfd7zXZ", "compressed with xz"),
        (0, b"BZh", "compressed with bzip2"),
        (0, GZIP, "compressed twice"),
    ];
    let has = |at: usize, mark| start.get(at..).is_some_and(|rest| rest.starts_with(mark));
    marks.into_iter().find_map(|(at, mark, packing)| has(at, mark).then_some(packing))
}

/// The first bytes of `stream`, and the whole of it.
fn peek(mut stream: Stream<'_>) -> Result<(Vec<u8>, Stream<'_>)> {
    let mut start = Vec::new();
    stream.by_ref().take(PEEKED_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

struct Metered<'a>(File, &'a Meter<'a>);

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, Meter { taken, report }) = self;
        let count = file.read(buffer)?;
        taken.set(taken.get() + count as u64);
        report(count as u64);
        Ok(count)
    }
}

struct Unpacking<'a> {
    decoder: MultiGzDecoder<BufReader<Stream<'a>>>,
    meter: &'a Meter<'a>,
    unpacked: u64,
}

impl Read for Unpacking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|why| {
            let state = if why.kind() == ErrorKind::UnexpectedEof { "truncated" } else { "corrupt" };
            io::Error::other(format!(
                "the gzip data is {state} near its byte {} ({why})",
                self.meter.taken.get()
            ))
        })?;
        self.unpacked += count as u64;
        let by_ratio = self.meter.taken.get().saturating_mul(limits::UNPACKED_RATIO);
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
