//! The ledger: a line for each operation executed, with which tests compare a tracer's output.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// One line: `pid kind gpu queue begin_ns end_ns size`.
pub struct Entry {
    pub kind: &'static str,
    pub gpu: u32,
    pub queue: u32,
    pub begin_ns: u64,
    pub end_ns: u64,
    /// A kernel's `grid_x`, or a copy's bytes.
    pub size: u64,
}

/// Gathers lines until [`Ledger::flush`], which must come before any sign of their completion.
#[derive(Default)]
pub struct Ledger {
    file: Option<File>,
    pid: u32,
    pending: Vec<u8>,
}

impl Ledger {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        Ok(Self { file: Some(file), pid: std::process::id(), pending: Vec::new() })
    }

    pub fn record(&mut self, Entry { kind, gpu, queue, begin_ns, end_ns, size }: Entry) {
        if self.file.is_some() {
            let _ = writeln!(self.pending, "{} {kind} {gpu} {queue} {begin_ns} {end_ns} {size}", self.pid);
        }
    }

    /// Appends whole lines in one write, so that processes can share the file.
    pub fn flush(&mut self) {
        let Some(file) = &mut self.file else { return };
        if let Err(error) = file.write_all(&self.pending) {
            crate::print_error(format_args!("VGPU_LEDGER can't be written, and ends here: {error}"));
            self.file = None;
        }
        self.pending.clear();
    }
}
