//! What a file may hold at most. Each limit is far above real use, and is checked as the file is read.

/// Levels of JSON objects and arrays. rocprofv3 writes ten.
pub const NESTING: usize = 128;
/// Bytes in a JSON string or number, a CSV row or an SQLite value. Kernel names reach some 5,000.
pub const FIELD_BYTES: usize = 16 << 20;
/// Lines in one CSV row, whose marker text may have line breaks.
pub const ROW_LINES: usize = 256;
/// Columns of a CSV file, and counter values of one dispatch over all hardware instances.
pub const COLUMNS: usize = 1 << 16;
/// Agents of one process. Eight MI300X in their finest partitions are 64.
pub const AGENTS: usize = 1_024;
/// Bytes that a gzip file unpacks to.
pub const UNPACKED_BYTES: u64 = 64 << 30;
/// How many times its size a gzip file unpacks to, past [`UNPACKED_FREELY`]. Captures reach some 25.
pub const UNPACKED_RATIO: u64 = 500;
/// Bytes that a gzip file may unpack to at any ratio.
pub const UNPACKED_FREELY: u64 = 128 << 20;
/// The latest timestamp, in nanoseconds: 146 years.
pub const TIMESTAMP: u64 = 1 << 62;
