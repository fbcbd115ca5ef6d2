//! The bytes of a request as they are written.
//!
//! A span is dozens of small fields. A `Vec` would have its capacity checked and its length stored for each part
//! of each. This keeps room ahead, so that a whole field takes one check, and no `unsafe`.

use std::io;

/// How much room is added at a time: little enough to be still in the cache when it is written.
const STEP: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    len: usize,
}

impl Buffer {
    /// Replaces the contents of `out` by what `write` writes.
    pub fn fill<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Self) -> T) -> T {
        let mut buffer = Self { bytes: std::mem::take(out), len: 0 };
        let result = write(&mut buffer);
        buffer.bytes.truncate(buffer.len);
        *out = buffer.bytes;
        result
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// What has been written.
    pub fn as_slice(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }

    /// The same, to be changed.
    #[inline(always)]
    pub fn written(&mut self) -> &mut [u8] {
        self.bytes.get_mut(..self.len).unwrap_or_default()
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        self.extend_from_slice(&[byte]);
    }

    #[inline(always)]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.append(bytes.len(), |room| {
            room.copy_from_slice(bytes);
            bytes.len()
        });
    }

    /// Appends what `write` puts, which must be `N` bytes at most.
    #[inline(always)]
    pub fn window<const N: usize>(&mut self, write: impl FnOnce(&mut Window<N>)) {
        self.append(
            N,
            #[inline(always)]
            |room| {
                let Some(bytes) = room.first_chunk_mut() else { return 0 };
                let mut window = Window { bytes, used: 0 };
                write(&mut window);
                debug_assert!(window.used <= N);
                window.used
            },
        );
    }

    /// `write` gets `max` bytes, and says how many it has used.
    #[inline(always)]
    fn append(&mut self, max: usize, write: impl FnOnce(&mut [u8]) -> usize) {
        let start = self.len;
        if self.bytes.len() < start + max {
            self.grow(max);
        }
        if let Some(room) = self.bytes.get_mut(start..start + max) {
            self.len = start + write(room);
        }
    }

    #[cold]
    fn grow(&mut self, max: usize) {
        self.bytes.resize(self.len + max + STEP, 0);
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Room for a few small fields.
pub(super) struct Window<'a, const N: usize> {
    bytes: &'a mut [u8; N],
    used: usize,
}

impl<const N: usize> Window<'_, N> {
    #[inline(always)]
    pub fn used(&self) -> usize {
        self.used
    }

    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        if let Some(place) = self.bytes.get_mut(self.used..self.used + bytes.len()) {
            place.copy_from_slice(bytes);
        }
        self.used += bytes.len();
    }

    /// Sets a byte that has been put.
    #[inline(always)]
    pub fn set(&mut self, at: usize, byte: u8) {
        if let Some(place) = self.bytes.get_mut(at) {
            *place = byte;
        }
    }
}
