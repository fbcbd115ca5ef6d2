//! Archives and compressed files that can't be read. They are recognised so that the error can say what to do.

use super::Format;
use crate::content::GZIP;
use crate::error::{FileKind, parse_error};

pub const FORMAT: Format = Format {
    recognises: |start| describe(start).is_some(),
    read: |content| {
        let what = describe(&content.start).unwrap_or_default();
        Err(parse_error!("this is {what}; unpack it first").of_kind(FileKind::Foreign))
    },
};

/// The offset and the bytes of each signature, and what such a file is.
const SIGNATURES: [(usize, &[u8], &str); 6] = [
    (257, b"ustar", "a tar archive"),
    (0, b"PK\x03\x04", "a zip archive or a workbook"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (0, b"\xfd7zXZ", "compressed with xz"),
    (0, b"BZh", "compressed with bzip2"),
    (0, GZIP, "compressed twice"),
];

fn describe(start: &[u8]) -> Option<&'static str> {
    let has = |offset: usize, bytes| start.get(offset..).is_some_and(|rest| rest.starts_with(bytes));
    SIGNATURES.into_iter().find_map(|(offset, bytes, what)| has(offset, bytes).then_some(what))
}
